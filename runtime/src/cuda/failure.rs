//! How a running kernel says that its input is bad, with no wait and no harm to the GPU.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use smallvec::smallvec;

use super::Cuda;
use super::arguments::{Argument, CType, Parameter};
use super::driver::Context;
use super::recording::note_check;
use crate::device::Reporter;
use crate::error::{Error, Result};
use crate::kernel::Launch;

/// An [`Argument`] whose `report(value)` in C fails the call's results. See [`Launch::failure`].
#[derive(Debug)]
pub struct Failure {
    /// Of its slot. While it is recorded, the number of its check.
    address: u64,
}

impl Argument for Failure {
    fn parameter(&self) -> Result<Parameter> {
        Ok(Parameter { ty: CType::Failure, words: smallvec![self.address as i64] })
    }
}

/// Host memory that the GPU can write: whether it failed, and the value.
struct Slot {
    words: &'static [AtomicI64; 2],
    address: u64,
}

/// The slots that no queued kernel has.
#[derive(Default)]
pub(super) struct Slots(Mutex<Vec<Slot>>);

impl Slots {
    fn take(&self, context: &Context) -> Result<Slot> {
        let mut free = self.0.lock();
        if free.is_empty() {
            let (words, start) = context.mapped_words(512)?;
            let addresses = (start..).step_by(size_of::<[AtomicI64; 2]>());
            free.extend(
                words
                    .as_chunks()
                    .0
                    .iter()
                    .zip(addresses)
                    .map(|(words, address)| Slot { words, address }),
            );
        }
        Ok(free.pop().expect("there are some now"))
    }
}

/// What a reported value means.
#[derive(Clone)]
pub(super) struct Check {
    op: &'static str,
    /// Whether its kernel is upstream of the state of the graph that it is in.
    raises_alarm: bool,
    describe: Arc<dyn Fn(i64) -> Error + Send + Sync>,
}

impl Check {
    /// The address of a slot that is looked at once the work of `reporter` is done.
    pub(super) fn arm(&self, device: &Cuda, context: &Context, reporter: &Reporter) -> Result<u64> {
        let (slots, describe) = (Arc::clone(&device.slots), Arc::clone(&self.describe));
        let slot = slots.take(context)?;
        let address = slot.address;
        let alarm = reporter.alarm.clone().filter(|_| self.raises_alarm);
        Reporter { op: self.op, alarm, ..reporter.clone() }.check_when_done(move || {
            let [failed, value] = slot.words.each_ref().map(|word| word.load(Acquire));
            slot.words[0].store(0, Release);
            slots.0.lock().push(slot);
            if failed == 0 { Ok(()) } else { Err(describe(value)) }
        });
        Ok(address)
    }
}

impl Launch<'_, Cuda> {
    /// For a kernel that checks its input. If a thread reports a value, whoever reads a result of
    /// this call gets the error that `describe` makes of it. Of several values, any one counts.
    pub fn failure(
        &self,
        describe: impl Fn(i64) -> Error + Send + Sync + 'static,
    ) -> Result<Failure> {
        let reporter = self.work().reporter();
        let check = Check {
            op: reporter.op,
            raises_alarm: reporter.alarm.is_some(),
            describe: Arc::new(describe),
        };
        let address = match note_check(&check) {
            Some(number) => number as u64,
            None => check.arm(self.device(), self.stream().raw.context, &reporter)?,
        };
        Ok(Failure { address })
    }
}
