//! How many calls of the driver the back end makes, as the stand-in counts them.
#![expect(unsafe_code, reason = "the stand-in is a C library")]

use std::sync::atomic::Ordering::Relaxed;

use libloading::Library;
use opwright::prelude::*;
use opwright::{device, graph, ops};

use super::in_children;
use super::rules::call;
use crate::kernels::NEGATIONS;
use support::counting;

/// `Calls` of `driver.cpp`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Calls {
    pub(super) kernels: usize,
    pub(super) graphs: usize,
    all: usize,
    pub(super) library: usize,
    pub(super) captured: usize,
}

/// The calls of the driver that the process makes while `body` runs.
pub(super) fn calls_of(body: impl FnOnce() -> Result<()>) -> Result<Calls> {
    // SAFETY: the stand-in declares the function so.
    let so_far = || unsafe {
        let driver = Library::new("libcuda.so.1").unwrap();
        driver.get::<unsafe extern "C" fn() -> Calls>("stand_in_calls").unwrap()()
    };
    let (before, (), after) = (so_far(), body()?, so_far());
    Ok(Calls {
        kernels: after.kernels - before.kernels,
        graphs: after.graphs - before.graphs,
        all: after.all - before.all,
        library: after.library - before.library,
        captured: after.captured - before.captured,
    })
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_warm_small_op_is_one_launch_and_seldom_another_call() -> Result<()> {
    // Over all ops, the host gets so far ahead of the stream that it has to wait.
    const REPEATS: usize = 640;

    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    let x = counting(&[2, 4]).to("cuda:0")?;
    let (narrow, state) = (x.to_dtype(DType::BF16)?, ops::neg(&x)?);
    let cases: [(&str, &dyn Fn() -> Result<()>); _] = [
        ("add", &|| ops::add(&x, &x).map(drop)),
        ("`+` with a number", &|| (&x + 1.0).map(drop)),
        ("add in bf16", &|| ops::add(&narrow, &narrow).map(drop)),
        ("add_", &|| ops::add_(&state, &x).map(drop)),
        ("sum", &|| ops::sum(&x).map(drop)),
        ("softmax", &|| ops::softmax(&x).map(drop)),
        ("a user's element-wise kernel", &|| crate::ops::leaky_gate(&x, &x).map(drop)),
        ("a user's general kernel", &|| crate::ops::row_spread(&x).map(drop)),
        ("a strided copy", &|| x.t()?.contiguous().map(drop)),
        ("a fill", &|| state.copy_from(&Tensor::scalar(1f32)?)),
    ];
    for (name, op) in cases {
        op()?;
        let calls = calls_of(|| (0..REPEATS).try_for_each(|_| op()))?;
        assert_eq!(calls.kernels, REPEATS, "{name}");
        assert!(calls.all - calls.kernels <= REPEATS / 4, "{name}: {calls:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_kernel_is_traced_once_for_its_signature() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    for (len, traces) in [(2, 1), (2, 1), (3, 2), (2, 2)] {
        let y = crate::ops::counted_negation(&counting(&[len]).to("cuda:0")?)?;
        assert_eq!(y.to_vec::<f32>()?[1], -1.0);
        assert_eq!(NEGATIONS.load(Relaxed), traces);
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_warm_op_is_one_launch_after_another_library_has_changed_the_context() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    let x = counting(&[2]).to("cuda:0")?;
    let mut other_context = 0usize;
    device::synchronize("cuda:1")?;
    call("cuDevicePrimaryCtxRetain", [(&raw mut other_context).expose_provenance(), 1]);
    for context in [other_context, 0] {
        ops::neg(&x)?;
        assert_eq!(call("cuCtxSetCurrent", [context]), 0);
        let calls = calls_of(|| ops::neg(&x)?.to_vec::<f32>().map(|y| assert_eq!(y, [0.0, -1.0])))?;
        assert_eq!(calls.kernels, 1);
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_graph_is_recorded_once_and_each_run_is_one_launch() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    let model = graph::compile(|x| ops::softmax(&ops::relu(&ops::neg(&ops::matmul(x, x)?)?)?));
    let inputs = (0..10).map(|_| counting(&[2, 2]).to("cuda:0")).collect::<Result<Vec<_>>>()?;
    // The first product runs a trial.
    ops::matmul(&inputs[0], &inputs[0])?;
    let run = |x| model.run(x)?.to_vec::<f32>().map(|y| assert_eq!(y, [0.5; 4]));
    let calls = calls_of(|| inputs.iter().try_for_each(run))?;
    // Two kernels are recorded: the copy in, and the three ops after the product, fused. Each run launches one to set the table.
    assert_eq!((calls.kernels, calls.graphs), (2 + 10, 10));
    Ok(())
}
