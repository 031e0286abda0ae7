//! Each run has its own addresses, and leaves all else alone.

use std::thread;

use opwright::device::Stream;
use opwright::prelude::*;
use opwright::{graph, ops, random};

use super::{on, pair};
use crate::ops::library_double;
use support::{assert_holds, assert_refused, numbers};

on_devices! {
    fn a_plan_follows_its_inputs_and_refuses_other_shapes([place, _]) {
        let plan = graph::compile(|x: &Tensor| x + 1).plan(&pair(place, [1.0, 2.0]))?;
        let bystander = pair(place, [8.0, 9.0]);
        let first = plan.run(&[&pair(place, [10.0, 20.0])])?.remove(0);
        let second = plan.run(&[&first])?.remove(0);
        assert_eq!([&first, &second, &bystander].map(numbers), [[11.0, 21.0], [12.0, 22.0], [8.0, 9.0]]);
        assert_refused(plan.run(&[&on(place, &[0f32; 3], &[3])]), &["input 0", "float32 [2]", "float32 [3]"]);
        assert_refused(plan.run(&[&first.to("cpu")?]), &["input 0", "on cpu"]);
        assert_refused(plan.run(&[&first.flip(0)?]), &["input 0", "strides [-1]"]);

        plan.run_into(&[&second], std::slice::from_ref(&first))?;
        assert_holds(&first, &[13.0, 23.0]);
        assert_refused(plan.run_into(&[&first], std::slice::from_ref(&first)), &["output 0 overlaps input 0"]);
    }

    fn capturing_runs_nothing_and_each_run_runs_once([place, _]) {
        let (state, one) = (on(place, &[0f32], &[1]), on(place, &[1f32], &[1]));
        let plan = graph::compile(|[]: &[Tensor; 0]| ops::add_(&state, &one).map(|_| [])).plan(&[])?;
        assert_holds(&state, &[0.0]);
        (0..2).try_for_each(|_| plan.run(&[]).map(drop))?;
        assert_holds(&state, &[2.0]);
    }

    fn runs_that_are_still_queued_keep_their_addresses_at_any_alignment([place, _]) {
        let model = graph::compile(|x: &Tensor| library_double(x)? * x);
        let all = ops::arange::with().place(place).call(0.0, 40.0)?;
        let results = (0..32).map(|start| model.run(&all.narrow(0, start, 8)?)).collect::<Result<Vec<_>>>()?;
        for (start, result) in (0..).zip(&results) {
            assert_eq!(numbers(result), (start..start + 8).map(|it| f64::from(2 * it * it)).collect::<Vec<_>>());
        }
        assert_eq!(model.compilations(), 1);
    }

    fn threads_run_one_graph_at_once([place, _]) {
        let model = graph::compile(|x: &Tensor| ops::sum(&library_double(&ops::concat(&[x, x])?)?));
        thread::scope(|scope| {
            for worker in 0..4u8 {
                let (model, stream) = (&model, if worker < 2 { Stream::current(place) } else { Stream::new(place) }.unwrap());
                scope.spawn(move || for round in 0..25u8 {
                    let total = stream.scope(|| model.run(&pair(place, [worker, round].map(f32::from)))).unwrap();
                    assert_holds(&total, &[4.0 * f64::from(worker + round)]);
                });
            }
        });
        assert_eq!(model.compilations(), 1);
    }

    fn a_bad_index_fails_its_own_run_and_no_other([place, _]) {
        let table = on(place, &[5f32, 6.0, 7.0], &[3]);
        let model = graph::compile(|index: &Tensor| ops::neg(&ops::index_select(&table, index)?));
        let [before, bad, after] = [1i64, 3, 2].map(|index| model.run(&on(place, &[index], &[1])).unwrap());
        assert_holds(&after, &[-7.0]);
        assert_refused(bad.to_vec::<f32>(), &["index_select", "index 3 ", "size 3"]);
        assert_holds(&before, &[-6.0]);

        let nothing = graph::compile(|index: &Tensor| ops::index_select(&table, index)?.slice(0, 0));
        assert_refused(nothing.run(&on(place, &[3i64], &[1])).unwrap().to_vec::<f32>(), &["index_select"]);

        // The condition is garbage, and must not be looped on.
        let endless = graph::compile(|index: &Tensor| {
            graph::while_loop(index, |index| ops::logical_not(&ops::isnan(&ops::index_select(&table, index)?)?), |index| index + 1)
        });
        assert_refused(endless.run(&on(place, &[0i64], &[1])), &["index_select", "index 3 "]);
    }

    fn each_run_draws_what_an_eager_call_would([place, _]) {
        let function = |x: &Tensor| ops::dropout(x)? + ops::uniform::with().place(place).call(&[16])?;
        let (model, x) = (graph::compile(function), on(place, &[1f32; 16], &[16]));
        let twice = |call: &dyn Fn(&Tensor) -> Result<Tensor>| random::with_seed(3, || [(); 2].map(|()| numbers(&call(&x).unwrap())));
        let [first, second] = twice(&|x| model.run(x));
        assert!(first != second && [first, second] == twice(&function));
    }

    fn a_graph_may_span_devices_and_the_host([place, other]) {
        let function = |x: &Tensor| {
            let there = ops::neg(&x.to(place)?)?.flip(0)?.narrow(0, 0, 2)?.to_dtype(DType::F64)?.to(other)?;
            let sums = ops::cumsum(&ops::abs(&there)?)?.to("pinned")?;
            Ok([ops::square(&sums)?, sums])
        };
        let x = support::vector(&[1f32, 2.0, 3.0]);
        for x in [x.to("pinned")?, x] {
            let results = graph::compile(function).run(&x)?;
            assert_eq!(results.each_ref().map(|it| (it.place().unwrap(), numbers(it))), [(Place::Cpu, vec![9.0, 25.0]), (Place::Pinned, vec![3.0, 5.0])]);
        }
    }

    fn a_chain_rounds_each_result_as_if_it_were_stored([place, _]) {
        for place in [Place::Cpu, place] {
            let function = |[x, y]: &[Tensor; 2]| {
                let lost = ((x + y)? - x)?;
                ops::r#where(&ops::less_than(&lost, y)?, &ops::neg(y)?, &lost)
            };
            let inputs = [[2048.0; 3], [1.0, 2.0, 3.0]].map(|values| on(place, &values.repeat(700), &[2100]).to_dtype(DType::F16).unwrap());
            let model = graph::compile(function);
            assert_holds(&model.run(&inputs)?, &[-1.0, 2.0, 4.0].repeat(700));
            assert_eq!(model.plan(&inputs)?.steps()[1].links, ["add", "subtract", "less_than", "neg", "where"]);
        }
    }
}
