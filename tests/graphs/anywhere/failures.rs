//! A queued failure is reported once, and takes no state with it.

use std::thread;

use opwright::device::{self, Stream};
use opwright::distributed::{self, Group, Mesh, Placement};
use opwright::graph::{Named, Replicas};
use opwright::prelude::*;
use opwright::{autograd, graph, ops, safetensors};

use super::on;
use support::{assert_close, assert_holds, assert_refused, counting, elsewhere, numbers, tensor};

const STEPS: usize = 4;

fn index(place: Place, value: i64) -> Tensor {
    on(place, &[value], &[1])
}

/// One element of `[5, 6]`.
fn pick(place: Place, at: i64) -> Result<Tensor> {
    ops::index_select(&on(place, &[5f32, 6.0], &[2]), &index(place, at))
}

#[track_caller]
fn assert_fails_for_good(result: &Tensor, part: &str) {
    assert_refused(elsewhere(|| result.wait()), &[part]);
    (0..2).for_each(|_| assert_refused(result.wait(), &[part]));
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
    let is_reported_once =
        matches!(&errors[..], [only] if only.to_string().contains("index 99 is out of range"));
    assert!(is_reported_once, "{reads:?}: {errors:?}");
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
        elsewhere(|| {
            assert_holds(&ops::add_(&cache, &cache.flip(0)?)?, &[2.0, 2.0]);
            assert_holds(&graph::compile(ops::sum).run(&cache)?, &[4.0]);
            device::synchronize(place)
        })?;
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

    fn a_false_result_stays_false_through_ops_in_place([place, _]) {
        let double = graph::compile(|x: &Tensor| ops::add_(x, x).map(|_| []));
        let [direct, strided, compiled] = [7, 8, 9].map(|at| pick(place, at).unwrap());
        ops::relu_(&direct)?;
        ops::add_(&strided, &on(place, &[1f64], &[1]))?;
        double.run(&compiled)?;
        device::synchronize(place)?;
        for (result, part) in [(&direct, "index 7 "), (&strided, "index 8 "), (&compiled, "index 9 ")] {
            assert_fails_for_good(result, part);
        }
    }

    fn so_does_a_result_that_is_written_piece_by_piece([place, other]) {
        let weights = on(place, &[5f32, 6.0], &[2]);
        let loss = || ops::sum(&(weights.narrow(0, 1, 1)? * ops::index_select(&weights, &index(place, 9))?)?);
        assert_fails_for_good(&autograd::gradients(&weights, loss)?.1, "index 9 ");

        let replicas = Replicas::new(&[place, other], |replica, at: &Tensor| {
            let picked = ops::index_select(&weights.to(replica.place)?, at)?;
            Ok(Named::new().with("a", ops::neg(&picked)?).with("b", picked))
        })?;
        let run = replicas.run(&[index(place, 9), index(other, 1)])?;
        for pending in run.fetch(&["a", "b", "a"])? {
            assert_refused(pending.wait(), &["index 9 "]);
        }

        let results = distributed::on_threads(2, |rank| {
            let own = pick([place, other][rank], [9, 1][rank])?;
            let spread = Tensor::from_local(&pick(place, 9)?, &[2], &Mesh::all(), &[Placement::Shard(0)])?;
            Ok([Group::all().all_gather(&own)?, spread.reshard(&[Placement::Partial])?.local()?])
        })?;
        results.iter().flatten().for_each(|result| assert_fails_for_good(result, "index 9 "));
        device::synchronize(place)?;
    }

    fn a_read_leaves_the_failures_of_other_tensors_to_be_reported([place, _]) {
        let totals = [8, 9].map(|at| ops::add_(&on(place, &[1f32], &[1]), &pick(place, at).unwrap()).unwrap());
        assert_refused(totals[0].to_vec::<f32>(), &["index 8 "]);
        assert_refused(totals[1].to_vec::<f32>(), &["index 9 "]);
    }

    fn each_thread_that_has_written_a_failure_into_state_is_told([place, other]) {
        let failed = pick(place, 9)?;
        let total = ops::add_(&on(place, &[1f32], &[1]), &failed)?;
        assert_refused(thread::spawn(move || failed.wait()).join().unwrap(), &["index 9 "]);
        assert_refused(total.wait(), &["index 9 "]);

        distributed::on_threads(2, |rank| {
            let place = [place, other][rank];
            let total = ops::add_(&on(place, &[1f32], &[1]), &distributed::all_reduce(&pick(place, [9, 1][rank])?)?)?;
            assert_refused(device::synchronize(place), &["index 9 "]);
            assert_holds(&total, &[7.0]);
            Ok(())
        })?;
    }

    fn replicas_report_to_their_caller_before_any_of_them_runs([place, other]) {
        let places = [place, other];
        let [totals, tables] = [1f32, 5.0].map(|value| places.map(|place| on(place, &[value], &[1])));
        let replicas = Replicas::new(&places, |replica, at: &Tensor| {
            ops::add_(&totals[replica.rank], &ops::index_select(&tables[replica.rank], at)?).map(|_| Named::new())
        })?;
        let run = |at| replicas.run(&[index(place, 0), index(other, at)]).map(drop);
        run(9)?;
        index(other, 0).wait()?;
        assert_refused(run(0), &["index 9 "]);
        run(0)?;
        assert_eq!(totals.each_ref().map(numbers), [[11.0], [6.0]]);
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
