//! Lets a caller that has planned the order of some work keep that order itself.
//!
//! Normally each [`Work`](super::Work) is ordered by the access history of every block that it uses. While a
//! [`Sequencer`] is installed on a thread, that thread's work asks the sequencer first.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use super::{Holder, block_of};
use crate::device::{Alarm, CompletionStatus, Queue};
use crate::error::{Error, Result};

/// Keeps the steps of a plan in order, in place of the access histories of their memory.
pub(crate) struct Sequencer {
    /// The sorted ids of the holders whose uses the plan orders.
    holders: Vec<usize>,
    /// The queue that the plan has given the present step.
    pub(crate) queue: &'static Queue,
    /// The status of the last work on that queue.
    pub(crate) latest: Arc<CompletionStatus>,
    /// The alarm that the work of the present step must raise if it fails.
    pub(crate) alarm: Option<Alarm>,
    /// Present while a device records the work and runs none of it.
    recording: Option<Recording>,
}

#[derive(Default)]
struct Recording {
    /// The memory that the recorded work uses and the plan does not know, each with the queue that uses it.
    kept: Vec<(&'static Queue, Holder)>,
    /// What a kernel has done that the recording could not repeat.
    obstacle: Option<&'static str>,
}

thread_local! {
    static CURRENT: RefCell<Option<Sequencer>> = const { RefCell::new(None) };
}

impl Sequencer {
    /// Makes a sequencer for the holders with these `ids`, whose work comes after `latest` on `queue`.
    pub(crate) fn running(
        queue: &'static Queue,
        mut ids: Vec<usize>,
        latest: Arc<CompletionStatus>,
    ) -> Self {
        ids.sort_unstable();
        Self { holders: ids, queue, latest, alarm: None, recording: None }
    }

    /// Makes a sequencer for the holders with these `ids`, whose work a device only records.
    pub(crate) fn recording(queue: &'static Queue, ids: Vec<usize>) -> Self {
        Self { recording: Some(Recording::default()), ..Self::running(queue, ids, Arc::default()) }
    }

    /// Installs `sequencer` on this thread, and returns the one that it replaces.
    pub(crate) fn install(sequencer: Option<Self>) -> Option<Self> {
        CURRENT.replace(sequencer)
    }

    /// Returns the memory that must live as long as the recording does, or an error if a kernel has spoiled that.
    pub(crate) fn end_recording(&mut self) -> Result<Vec<Holder>> {
        match self.recording.take().unwrap_or_default() {
            Recording { obstacle: Some(obstacle), .. } => Err(Error::unsupported(obstacle)),
            Recording { kept, .. } => Ok(kept.into_iter().map(|it| it.1).collect()),
        }
    }

    /// Offers a use of `holder` by work on `queue`. Returns whether the sequencer takes care of ordering it.
    pub(super) fn takes_over(&mut self, holder: &Holder, queue: &'static Queue) -> Result<bool> {
        if self.holders.binary_search(&holder.id()).is_ok() {
            return Ok(true);
        }
        let Some(Recording { kept, .. }) = &mut self.recording else { return Ok(false) };
        block_of(holder).block_until_unused()?;
        if kept.iter().all(|it| it.1 != *holder) {
            kept.push((queue, holder.clone()));
        }
        Ok(true)
    }

    /// Returns the queue that new work must stay in order with, or `None` if a device only records the work.
    pub(super) fn queue(&self) -> Option<&'static Queue> {
        self.recording.is_none().then_some(self.queue)
    }

    /// Adds work to the sequence, so that its `status` inherits the failures of the work before it.
    pub(super) fn append(&mut self, status: &Arc<CompletionStatus>) {
        if self.recording.is_none() {
            status.depend_on(&mem::replace(&mut self.latest, Arc::clone(status)));
        }
    }

    /// Returns scratch memory of at least `bytes` that earlier work on `queue` has finished with.
    pub(super) fn spare(&self, queue: &Queue, bytes: usize) -> Option<Holder> {
        let kept = self.recording.as_ref()?.kept.iter().filter(|it| it.0 == queue).map(|it| &it.1);
        kept.filter(|it| it.place() == queue.device.place && it.size() >= bytes && it.is_unique())
            .min_by_key(|holder| holder.size())
            .cloned()
    }
}

/// Calls `body` on this thread's sequencer, if it has one.
pub(crate) fn with_sequencer<R>(body: impl FnOnce(&mut Sequencer) -> R) -> Option<R> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(body)).ok()?
}

/// Makes the recording that a device is taking of this thread's work, if any, fail because of `obstacle`.
pub(crate) fn spoil_recording(obstacle: &'static str) {
    with_sequencer(|it| it.recording.as_mut().map(|recording| recording.obstacle = Some(obstacle)));
}
