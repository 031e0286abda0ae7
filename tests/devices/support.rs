//! What the tests of devices share.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use opwright::device::{Stream, place_of};
use opwright::prelude::*;
use opwright::sim::{Sim, Stall};
pub use support::*;

/// A plug-in, with no strided copy and few kernels.
pub const NPU: Place = place_of::<plugin_device::Npu>(0);

/// A device that no other test has, and its place.
pub fn fresh() -> (&'static Sim, Place) {
    let sim = Sim::fresh().unwrap();
    (sim, sim.place())
}

/// Holds up the thread's current stream. A call that waits for the device now hangs.
pub fn stall(sim: &Sim) -> Stall {
    sim.stall(&Stream::current(sim.place()).unwrap()).unwrap()
}

/// Runs `test` on a [`fresh`] device, and fails if it hangs or races.
pub fn on_a_sim(
    test: impl FnOnce(&'static Sim, Place) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (sim, place) = fresh();
    without_hanging(move || test(sim, place)).inspect(|()| assert_eq!(sim.races(), []))
}

/// Turns a hang of `body` into a failure.
pub fn without_hanging<R: Send + 'static>(body: impl FnOnce() -> R + Send + 'static) -> R {
    let (done, finished) = mpsc::channel::<()>();
    let worker = thread::spawn(move || {
        let _done = done;
        body()
    });
    let outcome = finished.recv_timeout(Duration::from_secs(300));
    assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "it hangs");
    worker.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}
