//! `sim`: an asynchronous device that is built from threads, to test device code on any machine.
//!
//! Its memory is out of the host's reach, each stream is a thread, and it runs the ops' reference kernels, which are
//! plain host code. It checks every access against the order that streams and events give, so it finds a race even
//! where the timing hid it.
//!
//! ```
//! # use opwright_runtime::{Tensor, sim::Sim};
//! let sim = Sim::fresh()?;
//! let x = Tensor::from_vec(vec![1.0f32, 2.0], &[2])?.to(sim.place())?;
//! assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0]);
//! assert_eq!((sim.traffic().uploaded_bytes, sim.traffic().downloaded_bytes), (8, 8));
//! # Ok::<(), opwright_runtime::Error>(())
//! ```

mod backend;
mod memory;
mod races;
mod stream;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicUsize};
use std::time::Duration;

pub use memory::SimMemory;
use parking_lot::Mutex;
pub use races::Race;
pub use stream::{SimEvent, SimStream, Stall};

use crate::device::{self, Stream};
use crate::error::{Error, Result};
use crate::place::Place;

/// One simulated device, and its controls. The device count is 1, so only `sim:0` is listed, but any other index opens
/// on first use. A setting applies to the work that is queued after it.
#[derive(Debug)]
pub struct Sim {
    place: Place,
    index: u16,
    /// The number of streams that the device has made.
    streams: AtomicUsize,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    delay: Duration,
    /// The upper bound of the random delay that is added to each kernel and copy, and the seed for drawing the next.
    jitter: (Duration, u64),
    link_speed: Option<u64>,
    memory_size: Option<usize>,
    memory_used: usize,
    lacking: Vec<String>,
    /// Each failure that `Sim::fail` has planned: the kind of operation, and how many of those succeed before it.
    faults: Vec<(Step, usize)>,
    traffic: Traffic,
    races: Vec<Race>,
}

/// A kind of device operation that [`Sim::fail`] can make go wrong, to test the handling of errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// An allocation on the device, or the pinning of host memory, is an error. A request that the allocator serves
    /// from its cache of freed blocks never reaches the device, and does not count.
    Allocation,
    /// Queueing a copy of any direction is an error.
    Copy,
    /// Queueing a kernel is an error.
    Launch,
    /// A stream's wait for an event is silently left out, which is a race for the detector to find.
    Wait,
}

/// Counts of the copies, kernels and waits that have been queued on a [`Sim`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The bytes copied from the host.
    pub uploaded_bytes: usize,
    /// The bytes copied to the host.
    pub downloaded_bytes: usize,
    /// The bytes copied from other devices.
    pub peer_bytes: usize,
    /// The number of copies within the device, strided or not.
    pub local_copies: usize,
    /// The number of kernels.
    pub launches: usize,
    /// The number of times that a stream waited for an event.
    pub waits: usize,
}

impl Sim {
    /// Returns the device `sim:index`.
    pub fn at(index: u16) -> Result<&'static Self> {
        device::get(index)
    }

    /// A device from `sim:1000` up that this call gives to no one else, so that tests which run at
    /// the same time do not share settings or counts.
    pub fn fresh() -> Result<&'static Self> {
        static NEXT: AtomicU16 = AtomicU16::new(1000);
        let index = NEXT.try_update(Relaxed, Relaxed, |index| index.checked_add(1));
        Self::at(index.map_err(|_| Error::unsupported("there is no fresh sim device left"))?)
    }

    /// The device's place.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Makes each kernel and copy take `delay` longer.
    pub fn set_delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// Makes each kernel and copy take longer by a further random time up to `most`, drawn from `seed`.
    pub fn set_random_delay(&self, most: Duration, seed: u64) {
        self.state.lock().jitter = (most, seed);
    }

    /// Bounds the speed of copies from and to other places. 0 lifts the bound.
    pub fn set_link_speed(&self, bytes_per_second: u64) {
        self.state.lock().link_speed = Some(bytes_per_second).filter(|&speed| speed > 0);
    }

    /// Bounds the device's memory, which is otherwise as large as the host's.
    pub fn set_memory_size(&self, bytes: usize) {
        self.state.lock().memory_size = Some(bytes);
    }

    /// Makes the device lack just these kernels, named as in the spec's `kernel.func`, to test the fallback to the CPU.
    pub fn set_lacking(&self, kernels: &[&str]) {
        self.state.lock().lacking = kernels.iter().map(|&name| name.to_owned()).collect();
    }

    /// Plans a failure: the next `skipped` operations of the kind `step` succeed, and the one after them goes wrong.
    pub fn fail(&self, step: Step, skipped: usize) {
        self.state.lock().faults.push((step, skipped));
    }

    /// Cancels the failures that `fail` has planned and that have not happened yet, and says whether there were any.
    pub fn cancel_failures(&self) -> bool {
        !std::mem::take(&mut self.state.lock().faults).is_empty()
    }

    /// Holds up the work that is queued on `stream` from now on, until the result is dropped.
    pub fn stall(&self, stream: &Stream) -> Result<Stall> {
        let foreign = || Error::invalid(format!("{stream:?} is not a stream of {}", self.place));
        let native = stream.native::<Self>().filter(|_| stream.place() == self.place);
        Ok(native.ok_or_else(foreign)?.stall())
    }

    /// The counts of copies, kernels and waits queued since the device was opened, or since [`Sim::take_traffic`].
    pub fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    /// Returns [`Sim::traffic`], and resets the counts.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.state.lock().traffic)
    }

    /// The bytes that are allocated, those in the allocator's cache included.
    pub fn memory_used(&self) -> usize {
        self.state.lock().memory_used
    }

    /// The races on the device's memory so far. The call that queues the second access also gets an error.
    pub fn races(&self) -> Vec<Race> {
        self.state.lock().races.clone()
    }
}
