//! The replay scope, in which a plan's events keep its work in order.
//!
//! To the rest of the program, a replay is one piece of work on the thread's current stream. Inside it, the
//! holders that the plan knows keep no access history. Other memory, such as a kernel's scratch, is tracked as usual.
//!
//! Each step inherits the failures of the steps that are ordered before it, and the outputs inherit those of all
//! steps. The *state*, which is what the run writes in place, inherits only the failures upstream of it.

use std::mem;
use std::sync::Arc;

use crate::device::{Alarm, CompletionStatus, Native, Queue, Stream};
use crate::error::Result;
use crate::memory::{Holder, Sequencer, Usage, Use, Work, block_of, with_sequencer};
use crate::profile::timeline::Label;

const LABEL: Label = Label::Kernel("graph");

/// A run's use of one holder on a device. The run has locked the holder.
pub(super) struct PlannedUse {
    pub(super) holder: Holder,
    pub(super) kind: Use,
    pub(super) is_output: bool,
    /// Whether the holder is state, or some state is computed from it.
    pub(super) is_upstream: bool,
}

/// One run, or one recording, of a plan's steps. It starts and ends on the first stream, and ends when dropped.
pub(super) struct ReplayScope<'a> {
    streams: &'a [Stream],
    /// The status of the last work on each stream.
    latest: Vec<Arc<CompletionStatus>>,
    /// The uses that go into the holders' access histories when the run ends. A recording has none.
    uses: Option<Vec<PlannedUse>>,
    /// Raised when a step that is upstream of the state fails.
    alarm: Alarm,
    /// The sequencer to restore when the scope ends. Until then, the thread's sequencer is the scope's own.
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
    /// Opens the scope of a run, and orders its first stream after the earlier uses of the holders.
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

    /// Opens a scope in which `sequencer` orders the work on `streams`.
    pub(super) fn enter(streams: &'a [Stream], sequencer: Sequencer) -> Self {
        let latest = vec![Arc::clone(&sequencer.latest); streams.len()];
        let outer = Sequencer::install(Some(sequencer));
        Self { streams, latest, uses: None, alarm: Alarm::default(), outer, is_complete: false }
    }

    /// Runs `body` as one step on stream `stream`. If the step `is_upstream`, its failure reaches the state.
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

    /// Ends a run whose first stream already waits for all the others.
    pub(super) fn complete(mut self) {
        self.is_complete = true;
    }

    /// Ends a recording, and returns the memory that must live as long as it does. It is an error if a kernel has
    /// spoiled the recording.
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
                // An output that is only a part of its holder must not make the rest unreadable for good.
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
                // If this wait fails, the device is lost and runs nothing more.
                let _ = self.event(stream).and_then(|end| self.wait(0, &end));
            }
        }
        self.close(uses);
    }
}
