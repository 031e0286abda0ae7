//! Queues one kernel or copy on a stream, after the earlier uses of its memory that it conflicts with.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use smallvec::SmallVec;

use super::sequencer::with_sequencer;
use super::{Holder, Tracked, Use};
use crate::device::{CompletionStatus, Context, Native, Queue, Reporter};
use crate::error::Result;
use crate::profile::timeline::{self, Label};

/// A kernel or a copy that is being queued. Dropping it adds its reads and writes to the access histories of their
/// blocks, so that later work waits for them even if queueing failed or panicked halfway.
pub struct Work {
    queue: &'static Queue,
    label: Label,
    status: Arc<CompletionStatus>,
    uses: RefCell<SmallVec<[Usage; 4]>>,
    is_queued: Cell<bool>,
    /// Whether an event is recorded right after this work, so that waiting for it does not mean waiting for later work.
    is_marked: bool,
}

/// A read or a write of one holder by one queued kernel or copy.
pub(crate) struct Usage {
    pub(crate) holder: Holder,
    pub(crate) kind: Use,
    /// For an in-place write to state such as a weight, the status of the value written. Its failure is then reported
    /// once, to the writing thread. With `None`, a write's failure goes to every reader.
    pub(crate) in_place: Option<Arc<CompletionStatus>>,
}

impl Work {
    /// Prepares a piece of work for the thread's current stream of `device`. Nothing is queued yet.
    pub(crate) fn new(device: &Context, label: Label) -> Self {
        let (queue, status) = (device.current_queue(), CompletionStatus::on_results());
        let (uses, is_queued, is_marked) = Default::default();
        Self { queue, label, status, uses, is_queued, is_marked }
    }

    /// Declares a use of `holder`, and orders the work after the uses that conflict with it. The caller keeps the
    /// holder locked until the work is dropped.
    pub(crate) fn uses(&self, holder: &Holder, kind: Use) -> Result<()> {
        if with_sequencer(|it| it.takes_over(holder, self.queue)).unwrap_or(Ok(false))? {
            return Ok(());
        }
        self.admit(holder, kind)?;
        let is_in_place = kind != Use::Read && holder.is_written_in_place();
        let in_place = is_in_place.then(|| Arc::clone(&self.status));
        self.uses.borrow_mut().push(Usage { holder: holder.clone(), kind, in_place });
        Ok(())
    }

    /// Makes the work wait for earlier uses of `holder` that conflict with this one, but unlike `uses` does not add it
    /// to the access history. A replay starts with this, and adds all its uses when it ends, with `finish_with`.
    pub(crate) fn admit(&self, holder: &Holder, kind: Use) -> Result<()> {
        block_of(holder).admit(kind, self.queue, &self.status)
    }

    /// Ends a replay: adds all its `uses` to their blocks' access histories, as this one piece of work. The replay has
    /// already waited for conflicting uses. If `is_marked`, an event is recorded, so that a poll can see it finish.
    pub(crate) fn finish_with(mut self, uses: impl Iterator<Item = Usage>, is_marked: bool) {
        (*self.uses.get_mut(), self.is_marked) = (uses.collect(), is_marked);
        self.is_queued.set(true);
    }

    /// While the device is recording work, as into a CUDA graph, returns a scratch block of at least `bytes` to reuse:
    /// one that an earlier recorded kernel on this stream no longer needs.
    pub(crate) fn spare(&self, bytes: usize) -> Option<Holder> {
        with_sequencer(|sequencer| sequencer.spare(self.queue, bytes))?
    }

    /// Whether the work is on another library's stream and uses only that library's memory, so that nothing of the
    /// runtime's will wait for it.
    pub(crate) fn is_external(&self) -> bool {
        self.queue.is_borrowed
            && self.uses.borrow().iter().all(|it| it.holder.is_borrowed())
            && with_sequencer(|_| ()).is_none()
    }

    pub(crate) fn device(&self) -> &'static Context {
        self.queue.device
    }

    /// The back end's own object for the stream that the work is queued on.
    pub(crate) fn stream(&self) -> &'static Native {
        &*self.queue.native
    }

    pub(crate) fn reporter(&self) -> Reporter {
        let (Label::Kernel(op) | Label::Copy(op, _)) = self.label;
        let alarm = with_sequencer(|sequencer| sequencer.alarm.clone()).flatten();
        Reporter { op, status: Arc::clone(&self.status), alarm }
    }

    /// Queues the work, by calling `enqueue` to hand it to the device.
    pub(crate) fn submit(self, enqueue: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let mut enqueue = Some(enqueue);
        self.submit_erased(&mut |work| enqueue.take().map_or(Ok(()), |enqueue| enqueue(work)))
    }

    /// The body of [`Work::submit`], which is not generic so that it is compiled once. It calls `enqueue` at most once.
    fn submit_erased(self, enqueue: &mut dyn FnMut(&Self) -> Result<()>) -> Result<()> {
        self.queue.device.check_process()?;
        self.queue.lost.get().cloned().map_or(Ok(()), Err)?;
        match with_sequencer(|sequencer| sequencer.queue()) {
            // A device is only recording the work, as into a CUDA graph, so the profiler has nothing to time.
            Some(None) => enqueue(&self)?,
            // In a replay, part of a copy between two devices may run on another stream than the plan assigned to it.
            // It waits for the assigned stream, and that stream then waits for it, so the plan's order still holds.
            Some(Some(planned)) if planned != self.queue => {
                self.queue.await_event(planned, &*planned.event_now()?)?;
                timeline::timed(self.queue, self.label, || enqueue(&self))?;
                planned.await_event(self.queue, &*self.queue.event_now()?)?;
            }
            _ => timeline::timed(self.queue, self.label, || enqueue(&self))?,
        }
        self.is_queued.set(true);
        Ok(())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let is_recorded = with_sequencer(|sequencer| {
            sequencer.append(&self.status);
            sequencer.queue().is_none()
        });
        if is_recorded == Some(true) {
            return;
        }
        let is_external = self.is_external() && !self.status.has_checks();
        let (place, is_queued, uses) =
            (self.queue.device.place, self.is_queued.get(), self.uses.get_mut());
        let target = |Usage { holder, in_place, .. }: &Usage| {
            let value = in_place.as_ref().filter(|_| is_queued)?;
            Some(CompletionStatus::on_target(place, value, block_of(holder).status()))
        };
        let targets: SmallVec<[_; 4]> = uses.iter().map(target).collect();
        // A failed in-place write joins its thread's unreported errors only once the target's status is settled.
        // The queue settles the status that it is given, so the targets' statuses are joined into that one.
        let all = targets.iter().flatten().chain([&self.status]);
        let point = self.queue.enter(CompletionStatus::joined(all), is_external);
        for (Usage { holder, kind, .. }, target) in uses.iter().zip(&targets) {
            let status = is_queued.then(|| target.as_ref().unwrap_or(&self.status));
            block_of(holder).record(*kind, point, status);
            // Another stream or the host usually waits for a copy between places. Recording an event right after the
            // copy keeps that wait from including this stream's later work.
            self.is_marked |= holder.place() != place;
        }
        if self.is_marked {
            point.mark();
        }
    }
}

pub(crate) fn block_of(holder: &Holder) -> &Tracked {
    holder.tracked().expect("streams use only pinned memory and that of devices")
}
