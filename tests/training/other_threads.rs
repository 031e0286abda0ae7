//! What other threads do with a tape's tensors while it records.

use std::sync::Barrier;
use std::thread;

use opwright::autograd::{gradients, untracked};
use opwright::distributed::{all_reduce, on_threads};
use opwright::prelude::*;
use opwright::{graph, ops};
use support::{assert_holds, assert_refused, elsewhere, numbers, vector};

type Computation = fn(&Tensor) -> Result<Tensor>;

/// Each way to get a tensor from another without writing that. For 3, each gives 6.
const DOUBLINGS: [(&str, Computation); 9] = [
    ("a small call", |w| ops::add(w, w)),
    ("a general call", |w| ops::matmul(&w.reshape(&[1, 1])?, &vector(&[2.0f32]))),
    ("a function", |w| ops::linear_relu(w, &vector(&[2.0f32]).reshape(&[1, 1])?, None)),
    ("copies", |w| w.to_dtype(DType::F64)?.to("sim:0")?.to("cpu")? * 2.0),
    ("a write", |w| ops::add_(&vector(&[3.0f32]), w)),
    ("a collective", |w| all_reduce(w)? * 2.0),
    ("the input of a graph", |w| graph::compile(|w: &Tensor| w * 2.0).run(w)),
    ("a constant of a graph", |w| {
        graph::compile(|x: &Tensor| x * (w + w)?).run(&vector(&[1.0f32]))
    }),
    ("a tape of its own", |w| gradients(w, || w * w).map(|it| it.1)),
];

#[test]
fn a_loss_that_another_thread_computed_from_a_parameter_is_an_error() {
    let w = vector(&[3.0f32]);
    for (how, double) in DOUBLINGS {
        let direct = || elsewhere(|| double(&w));
        let indirect = || (&w * 1.0).and_then(|hidden| elsewhere(|| double(&hidden)))? + 1.0;
        let losses: [&dyn Fn() -> Result<Tensor>; 3] = [&direct, &|| direct()? * &w, &indirect];
        for (number, loss) in losses.into_iter().enumerate() {
            let result = gradients(&w, loss).map_err(|error| error.to_string());
            let is_refused = result.as_ref().is_err_and(|it| it.contains("another thread"));
            assert!(is_refused, "{how}, in loss {number}: {result:?}");
        }
    }
}

#[test]
fn so_is_one_that_is_overwritten_or_computed_beside_a_constant_or_captured() {
    let w = vector(&[3.0f32]);
    let overwritten = || {
        let hidden = (&w * 2.0)?;
        elsewhere(|| hidden.fill(1)).map(|()| hidden)
    };
    assert_refused(gradients(&w, overwritten), &["another thread"]);

    // The tape's own thread is busy with a constant meanwhile.
    let beside_a_constant = || {
        let turns = Barrier::new(2);
        let take_turn = |work: &dyn Fn() -> Result<Tensor>| {
            turns.wait();
            (work(), turns.wait()).0
        };
        thread::scope(|scope| {
            let worker = scope.spawn(|| take_turn(&|| &w * 2.0));
            untracked(|| take_turn(&|| &w * 5.0))? * worker.join().unwrap()?
        })
    };
    assert_refused(gradients(&w, beside_a_constant), &["multiply", "another thread"]);

    let step = |x: &Tensor| gradients(&w, || x * elsewhere(|| &w * 2.0)?).map(|it| it.1);
    assert_refused(graph::compile(step).run(&vector(&[1.0f32])), &["multiply", "another thread"]);
}

#[test]
fn a_thread_that_only_reads_the_parameters_disturbs_nothing() -> Result<()> {
    let w = vector(&[3.0f32]);
    for (how, double) in DOUBLINGS {
        let loss = || {
            let hidden = (&w * &w)?;
            assert_eq!(numbers(&elsewhere(|| double(&w))?), [6.0], "{how}");
            hidden * &w
        };
        assert_holds(&gradients(&w, loss)?.1, &[27.0]);
    }
    Ok(())
}

#[test]
fn constants_may_come_from_any_thread() -> Result<()> {
    let (w, data) = (vector(&[3.0f32]), vector(&[3.0f32]));
    for (how, double) in DOUBLINGS {
        let earlier = elsewhere(|| double(&w))?;
        let constants: [&dyn Fn() -> Result<Tensor>; 6] = [
            &|| Ok(earlier.clone()),
            &|| elsewhere(|| double(&data)),
            &|| elsewhere(|| double(&w.detach()?)),
            &|| elsewhere(|| double(&w))?.detach(),
            &|| elsewhere(|| untracked(|| double(&w))),
            &|| Ok(untracked(|| on_threads(1, |_| double(&w)))?.remove(0)),
        ];
        for (number, constant) in constants.into_iter().enumerate() {
            let (_, gradient) = gradients(&w, || constant()? * &w)?;
            assert_eq!(numbers(&gradient), [6.0], "{how}, in constant {number}");
        }
    }
    let rounded = || elsewhere(|| w.to_dtype(DType::I32)?.to_dtype(DType::F32));
    assert_holds(&gradients(&w, || rounded()? * &w)?.1, &[3.0]);
    Ok(())
}

#[test]
fn threads_may_each_differentiate_the_same_parameter() -> Result<()> {
    let w = vector(&[3.0f32]);
    on_threads(3, |rank| {
        (0..50).try_for_each(|_| {
            let loss = || all_reduce(&((&w * &w)? * rank as f64)?);
            assert_holds(&gradients(&w, loss)?.1, &[3.0 * 6.0 * rank as f64]);
            Ok(())
        })
    })
    .map(drop)
}
