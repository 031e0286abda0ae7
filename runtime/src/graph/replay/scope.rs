//! The replay scope, in which a plan's events keep its work in order.
//!
//! To the rest of the program, a replay is one piece of work on the thread's current stream. Inside it, the
//! holders that the plan knows keep no access history. Other memory, such as a kernel's scratch, is tracked as usual.
//!
//! Each step inherits the failures of the steps that are ordered before it, and the outputs inherit those of all
//! steps. The *state*, which is what the run writes in place, inherits only the failures upstream of it.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use crate::device::{Alarm, CompletionStatus, Native, Queue, Stream};
use crate::error::{Error, Result};
use crate::memory::{Holder, Sequencer, Usage, Use, Work, block_of, replace_sequencer};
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
    sequencer: Rc<RefCell<PlanSequencer>>,
    /// The sequencer to restore when the scope ends.
    outer: Option<Rc<RefCell<dyn Sequencer>>>,
    is_complete: bool,
}

/// An event on one of a scope's streams, with the status of the work before it.
pub(super) struct Event {
    queue: &'static Queue,
    native: Box<Native>,
    latest: Arc<CompletionStatus>,
}

/// The part of a scope that each piece of [`Work`] consults.
struct PlanSequencer {
    /// The sorted ids of the holders whose uses the plan orders.
    holders: Vec<usize>,
    /// The queue that the plan has given the present step.
    queue: &'static Queue,
    /// The status of the last work on that queue.
    latest: Arc<CompletionStatus>,
    /// The scope's alarm, while the present step is upstream of the state.
    alarm: Option<Alarm>,
    /// Present while a device records the work and runs none of it.
    recording: Option<RecordingState>,
}

#[derive(Default)]
struct RecordingState {
    /// The memory that the recorded work uses and the plan does not know, each with the queue that uses it.
    kept: Vec<(&'static Queue, Holder)>,
    /// What a kernel has done that the recording could not repeat.
    obstacle: Option<&'static str>,
}

impl Sequencer for PlanSequencer {
    fn takes_over(&mut self, holder: &Holder, queue: &'static Queue) -> Result<bool> {
        if self.holders.binary_search(&holder.id()).is_ok() {
            return Ok(true);
        }
        let Some(RecordingState { kept, .. }) = &mut self.recording else { return Ok(false) };
        block_of(holder).block_until_unused()?;
        if kept.iter().all(|it| it.1 != *holder) {
            kept.push((queue, holder.clone()));
        }
        Ok(true)
    }

    fn queue(&self) -> Option<&'static Queue> {
        self.recording.is_none().then_some(self.queue)
    }

    fn append(&mut self, status: &Arc<CompletionStatus>) {
        if self.recording.is_none() {
            status.depend_on(&mem::replace(&mut self.latest, Arc::clone(status)));
        }
    }

    fn alarm(&self) -> Option<Alarm> {
        self.alarm.clone()
    }

    fn spare(&self, queue: &Queue, bytes: usize) -> Option<Holder> {
        let kept = self.recording.as_ref()?.kept.iter().filter(|it| it.0 == queue).map(|it| &it.1);
        kept.filter(|it| it.place() == queue.device.place && it.size() >= bytes && it.is_unique())
            .min_by_key(|holder| holder.size())
            .cloned()
    }

    fn spoil_recording(&mut self, obstacle: &'static str) {
        if let Some(recording) = &mut self.recording {
            recording.obstacle = Some(obstacle);
        }
    }
}

impl<'a> ReplayScope<'a> {
    /// Opens the scope of a run, and orders its first stream after the earlier uses of the holders.
    pub(super) fn open(streams: &'a [Stream], uses: Vec<PlannedUse>) -> Result<Self> {
        let opening = Work::new(streams[0].queue().device, LABEL);
        uses.iter().try_for_each(|it| opening.admit(&it.holder, it.kind))?;
        let latest = opening.reporter().status;
        opening.submit(|_| Ok(()))?;
        let mut scope = Self::enter(streams, uses.iter().map(|it| &it.holder), latest, None);
        scope.uses = Some(uses);
        Ok(scope)
    }

    /// Opens a scope in which a device records the work on `streams`. The plan orders the uses of `holders`.
    pub(super) fn recording<'h>(
        streams: &'a [Stream],
        holders: impl Iterator<Item = &'h Holder>,
    ) -> Self {
        Self::enter(streams, holders, Arc::default(), Some(RecordingState::default()))
    }

    fn enter<'h>(
        streams: &'a [Stream],
        holders: impl Iterator<Item = &'h Holder>,
        latest: Arc<CompletionStatus>,
        recording: Option<RecordingState>,
    ) -> Self {
        let mut holders: Vec<_> = holders.map(Holder::id).collect();
        holders.sort_unstable();
        let queue = streams[0].queue();
        let sequencer = Rc::new(RefCell::new(PlanSequencer {
            holders,
            queue,
            latest: Arc::clone(&latest),
            alarm: None,
            recording,
        }));
        let outer = replace_sequencer(Some(sequencer.clone()));
        let (latest, alarm) = (vec![latest; streams.len()], Alarm::default());
        Self { streams, latest, uses: None, alarm, sequencer, outer, is_complete: false }
    }

    /// Runs `body` as one step on stream `stream`. If the step `is_upstream`, its failure reaches the state.
    pub(super) fn on<R>(
        &mut self,
        stream: usize,
        is_upstream: bool,
        body: impl FnOnce() -> R,
    ) -> R {
        let (stream, latest) = (&self.streams[stream], &mut self.latest[stream]);
        let mut sequencer = self.sequencer.borrow_mut();
        (sequencer.queue, sequencer.latest) = (stream.queue(), Arc::clone(latest));
        sequencer.alarm = is_upstream.then(|| self.alarm.clone());
        drop(sequencer);
        let result = stream.scope(body);
        *latest = Arc::clone(&self.sequencer.borrow().latest);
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
        match self.sequencer.borrow_mut().recording.take().unwrap_or_default() {
            RecordingState { obstacle: Some(obstacle), .. } => Err(Error::unsupported(obstacle)),
            RecordingState { kept, .. } => Ok(kept.into_iter().map(|it| it.1).collect()),
        }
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
        replace_sequencer(self.outer.take());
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
