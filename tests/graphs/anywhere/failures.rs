//! A queued failure is reported once, and takes no state with it.

use std::thread;

use opwright::device::{self, Stream};
use opwright::prelude::*;
use opwright::{autograd, graph, ops, safetensors};

use super::on;
use crate::support::{assert_close, assert_holds, assert_refused, counting, numbers, tensor};

const STEPS: usize = 4;

fn index(place: Place, value: i64) -> Tensor {
    on(place, &[value], &[1])
}

/// A cache of two rows, whose first has been written from a bad lookup.
fn cache_after_a_bad_lookup(place: Place) -> Result<Tensor> {
    let (cache, table) = (on(place, &[1f32, 2.0], &[2, 1]), on(place, &[7f32], &[1, 1]));
    ops::index_copy_(&cache, &index(place, 0), &ops::embedding(&index(place, 9), &table)?)
}

/// When a loop looks at what its steps give.
#[derive(Clone, Copy, Debug)]
enum Reads {
    EachResult,
    SynchronizesAfterEachStep,
    OnlyAtTheEnd,
}

/// Runs `step` on each of `inputs`, of which one is bad, and then saves `state`. It checks that exactly one
/// error comes of it, and gives what was saved.
fn saved_after_one_error(
    step: &dyn Fn(&Tensor) -> Result<Tensor>,
    inputs: &[Tensor],
    reads: Reads,
    state: &[Tensor],
) -> Result<Vec<Tensor>> {
    let mut errors = Vec::new();
    for input in inputs {
        // A compiled run that reports an earlier failure has not run.
        let result = step(input).or_else(|error| {
            errors.push(error);
            step(input)
        })?;
        errors.extend(match reads {
            Reads::EachResult => result.wait().err(),
            Reads::SynchronizesAfterEachStep => device::synchronize(result.place()?).err(),
            Reads::OnlyAtTheEnd => None,
        });
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let save = || safetensors::save(&file, (0..).map(|name: u8| name.to_string()).zip(state));
    if let Err(error) = save() {
        errors.push(error);
        save()?;
    }
    errors.extend(device::synchronize(state[0].place()?).err());
    assert!(
        matches!(&errors[..], [only] if only.to_string().contains("index 99 is out of range")),
        "{reads:?}: {errors:?}"
    );
    Ok(safetensors::load(&file)?.into_values().collect())
}

/// Whether it is compiled, how it reads, and which step is bad.
fn loops() -> impl Iterator<Item = (bool, Reads, usize)> {
    let reads = [Reads::EachResult, Reads::SynchronizesAfterEachStep, Reads::OnlyAtTheEnd];
    let forms = [false, true].into_iter().flat_map(move |compiles| reads.map(|it| (compiles, it)));
    forms.flat_map(|(compiles, reads)| (0..STEPS).map(move |bad| (compiles, reads, bad)))
}

fn training_weights(place: Place) -> Result<[Tensor; 2]> {
    Ok([(counting(&[3, 2]) / 10)?.to(place)?, (counting(&[3, 2]).flip(0)? / 5)?.to(place)?])
}

/// The batch is one token and its label.
fn train(weights: &[Tensor; 2], batch: &Tensor) -> Result<Tensor> {
    let (loss, gradients) = autograd::gradients(weights, || {
        let hidden = ops::embedding(&batch.narrow(0, 0, 1)?, &weights[0])?;
        ops::cross_entropy(&ops::linear(&hidden, &weights[1], None)?, &batch.narrow(0, 1, 1)?)
    })?;
    for (weight, gradient) in weights.iter().zip(&gradients) {
        ops::subtract_(weight, &(gradient * 0.5)?)?;
    }
    Ok(loss)
}

/// The input is a token and its position.
fn decode(table: &Tensor, [keys, values]: &[Tensor; 2], input: &Tensor) -> Result<Tensor> {
    let (hidden, position) =
        (ops::embedding(&input.narrow(0, 0, 1)?, table)?, input.narrow(0, 1, 1)?);
    ops::index_copy_(keys, &position, &hidden)?;
    ops::index_copy_(values, &position, &ops::neg(&hidden)?)?;
    ops::matmul(&ops::linear(&hidden, keys, None)?, values)
}

on_devices! {
    fn a_run_that_fails_leaves_the_state_that_its_failure_does_not_reach([place, _]) {
        let (count, table) = (on(place, &[0i32], &[1]), on(place, &[5f32, 6.0], &[2]));
        let step = graph::compile(|index| {
            ops::add_(&count, &Tensor::scalar(1)?)?;
            ops::index_select(&table, index)
        });
        let [first, bad, third, fourth] = [0, 9, 1, 0].map(|at| step.run(&index(place, at)).unwrap());
        device::synchronize(place)?;
        assert_holds(&count, &[4.0]);
        assert_eq!([&first, &third, &fourth].map(numbers), [[5.0], [6.0], [5.0]]);
        assert_refused(bad.to_vec::<f32>(), &["index_select", "index 9 "]);
    }

    fn a_failure_in_a_target_is_reported_once_by_whatever_looks_first([place, other]) {
        type Look<'a> = &'a dyn Fn(&Tensor) -> Result<()>;
        let looks: [Look<'_>; 6] = [
            &|cache| cache.to_vec::<f32>().map(drop),
            &|cache| cache.select(0, 1)?.to(other)?.wait(),
            &|cache| ops::sum(&ops::neg_(&cache.copy()?)?)?.wait(),
            &|_| device::synchronize(place),
            &|_| Stream::current(place)?.synchronize(),
            &|_| {
                // Work on a stream runs in order, so the failure is known after this read.
                index(place, 0).wait()?;
                graph::compile(ops::neg).run(&index(place, 0)).map(drop)
            },
        ];
        for look in looks {
            let cache = cache_after_a_bad_lookup(place)?;
            assert_refused(look(&cache), &["embedding", "index 9 "]);
            looks.iter().try_for_each(|look| look(&cache))?;
            assert_holds(&cache, &[0.0, 2.0]);
        }
    }

    fn each_of_two_failures_in_a_target_is_reported([place, _]) {
        let (total, table) = (on(place, &[1f32], &[1]), on(place, &[5f32], &[1]));
        let picks = [8, 9].map(|at| ops::index_select(&table, &index(place, at)).unwrap());
        picks.iter().try_for_each(|pick| ops::add_(&total, pick).map(drop))?;
        assert_refused(picks[0].wait(), &["index 8 "]);
        assert_refused(total.wait(), &["index 9 "]);
        assert_holds(&total, &[1.0]);
    }

    fn a_failure_in_a_shared_target_goes_to_the_thread_that_queued_it([place, _]) {
        let cache = cache_after_a_bad_lookup(place)?;
        let elsewhere = || {
            assert_holds(&ops::add_(&cache, &cache.flip(0)?)?, &[2.0, 2.0]);
            assert_holds(&graph::compile(ops::sum).run(&cache)?, &[4.0]);
            device::synchronize(place)
        };
        thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())?;
        assert_refused(cache.wait(), &["embedding", "index 9 "]);
        assert_holds(&cache, &[2.0, 2.0]);
    }

    fn a_failure_is_not_lost_when_its_thread_hands_a_result_on_or_ends([place, _]) {
        let total = ops::sum(&cache_after_a_bad_lookup(place)?)?;
        assert_refused(thread::spawn(move || total.wait()).join().unwrap(), &["index 9 "]);

        let cache = thread::spawn(move || cache_after_a_bad_lookup(place)).join().unwrap()?;
        assert_refused(cache.wait(), &["index 9 "]);
        assert_holds(&cache, &[0.0, 2.0]);
    }

    fn a_failed_run_into_a_part_of_a_tensor_leaves_the_rest_readable([place, _]) {
        let (log, table) = (on(place, &[1f32; 8], &[8]), on(place, &[5f32], &[1]));
        let plan = graph::compile(|at| ops::index_select(&table, at)).plan(&index(place, 0))?;
        plan.run_into(&[&index(place, 9)], &[log.narrow(0, 4, 1)?])?;
        assert_refused(log.wait(), &["index 9 "]);
        assert_holds(&log, &[1.0, 1.0, 1.0, 1.0, 0.0, 1.0, 1.0, 1.0]);
    }

    fn training_goes_on_after_a_bad_token_or_label_at_any_step([place, _]) {
        let batches = [[0i64, 1], [2, 0], [1, 1], [0, 2]];
        for ((compiles, reads, bad), column) in loops().flat_map(|it| [(it, 0), (it, 1)]) {
            // A bad token reads zeros and a bad label picks nothing, so neither step has a gradient.
            let expected = training_weights(Place::Cpu)?;
            for step in (0..STEPS).filter(|&step| step != bad) {
                train(&expected, &tensor(&batches[step], &[2]))?;
            }
            let mut planted = batches;
            planted[bad][column] = 99;

            let weights = training_weights(place)?;
            let compiled = graph::compile(|batch| train(&weights, batch));
            let step = |batch: &Tensor| if compiles { compiled.run(batch) } else { train(&weights, batch) };
            let saved = saved_after_one_error(&step, &planted.map(|it| on(place, &it, &[2])), reads, &weights)?;
            saved.iter().zip(&expected).for_each(|(saved, expected)| assert_close(saved, &numbers(expected), 1e-5));
        }
    }

    fn decoding_goes_on_after_a_bad_token_or_position_at_any_step([place, _]) {
        let table = on(place, &[10f32, 20.0, 30.0, 40.0], &[STEPS, 1]);
        for ((compiles, reads, bad), column) in loops().flat_map(|it| [(it, 0), (it, 1)]) {
            let (mut planted, mut expected) = ([[3i64, 0], [2, 1], [1, 2], [0, 3]], [40.0, 30.0, 20.0, 10.0]);
            // A bad token reads zeros, and a bad position writes nothing.
            (planted[bad][column], expected[bad]) = (99, [0.0, 1.0][column]);

            let caches = [1f32, -1.0].map(|start| on(place, &[start; STEPS], &[STEPS, 1]));
            let compiled = graph::compile(|input| decode(&table, &caches, input));
            let step = |input: &Tensor| if compiles { compiled.run(input) } else { decode(&table, &caches, input) };
            let saved = saved_after_one_error(&step, &planted.map(|it| on(place, &it, &[2])), reads, &caches)?;
            assert_holds(&saved[0], &expected);
            assert_holds(&saved[1], &expected.map(|key| -key));
        }
    }
}
