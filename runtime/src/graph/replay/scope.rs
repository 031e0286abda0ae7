//! The replay scope: while it is open, the plan's own events order its work, in place of the runtime's usual tracking.
//!
//! To the rest of the program, a replay is one piece of work on the thread's current stream. During it, the plan's
//! arenas, inputs, outputs and weights keep no access history. Other memory, such as scratch, is tracked as usual.
//!
//! Each step inherits the failures of the steps that are ordered before it, and the outputs inherit those of all steps.
//! A tensor that the run writes in place fails only if work that feeds such tensors has failed.

use std::mem;
use std::sync::Arc;

use crate::device::{Alarm, CompletionStatus, Native, Queue, Stream};
use crate::error::Result;
use crate::memory::{Holder, Sequencer, Usage, Use, Work, block_of, with_sequencer};
use crate::profile::timeline::Label;

const LABEL: Label = Label::Kernel("graph");

/// A run's use of one locked holder on a device, which is added to the holder's access history when the run ends.
pub(super) struct PlannedUse {
    pub(super) holder: Holder,
    pub(super) kind: Use,
    pub(super) is_output: bool,
    /// Whether the run writes this holder in place, or uses it to compute a tensor that the run writes in place. Such
    /// tensors inherit an earlier failure of this holder's contents only if this is true.
    pub(super) is_upstream: bool,
}

/// Tracks the streams of one run, or one recording, of a plan until dropped. Work starts and ends on the first stream.
pub(super) struct ReplayScope<'a> {
    streams: &'a [Stream],
    /// For each stream, the completion status of its last work, whose failures the stream's next step inherits.
    latest: Vec<Arc<CompletionStatus>>,
    /// The reads and writes to add to the holders' access histories when the run ends. It is `None` while recording.
    uses: Option<Vec<PlannedUse>>,
    /// A flag that a failed step raises if it feeds a tensor that the run writes in place. All such tensors then fail.
    alarm: Alarm,
    /// The state of any replay that this thread was already in when the scope opened. `drop` puts it back.
    outer: Option<Sequencer>,
    is_complete: bool,
}

/// An event on one of a scope's streams, with the status of the work before it.
pub(super) struct Event {
    queue: &'static Queue,
    native: Box<Native>,
    latest: Arc<CompletionStatus>,
}

impl<'a> ReplayScope<'a> {
    /// Begins a run of a plan, and makes the first of `streams` wait for earlier work that conflicts with `uses`.
    pub(super) fn open(streams: &'a [Stream], uses: Vec<PlannedUse>) -> Result<Self> {
        let opening = Work::new(streams[0].queue().device, LABEL);
        uses.iter().try_for_each(|it| opening.admit(&it.holder, it.kind))?;
        let latest = opening.reporter().status;
        opening.submit(|_| Ok(()))?;
        let holders = uses.iter().map(|it| it.holder.id()).collect();
        let mut scope =
            Self::enter(streams, Sequencer::running(streams[0].queue(), holders, latest));
        scope.uses = Some(uses);
        Ok(scope)
    }

    /// Opens a scope on `streams`, and installs `sequencer`, which lets this thread's work skip the access histories.
    pub(super) fn enter(streams: &'a [Stream], sequencer: Sequencer) -> Self {
        let latest = vec![Arc::clone(&sequencer.latest); streams.len()];
        let outer = Sequencer::install(Some(sequencer));
        Self { streams, latest, uses: None, alarm: Alarm::default(), outer, is_complete: false }
    }

    /// Runs `body` as one step on stream `stream`. `is_upstream` says that the step feeds a tensor that the run writes
    /// in place, so that a failure of the step must make that tensor fail too.
    pub(super) fn on<R>(
        &mut self,
        stream: usize,
        is_upstream: bool,
        body: impl FnOnce() -> R,
    ) -> R {
        let (stream, latest) = (&self.streams[stream], &mut self.latest[stream]);
        with_sequencer(|sequencer| {
            (sequencer.queue, sequencer.latest) = (stream.queue(), Arc::clone(latest));
            sequencer.alarm = is_upstream.then(|| self.alarm.clone());
        });
        let result = stream.scope(body);
        with_sequencer(|sequencer| *latest = Arc::clone(&sequencer.latest));
        result
    }

    pub(super) fn event(&self, stream: usize) -> Result<Event> {
        let queue = self.streams[stream].queue();
        Ok(Event { queue, native: queue.event_now()?, latest: Arc::clone(&self.latest[stream]) })
    }

    pub(super) fn wait(&mut self, stream: usize, event: &Event) -> Result<()> {
        self.streams[stream].queue().await_event(event.queue, &*event.native)?;
        self.latest[stream] = CompletionStatus::joined([&self.latest[stream], &event.latest]);
        Ok(())
    }

    /// Ends a run that queued all its steps. The last step made stream 0 wait for the others, so `drop` skips that.
    pub(super) fn complete(mut self) {
        self.is_complete = true;
    }

    /// Ends a recording, and returns the scratch memory that must live as long as it does. It is an error if a kernel
    /// has done something that a device cannot record.
    pub(super) fn into_kept(self) -> Result<Vec<Holder>> {
        with_sequencer(Sequencer::end_recording).expect("the scope has installed one")
    }

    /// Adds the run to the access histories of its holders, as one piece of work.
    fn close(&mut self, uses: Vec<PlannedUse>) {
        let closing = Work::new(self.streams[0].queue().device, LABEL);
        let run = closing.reporter().status;
        run.depend_on(&mem::take(&mut self.latest[0]));
        let state = uses.iter().any(|it| it.kind == Use::Update && !it.is_output).then(|| {
            let upstream = uses.iter().filter(|it| it.is_upstream);
            let mut sources: Vec<_> =
                upstream.filter_map(|it| block_of(&it.holder).status()).collect();
            sources.push(CompletionStatus::if_raised(self.alarm.clone(), &run));
            CompletionStatus::joined(&sources)
        });
        let usage = |PlannedUse { holder, kind, is_output, .. }| {
            let in_place = match (kind, is_output) {
                (Use::Update, false) => state.clone(),
                // An output that covers only a part of its holder is treated as an in-place write. A failed run is then
                // reported once, and does not leave the holder's other elements unreadable for good.
                (Use::Update, true) => Some(Arc::clone(&run)),
                (Use::Read | Use::Replace, _) => None,
            };
            Usage { holder, kind, in_place }
        };
        closing.finish_with(uses.into_iter().map(usage), state.is_some());
    }
}

impl Drop for ReplayScope<'_> {
    fn drop(&mut self) {
        Sequencer::install(self.outer.take());
        let Some(uses) = self.uses.take() else { return };
        if !self.is_complete {
            for stream in 1..self.streams.len() {
                // After an early exit, stream 0 must still wait for the others. An error means that the device is lost.
                let _ = self.event(stream).and_then(|end| self.wait(0, &end));
            }
        }
        self.close(uses);
    }
}
