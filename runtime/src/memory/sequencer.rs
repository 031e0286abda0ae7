//! Lets the replay of a plan order its queued work by the plan's own events, and not by access histories.
//!
//! Normally each [`Work`](super::Work) is ordered by the access history of every block that it uses. While a
//! [`Sequencer`] is installed on a thread, that thread's work asks the sequencer first.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use super::{Holder, block_of};
use crate::device::{Alarm, CompletionStatus, Queue};
use crate::error::{Error, Result};

/// One thread's state while it replays or records a plan, whose events order its work in place of access histories.
pub(crate) struct Sequencer {
    /// The sorted ids of the holders whose uses the plan's events order, so that work on them skips access histories.
    holders: Vec<usize>,
    /// The stream that the plan has assigned to the current step, which is the kernel or copy now being queued.
    pub(crate) queue: &'static Queue,
    /// The completion status of the last work on `queue`, whose failures the next work inherits.
    pub(crate) latest: Arc<CompletionStatus>,
    /// The flag for the current step to raise if it fails. It is `None` if no in-place write depends on the step.
    pub(crate) alarm: Option<Alarm>,
    /// Present while a device records the plan's work, as into a CUDA graph, and runs none of it.
    recording: Option<Recording>,
}

#[derive(Default)]
struct Recording {
    /// Memory outside the plan that recorded kernels use, such as their scratch, each with the queue that uses it.
    kept: Vec<(&'static Queue, Holder)>,
    /// The error that ends the recording, if a kernel has done something that the recorded work could not repeat.
    obstacle: Option<&'static str>,
}

thread_local! {
    static CURRENT: RefCell<Option<Sequencer>> = const { RefCell::new(None) };
}

impl Sequencer {
    /// Makes a sequencer for running a plan. `ids` are the holders whose uses the plan's events order. The plan's work
    /// starts on `queue`, and inherits the failures of `latest`.
    pub(crate) fn running(
        queue: &'static Queue,
        mut ids: Vec<usize>,
        latest: Arc<CompletionStatus>,
    ) -> Self {
        ids.sort_unstable();
        Self { holders: ids, queue, latest, alarm: None, recording: None }
    }

    /// Makes a sequencer for recording a plan without running it. `ids` are the holders whose uses its events order.
    pub(crate) fn recording(queue: &'static Queue, ids: Vec<usize>) -> Self {
        Self { recording: Some(Recording::default()), ..Self::running(queue, ids, Arc::default()) }
    }

    /// Installs `sequencer` on this thread, and returns the one that it replaces.
    pub(crate) fn install(sequencer: Option<Self>) -> Option<Self> {
        CURRENT.replace(sequencer)
    }

    /// Returns the memory outside the plan that the recorded kernels use, which must live as long as the recording. It
    /// is an error if a kernel did something that a run of the recording could not repeat.
    pub(crate) fn end_recording(&mut self) -> Result<Vec<Holder>> {
        match self.recording.take().unwrap_or_default() {
            Recording { obstacle: Some(obstacle), .. } => Err(Error::unsupported(obstacle)),
            Recording { kept, .. } => Ok(kept.into_iter().map(|it| it.1).collect()),
        }
    }

    /// Returns whether this use of `holder` on `queue` can skip the access history, because the plan's events order it.
    /// While recording, that holds even for a holder outside the plan, such as a kernel's scratch: this call waits
    /// until no stream uses it, and keeps it alive for as long as the recording.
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

    /// Returns the stream that the plan runs the current kernel or copy on, or `None` while recording, when none runs.
    pub(super) fn queue(&self) -> Option<&'static Queue> {
        self.recording.is_none().then_some(self.queue)
    }

    /// Makes `status`, of the work just queued, inherit the failures of the plan's earlier work on this stream. A
    /// replay skips access histories, so this chain is what carries a failure on to the plan's outputs.
    pub(super) fn append(&mut self, status: &Arc<CompletionStatus>) {
        if self.recording.is_none() {
            status.depend_on(&mem::replace(&mut self.latest, Arc::clone(status)));
        }
    }

    /// During a recording, finds scratch memory of at least `bytes` that earlier work on `queue` has finished with.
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

/// Makes this thread's recording (as into a CUDA graph), if any, fail with the message `obstacle`. Code calls this when
/// it does something on the host that the recorded work would not repeat. The plan then runs unrecorded.
pub(crate) fn spoil_recording(obstacle: &'static str) {
    with_sequencer(|it| it.recording.as_mut().map(|recording| recording.obstacle = Some(obstacle)));
}
