//! How a running kernel reports bad input, without making the host wait and without crashing the GPU's context.

use std::collections::VecDeque;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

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
    /// The GPU's address of the alarm of the [`Mailbox`] that has the slot, or 0.
    alarm: u64,
}

impl Failure {
    pub(crate) fn new(launch: &Launch<'_, Cuda>, describe: Describe) -> Result<Self> {
        let check = Check { reporter: launch.recordable_reporter(), describe };
        let (address, alarm) = match note_check(&check) {
            Some(number) => (number as u64, 0),
            None if launch.is_external() => {
                let is_captured = launch.stream().is_captured_by_owner()?;
                let sender = Sender { op: check.reporter.op(), describe: check.describe };
                launch.device().mailbox.arm(launch.device(), sender, is_captured)?
            }
            None => (check.arm(launch.device(), &check.reporter)?, 0),
        };
        Ok(Self { address, alarm })
    }
}

impl Argument for Failure {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        parameters.push(CType::Failure, &[self.address as i64, self.alarm as i64]);
        Ok(())
    }
}

/// Two words of host memory that the GPU can write: whether the kernel has failed, and the value that it reported.
struct Slot {
    words: &'static [AtomicI64; 2],
    address: u64,
}

impl Slot {
    /// Returns the value that a kernel has reported, if any, and clears the slot.
    fn take_report(&self) -> Option<i64> {
        let [failed, value] = self.words;
        (failed.load(Acquire) != 0).then(|| {
            failed.store(0, Release);
            value.load(Acquire)
        })
    }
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
            let reported = slot.take_report();
            slots.0.lock().push(slot);
            reported.map_or(Ok(()), |value| Err(describe(value)))
        });
        Ok(address)
    }
}

/// Where the kernels of external work report. Nothing tells when those are done, so their slots are reused in turn, and
/// a failing kernel also raises one alarm, which is all that the host reads as a rule.
#[derive(Default)]
pub(crate) struct Mailbox {
    alarm: OnceLock<Slot>,
    slots: Mutex<ArmedSlots>,
}

/// A slot is reused after this many others. The driver lets the host run far fewer launches ahead of a stream.
const SLOTS_IN_TURN: usize = 4096;

#[derive(Default)]
struct ArmedSlots {
    /// The oldest comes first. A sender is taken when it is reported, since a kernel's threads may report many times.
    in_turn: VecDeque<(Slot, Option<Sender>)>,
    /// The slots of kernels in other libraries' CUDA graphs, which may run again at any time.
    captured: Vec<(Slot, Sender)>,
}

/// The call whose kernel may write a slot.
struct Sender {
    op: &'static str,
    describe: Describe,
}

impl Sender {
    fn error(&self, value: i64) -> Error {
        (self.describe)(value).in_op(self.op)
    }
}

impl Mailbox {
    /// Takes a slot for `sender`, and returns the GPU's addresses of that slot and of the alarm.
    fn arm(&self, device: &Cuda, sender: Sender, is_captured: bool) -> Result<(u64, u64)> {
        let (mut slots, fresh) = (self.slots.lock(), || device.slots.take(device.context()));
        let alarm = match self.alarm.get() {
            Some(alarm) => alarm,
            None => fresh().map(|alarm| self.alarm.get_or_init(|| alarm))?,
        };
        let is_full = !is_captured && slots.in_turn.len() >= SLOTS_IN_TURN;
        let oldest =
            slots.in_turn.pop_front_if(|(slot, _)| is_full && slot.words[0].load(Acquire) == 0);
        let slot = oldest.map_or_else(fresh, |(slot, _)| Ok(slot))?;
        let address = slot.address;
        if is_captured {
            slots.captured.push((slot, sender));
        } else {
            slots.in_turn.push_back((slot, Some(sender)));
        }
        Ok((address, alarm.address))
    }

    /// Clears the reports that have come, and returns the error of the earliest call among them. A later failure is
    /// usually a symptom of that one, as when a backward pass meets the same bad index.
    pub(crate) fn collect(&self) -> Result<()> {
        let is_raised =
            |it: &Slot| it.words[0].load(Relaxed) != 0 && it.words[0].swap(0, AcqRel) != 0;
        if !self.alarm.get().is_some_and(is_raised) {
            return Ok(());
        }
        let ArmedSlots { in_turn, captured } = &mut *self.slots.lock();
        let once = in_turn.iter_mut().filter_map(|(slot, sender)| {
            let value = slot.take_report()?;
            Some(sender.take()?.error(value))
        });
        let again =
            captured.iter().filter_map(|(slot, sender)| Some(sender.error(slot.take_report()?)));
        once.chain(again).reduce(|first, _| first).map_or(Ok(()), Err)
    }
}
