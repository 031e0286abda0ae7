//! How a running kernel reports bad input, without making the host wait and without crashing the GPU's context.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Release};

use opwright_runtime::device::Reporter;
use opwright_runtime::kernel::Launch;
use opwright_runtime::{Error, Result};
use parking_lot::Mutex;

use crate::Cuda;
use crate::arguments::{Argument, CType, Parameters};
use crate::driver::Context;
use crate::recording::note_check;

/// An [`Argument`] whose `report(value)` in C fails the call's results. See [`CudaLaunch::failure`](crate::CudaLaunch::failure).
#[derive(Debug)]
pub struct Failure {
    /// The GPU's address of the slot to report into. In a recording, this is the number of the check, and each run
    /// patches in an address.
    address: u64,
}

impl Failure {
    pub(crate) fn new(launch: &Launch<'_, Cuda>, describe: Describe) -> Result<Self> {
        let check = Check { reporter: launch.recordable_reporter(), describe };
        let address = match note_check(&check) {
            Some(number) => number as u64,
            None => check.arm(launch.device(), &check.reporter)?,
        };
        Ok(Self { address })
    }
}

impl Argument for Failure {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        parameters.push(CType::Failure, &[self.address as i64]);
        Ok(())
    }
}

/// Two words of host memory that the GPU can write: whether the kernel has failed, and the value that it reported.
struct Slot {
    words: &'static [AtomicI64; 2],
    address: u64,
}

/// The free slots of one GPU, which no queued kernel may write.
#[derive(Default)]
pub(crate) struct Slots(Mutex<Vec<Slot>>);

impl Slots {
    fn take(&self, context: &Context) -> Result<Slot> {
        let mut free = self.0.lock();
        if free.is_empty() {
            let (words, start) = context.mapped_words(512)?;
            let addresses = (start..).step_by(size_of::<[AtomicI64; 2]>());
            let slots = words.as_chunks().0.iter().zip(addresses);
            free.extend(slots.map(|(words, address)| Slot { words, address }));
        }
        Ok(free.pop().expect("there are some now"))
    }
}

/// Turns the value that a kernel reports into an error of its call.
#[derive(Clone)]
pub(crate) struct Check {
    /// The reporter of the kernel's call.
    reporter: Reporter,
    describe: Describe,
}

type Describe = Arc<dyn Fn(i64) -> Error + Send + Sync>;

impl Check {
    /// Takes a slot, which is read once the work of `run` is done, and returns its address on the GPU.
    pub(crate) fn arm(&self, device: &Cuda, run: &Reporter) -> Result<u64> {
        let (slots, describe) = (Arc::clone(&device.slots), Arc::clone(&self.describe));
        let slot = slots.take(device.context())?;
        let address = slot.address;
        self.reporter.in_run(run).check_when_done(move || {
            let [failed, value] = slot.words.each_ref().map(|word| word.load(Acquire));
            slot.words[0].store(0, Release);
            slots.0.lock().push(slot);
            if failed == 0 { Ok(()) } else { Err(describe(value)) }
        });
        Ok(address)
    }
}
