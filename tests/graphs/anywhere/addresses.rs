//! Which of the caller's tensors are copied in and out, and which are used where they are.

use opwright::distributed::all_reduce;
use opwright::graph::{self, Access, Memory, Named, Plan, Replicas};
use opwright::ops;
use opwright::prelude::*;

use super::{on, pair};
use crate::ops::library_double;
use support::{assert_holds, numbers};

/// The ends and the bytes of each address copy.
fn copies(plan: &Plan) -> Vec<(Memory, Memory, usize)> {
    let copies = plan.steps().into_iter().filter(|step| step.name == "address copy");
    copies
        .map(|step| (step.reads[0].memory, step.writes[0].memory, step.writes[0].bytes.len()))
        .collect()
}

fn users(plan: &Plan, memory: Memory) -> Vec<&'static str> {
    let uses = |access: &Access| access.memory == memory;
    let steps = plan.steps().into_iter();
    let users = steps.filter(|step| step.reads.iter().chain(&step.writes).any(uses));
    users.map(|step| step.name).collect()
}

const IN_AND_OUT: [(Memory, Memory, usize); 2] =
    [(Memory::Input(0), Memory::Arena, 8), (Memory::Arena, Memory::Output(0), 8)];

on_devices! {
    fn our_own_kernels_use_the_callers_memory([place, _]) {
        let (model, x) = (graph::compile(ops::relu), pair(place, [-1.0, 2.0]));
        let first = model.run(&x)?;
        assert_holds(&model.run(&pair(place, [3.0, -4.0]))?, &[3.0, 0.0]);
        assert_holds(&first, &[0.0, 2.0]);
        assert_eq!((copies(&*model.plan(&x)?), model.compilations()), (vec![], 1));
    }

    fn a_collective_is_copied_in_and_out(places) {
        let replicas = Replicas::new(&places, |_, x| Ok(Named::new().with("y", all_reduce(x)?)))?;
        let inputs = [pair(places[0], [1.0, 2.0]), pair(places[1], [10.0, 20.0])];
        let run = replicas.run(&inputs)?;
        assert_holds(&run.fetch(&["y"])?.remove(0).wait()?.tensors()[0], &[11.0, 22.0, 11.0, 22.0]);
        assert_eq!(inputs.each_ref().map(numbers), [[1.0, 2.0], [10.0, 20.0]]);
        assert_eq!(copies(&*replicas.plan(1, &inputs[1])?), IN_AND_OUT);
    }

    fn library_calls_share_one_copy([place, _]) {
        let model = graph::compile(|x: &Tensor| (library_double(x)? + library_double(&x.flip(0)?)?)? + x);
        let x = pair(place, [1.0, 2.0]);
        assert_holds(&model.run(&x)?, &[7.0, 8.0]);
        assert_holds(&model.run(&pair(place, [0.0, -1.0]))?, &[-2.0, -3.0]);
        let plan = model.plan(&x)?;
        assert_eq!((copies(&plan), users(&plan, Memory::Input(0))), (IN_AND_OUT[..1].to_vec(), vec!["address copy", "fused"]));
    }

    fn inputs_constants_and_repeats_among_the_outputs_are_copied([place, _]) {
        let constant = pair(place, [5.0, 6.0]);
        let model = graph::compile(|[x, empty]: &[Tensor; 2]| {
            let t = ops::relu(x)?;
            Ok([x.clone(), constant.clone(), t.clone(), t, empty.clone()])
        });
        let inputs = [pair(place, [-1.0, 2.0]), on::<f32>(place, &[], &[0, 3])];
        let outputs = model.run(&inputs)?;
        assert_eq!(outputs.each_ref().map(numbers), [vec![-1.0, 2.0], vec![5.0, 6.0], vec![0.0, 2.0], vec![0.0, 2.0], vec![]]);
        assert_eq!(outputs[4].dims(), [0, 3]);
        let plan = model.plan(&inputs)?;
        let sources = [(Memory::Input(0), 0), (Memory::Captured, 1), (Memory::Output(2), 3)];
        assert_eq!(copies(&plan), sources.map(|(source, output)| (source, Memory::Output(output), 8)));
        assert_eq!(users(&plan, Memory::Output(2))[0], "relu");
    }

    fn a_condition_is_copied_in_and_a_result_out([place, _]) {
        let model = graph::compile(|[x, holds]: &[Tensor; 2]| graph::cond(holds, || ops::neg(x), || ops::relu(x)));
        let inputs = |holds| [pair(place, [-1.0, 2.0]), on(place, &[holds], &[])];
        assert_holds(&model.run(&inputs(true))?, &[1.0, -2.0]);
        assert_holds(&model.run(&inputs(false))?, &[0.0, 2.0]);
        assert_eq!(copies(&*model.plan(&inputs(true))?), [(Memory::Input(1), Memory::Arena, 1), IN_AND_OUT[1]]);
    }

    fn a_loop_has_its_copies_outside([place, _]) {
        let model = graph::compile(|x: &Tensor| {
            let (start, limit) = ([pair(place, [0.0; 2]), on(place, &[0], &[])], on(place, &[3], &[]));
            let [sum, _] = graph::while_loop(
                &start,
                |[_, count]| ops::less_than(count, &limit),
                |[sum, count]| Ok([(sum + library_double(x)?)?, (count + 1)?]),
            )?;
            Ok(sum)
        });
        let x = pair(place, [1.0, 2.0]);
        assert_eq!([numbers(&model.run(&x)?), numbers(&model.run(&x)?)], [[6.0, 12.0]; 2]);
        let plan = model.plan(&x)?;
        let names = plan.steps().into_iter().map(|step| step.name).filter(|name| ["address copy", "loop", "repeat"].contains(name));
        assert_eq!((copies(&plan), names.collect()), (IN_AND_OUT.to_vec(), vec!["address copy", "loop", "repeat", "address copy"]));
    }

    fn an_input_that_is_written_and_has_a_fixed_reader_is_copied_in_and_back([place, _]) {
        let model = graph::compile(|x: &Tensor| ops::add_(x, &library_double(x)?).map(|_| []));
        let x = pair(place, [1.0, 2.0]);
        (0..2).try_for_each(|_| model.run(&x).map(drop))?;
        assert_holds(&x, &[9.0, 18.0]);
        assert_eq!(copies(&*model.plan(&x)?), [IN_AND_OUT[0], (Memory::Arena, Memory::Input(0), 8)]);
    }
}
