//! The driver's stand-in is as strict as the driver. These tests call it as another library would.
#![expect(unsafe_code, reason = "the driver is a C library")]

use std::ptr::null_mut;
use std::thread;

use libloading::Library;
use opwright::cuda::Cuda;
use opwright::prelude::*;
use opwright::{device, graph, ops};

use super::in_children;
use support::{assert_holds, counting};

const CAPTURE_UNSUPPORTED: i32 = 900;
const CAPTURE_INVALIDATED: i32 = 901;
const CAPTURE_IMPLICIT: i32 = 906;
const CAPTURED_EVENT: i32 = 907;

const LEGACY_STREAM: usize = 1;
const BLOCKING: usize = 0;
const NON_BLOCKING: usize = 1;
const RELAXED: usize = 2;

/// Calls a function of the driver on the first GPU, and gives its status.
pub fn call<const N: usize>(function: &str, arguments: [usize; N]) -> i32 {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> i32;
    let stream = device::Stream::current("cuda:0").unwrap();
    stream.native::<Cuda>().unwrap().handle().unwrap();
    let [a, b, c, d] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: each of these functions takes up to four integers or pointers, which the C convention passes in
    // registers. The callers' pointers are to locals.
    unsafe { Library::new("libcuda.so.1").unwrap().get::<Function>(function).unwrap()(a, b, c, d) }
}

/// Calls a function that gives a handle or an address.
fn make(function: &str, argument: usize) -> usize {
    let mut made = 0usize;
    assert_eq!(call(function, [(&raw mut made).expose_provenance(), argument]), 0);
    made
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_thread_that_breaks_a_rule_of_capture_spoils_the_capture_of_another() {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return;
    }
    let (event, other_event) = (make("cuEventCreate", 0), make("cuEventCreate", 0));
    for (flags, function, arguments, status) in [
        (NON_BLOCKING, "cuEventQuery", [event, 0], CAPTURED_EVENT),
        (NON_BLOCKING, "cuEventSynchronize", [event, 0], CAPTURED_EVENT),
        (NON_BLOCKING, "cuCtxSynchronize", [0, 0], CAPTURE_UNSUPPORTED),
        (BLOCKING, "cuEventRecord", [other_event, LEGACY_STREAM], CAPTURE_IMPLICIT),
        (NON_BLOCKING, "cuEventRecord", [other_event, LEGACY_STREAM], 0),
    ] {
        let (stream, mut graph) = (make("cuStreamCreate", flags), 0usize);
        assert_eq!(call("cuStreamBeginCapture_v2", [stream, RELAXED]), 0);
        assert_eq!(call("cuEventRecord", [event, stream]), 0);
        let found = thread::spawn(move || call(function, arguments)).join().unwrap();
        let ended = call("cuStreamEndCapture", [stream, (&raw mut graph).expose_provenance()]);
        let spoiled = if status == 0 { 0 } else { CAPTURE_INVALIDATED };
        assert_eq!((found, ended), (status, spoiled), "{function}");
    }
    assert_eq!(call("cuStreamBeginCapture_v2", [LEGACY_STREAM, RELAXED]), CAPTURE_UNSUPPORTED);
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn ops_on_the_legacy_stream_come_after_the_work_of_blocking_streams_only() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    // SAFETY: null is the legacy default stream, which is never destroyed.
    let legacy = unsafe { device::get::<Cuda>(0)?.borrow_stream(null_mut()) }?;
    for (flags, expected) in [(BLOCKING, 7.0), (NON_BLOCKING, 0.0)] {
        let x = counting(&[1]).to_dtype(DType::U8)?.to("cuda:0")?;
        x.wait()?;
        let (address, stream) = (Cuda::address(&x)? as usize, make("cuStreamCreate", flags));
        assert_eq!(call("cuMemsetD8Async", [address, 7, 1, stream]), 0);
        legacy.scope(|| {
            assert_holds(&graph::compile(ops::relu).run(&x)?, &[expected]);
            device::get::<Cuda>(0)?.synchronize_all()
        })?;
    }
    Ok(())
}
