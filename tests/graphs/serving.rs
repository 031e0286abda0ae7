//! What serving asks of graphs: buckets, shared arenas and constants, constants that never grow, and short locks.

use std::sync::mpsc;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use opwright::graph::Buckets;
use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{autograd, graph, ops};
use support::*;

fn live_bytes() -> usize {
    Allocator::host().statistics().live_bytes
}

#[test]
fn sizes_are_padded_to_their_buckets_and_trimmed_again() -> Result<()> {
    let rows = Buckets::new([4, 2]).input(0, 0, 0).input(1, 0, 0).output(0, 0);
    let columns =
        Buckets::new([3, 8]).input(0, 1, f32::NEG_INFINITY).output(0, 1).padded_at_start();
    let function = |[x, shift]: &[Tensor; 2]| ops::softmax(x)? + shift.unsqueeze(1)?;
    let compiled = graph::compile(function).with_buckets(rows).with_buckets(columns);
    for (rows, columns) in (0..=4).flat_map(|rows| (1..=8).map(move |columns| (rows, columns))) {
        let inputs = [noise(&[columns, rows]).t()?, counting(&[rows])];
        let found = compiled.run(&inputs)?;
        assert_eq!(found.dims(), [rows, columns]);
        assert_close(&found, &numbers(&function(&inputs)?), 1e-6);
    }
    assert_eq!(compiled.compilations(), 4);
    assert_refused(
        compiled.run(&[noise(&[5, 1]), noise(&[5])]),
        &["graph", "input 0 has 5", "[2, 4]"],
    );
    assert_refused(
        compiled.run(&[noise(&[1, 1]), noise(&[2])]),
        &["input 1 has 2", "input 0 has 1"],
    );
    assert_refused(compiled.run(&[noise(&[1]), noise(&[1])]), &["axis 1 of input 0", "[2]"]);
    Ok(())
}

#[test]
fn a_write_to_a_padded_input_reaches_the_caller() -> Result<()> {
    let compiled =
        graph::compile(|x| ops::sum(&ops::neg_(x)?)).with_buckets(Buckets::new([4]).input(0, 0, 0));
    for x in [vector(&[1f32, 2.0]), counting(&[8]).slice_axis(0, .., 2)?, counting(&[4])] {
        let negated = ops::neg(&x)?;
        assert_holds(&compiled.run(&x)?, &numbers(&ops::sum(&negated)?));
        assert_holds(&x, &numbers(&negated));
    }
    let summed =
        graph::compile(ops::sum).with_buckets(Buckets::new([4]).input(0, 0, 0).output(0, 0));
    assert_refused(summed.run(&noise(&[3])), &["axis 0 of output 0", "[]"]);
    Ok(())
}

#[test]
fn padding_hides_no_overlap() {
    let state = counting(&[3]);
    let buckets = Buckets::new([2, 8]).input(0, 0, 0).input(1, 0, 0);
    let compiled =
        graph::compile(|[a, b]: &[Tensor; 2]| a.fill(5.0).and_then(|()| b * state.select(0, 0)?))
            .with_buckets(buckets);
    let x = counting(&[3]);
    assert_refused(compiled.run(&[x.clone(), x.clone()]), &["input 0", "input 1"]);
    assert_refused(compiled.run(&[state.clone(), x.clone()]), &["input 0", "captured"]);
    assert_holds(&x, &numbers(&counting(&[3])));
}

#[test]
fn buckets_pad_inside_another_graph_and_under_a_tape() -> Result<()> {
    let (fixed, x) = (vector(&[1f32, 2.0, 3.0, 4.0]), vector(&[2f32, 3.0]));
    let buckets = || Buckets::new([4]).input(0, 0, 0).output(0, 0);
    let scaled = graph::compile(|x| x * &fixed).with_buckets(buckets());
    let (_, gradient) = autograd::gradients(&x, || ops::sum(&scaled.run(&x)?))?;
    assert_holds(&gradient, &[1.0, 2.0]);

    let negated = graph::compile(|x| ops::neg_(x)? * &fixed).with_buckets(buckets());
    assert_holds(&graph::compile(|x| negated.run(x)).run(&x)?, &[-2.0, -6.0]);
    assert_holds(&x, &[-2.0, -3.0]);
    Ok(())
}

#[test]
fn the_number_of_plans_can_be_set_and_grows_with_the_buckets() -> Result<()> {
    let buckets = Buckets::new(1..=9).input(0, 0, 0);
    let all = [
        graph::compile(ops::sum).with_most_plans(9),
        graph::compile(ops::sum).with_buckets(buckets),
        graph::compile(ops::sum).with_most_plans(0),
    ];
    for (compiled, expected) in all.iter().zip([9, 9, 27]) {
        (0..27).try_for_each(|call| compiled.run(&noise(&[1 + call % 9])).map(drop))?;
        assert_eq!(compiled.compilations(), expected);
    }
    Ok(())
}

#[test]
fn plans_share_an_arena_and_a_packed_weight_also_between_functions() -> Result<()> {
    process::alone(|| {
        let weight = noise(&[1024, 512]);
        let hidden = |x: &Tensor| ops::cumsum(&ops::linear(x, &weight, None)?);
        let first = graph::compile(|x| ops::sum(&hidden(x)?));
        let second = graph::compile(|x| ops::max(&hidden(x)?)).sharing_arenas(&first);
        let inputs = [400, 512, 500, 450].map(|rows| noise(&[rows, 512]));
        // This leaves the kernels' scratch memory with their threads.
        graph::compile(|x| ops::sum(&hidden(x)?)).run(&inputs[1])?;
        let before = live_bytes();
        for x in inputs.iter().chain(&inputs) {
            assert_close(&first.run(x)?, &numbers(&ops::sum(&hidden(x)?)?), 50.0);
            assert_close(&second.run(x)?, &numbers(&ops::max(&hidden(x)?)?), 0.1);
        }
        let (arena, packed) =
            (first.plan(&inputs[1])?.arenas()[0].bytes, weight.meta().byte_size());
        assert!(
            live_bytes() - before < arena + packed + (3 << 19),
            "{} for {arena} and {packed}",
            live_bytes() - before
        );
        drop((first, second));
        assert!(live_bytes() - before < 3 << 19);
        Ok(())
    })
}

#[test]
fn folding_never_keeps_more_than_the_weight() -> Result<()> {
    process::alone(|| {
        let (codes, narrow) =
            (Tensor::ones(&[512, 512], DType::U8)?, noise(&[512, 1024]).to_dtype(DType::BF16)?);
        let decoded = |codes: &Tensor| {
            let halves = [(codes - 1)?, (codes + 1)?];
            ops::concat::with().axis(1).call(&halves)?.to_dtype(DType::F32)? * 0.5
        };
        let weights: [&(dyn Fn() -> Result<Tensor> + Sync); 3] =
            [&|| decoded(&codes), &|| narrow.to_dtype(DType::F32), &|| {
                ops::concat(
                    &[0, 128, 256, 384]
                        .map(|first| decoded(&codes.narrow(0, first, 128).unwrap()).unwrap()),
                )
            }];
        for (weight, rows) in weights.into_iter().flat_map(|weight| [(weight, 1), (weight, 40)]) {
            let (x, function) =
                (noise(&[rows, 1024]), |x: &Tensor| ops::linear(x, &weight()?, None));
            let (expected, compiled) = (numbers(&function(&x)?), graph::compile(function));
            let before = live_bytes();
            let plan = compiled.plan(&x)?;
            assert!(live_bytes() <= before + (64 << 10), "{plan}");
            assert_close(&compiled.run(&x)?, &expected, 1e-3);
        }
        Ok(())
    })
}

#[test]
fn a_constant_that_is_wider_only_on_the_way_is_folded() -> Result<()> {
    let weight = noise(&[300, 300]).to_dtype(DType::BF16)?;
    let function =
        |x: &Tensor| x + ops::sin(&weight.to_dtype(DType::F32)?)?.to_dtype(DType::BF16)?;
    let plan = graph::compile(function).plan(&weight.copy()?)?;
    assert!(
        plan.steps().iter().all(|step| step.name != "sin" && !step.links.contains(&"sin")),
        "{plan}"
    );
    Ok(())
}

/// The kernel of `pause` meets the test here when it starts, and again before it ends.
static PAUSE: Barrier = Barrier::new(2);
static IS_PAUSING: Mutex<bool> = Mutex::new(false);

#[kernel(dtypes = [f32])]
fn pause(x: In<f32>, mut out: Out<f32>) {
    if x.len() == 1234 && *IS_PAUSING.lock().unwrap() {
        PAUSE.wait();
        PAUSE.wait();
    }
    out.copy_from_slice(&x);
}

#[test]
fn a_run_leaves_a_shared_tensor_free_between_the_steps_that_use_it() -> Result<()> {
    let cache = Tensor::zeros(&[2, 1234], DType::F32)?;
    let long = graph::compile(|x: &Tensor| {
        let own = cache.select(0, 0)?;
        ops::add_(&own, &crate::ops::pause(&ops::add_(&own, x)?.copy()?.flip(0)?)?)?;
        ops::sum(&own)
    });
    let short = graph::compile(|x: &Tensor| ops::sum(&ops::add_(&cache.select(0, 1)?, x)?));
    let (one, (sender, receiver)) = (Tensor::scalar(1f32)?, mpsc::channel());
    *IS_PAUSING.lock().unwrap() = true;
    let (total, has_overtaken) = thread::scope(|scope| {
        let running = scope.spawn(|| long.run(&one));
        PAUSE.wait();
        scope.spawn(|| sender.send(short.run(&one).is_ok()));
        let has_overtaken = receiver.recv_timeout(Duration::from_secs(30));
        PAUSE.wait();
        (running.join().unwrap(), has_overtaken)
    });
    assert_eq!(has_overtaken, Ok(true));
    assert_holds(&total?, &[2.0 * 1234.0]);
    Ok(())
}

#[test]
fn an_in_place_op_of_several_steps_loses_no_other_threads_update() -> Result<()> {
    let counts = Tensor::zeros(&[40, 2], DType::F32)?;
    let (column, one) = (counts.select(1, 0)?, Tensor::scalar(1f64)?);
    let compiled = graph::compile(|x: &Tensor| ops::add_(&column, x).map(|_| x.clone()));
    assert!(compiled.plan(&one)?.steps().iter().filter(|step| !step.writes.is_empty()).count() > 1);
    thread::scope(|scope| {
        (0..3).for_each(|_| {
            _ = scope.spawn(|| (0..3000).for_each(|_| _ = compiled.run(&one).unwrap()))
        });
    });
    assert_holds(&column, &[9000.0; 40]);
    Ok(())
}
