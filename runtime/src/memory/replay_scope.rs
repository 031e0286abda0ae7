//! Work that a plan puts in order, in place of the records of its memory.
//!
//! To the rest of the program, a replay is one piece of work on the thread's current stream. Inside it,
//! the plan's events order the uses of the *enclosed* holders. Other memory, such as a kernel's scratch,
//! is tracked as ever. Each piece of work inherits the failures of all that is ordered before it, and the outputs
//! those of all the work. The *state*, which is what the run writes in place, inherits only those upstream of it.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use super::work::{Usage, block_of};
use super::{Holder, Use, Work};
use crate::device::timeline::Label;
use crate::device::{Alarm, CompletionStatus, Native, Queue, Stream};
use crate::error::{Error, Result};

const LABEL: Label = Label::Kernel("graph");

/// What [`Work`] needs to know of the replay scope that it is in.
pub(super) struct ScopeState {
    /// The ids of the enclosed holders, sorted.
    holders: Vec<usize>,
    /// The stream that the plan has given the present step.
    pub(super) queue: &'static Queue,
    /// Of the last work there.
    pub(super) latest: Arc<CompletionStatus>,
    /// It is there while the present step is upstream of the state.
    pub(super) alarm: Option<Alarm>,
    /// While a device records the work, and runs none of it.
    pub(super) recording: Option<RecordingState>,
}

/// What a recording needs apart from the enclosed holders.
#[derive(Default)]
pub(crate) struct RecordingState {
    /// The other memory that it uses, each with its stream.
    pub(super) kept: Vec<(&'static Queue, Holder)>,
    /// What a kernel has done that the recording could not repeat.
    obstacle: Option<&'static str>,
}

/// A holder on a device that a run uses, and has locked.
pub(crate) struct PlannedUse {
    pub(crate) holder: Holder,
    pub(crate) kind: Use,
    pub(crate) is_output: bool,
    /// Whether it is state, or the state is computed from it.
    pub(crate) is_upstream: bool,
}

thread_local! {
    static CURRENT: RefCell<Option<ScopeState>> = const { RefCell::new(None) };
}

pub(super) fn inside<R>(body: impl FnOnce(&mut ScopeState) -> R) -> Option<R> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(body)).ok().flatten()
}

impl ScopeState {
    pub(super) fn encloses(&self, holder: &Holder) -> bool {
        self.holders.binary_search(&holder.id()).is_ok()
    }
}

/// Says that the present work does what cannot be repeated from a recording, if one is being made.
pub(crate) fn spoil_recording(obstacle: &'static str) {
    inside(|inside| inside.recording.as_mut().map(|it| it.obstacle = Some(obstacle)));
}

/// The first stream is the one that it starts and ends on. Dropping it ends it.
pub(crate) struct ReplayScope<'a> {
    streams: &'a [Stream],
    /// Of the last work on each.
    latest: Vec<Arc<CompletionStatus>>,
    /// What is noted on the enclosed holders at its end. A recording notes nothing.
    uses: Option<Vec<PlannedUse>>,
    /// The steps upstream of the state raise it when they fail.
    alarm: Alarm,
    outer: Option<ScopeState>,
    is_complete: bool,
}

/// A position in one of its streams.
pub(crate) struct Mark {
    queue: &'static Queue,
    event: Box<Native>,
    latest: Arc<CompletionStatus>,
}

impl<'a> ReplayScope<'a> {
    /// Orders the first stream after what else uses the holders.
    pub(crate) fn open(streams: &'a [Stream], uses: Vec<PlannedUse>) -> Result<Self> {
        let opening = Work::new(streams[0].queue().device, LABEL);
        uses.iter().try_for_each(|it| opening.admit(&it.holder, it.kind))?;
        let latest = opening.reporter().status;
        opening.submit(|_| Ok(()))?;
        let mut scope = Self::enter(streams, uses.iter().map(|it| &it.holder), latest, None);
        scope.uses = Some(uses);
        Ok(scope)
    }

    /// For streams that a device is recording.
    pub(crate) fn recording<'h>(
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
        let inside =
            ScopeState { holders, queue, latest: Arc::clone(&latest), alarm: None, recording };
        let outer = CURRENT.replace(Some(inside));
        let (latest, alarm) = (vec![latest; streams.len()], Alarm::default());
        Self { streams, latest, uses: None, alarm, outer, is_complete: false }
    }

    /// Has the work that `body` queues go to stream `stream`. If it `is_upstream`, its failure reaches the state.
    pub(crate) fn on<R>(
        &mut self,
        stream: usize,
        is_upstream: bool,
        body: impl FnOnce() -> R,
    ) -> R {
        let (stream, latest) = (&self.streams[stream], &mut self.latest[stream]);
        inside(|inside| {
            (inside.queue, inside.latest) = (stream.queue(), Arc::clone(latest));
            inside.alarm = is_upstream.then(|| self.alarm.clone());
        });
        let result = stream.scope(body);
        inside(|inside| *latest = Arc::clone(&inside.latest));
        result
    }

    pub(crate) fn mark(&self, stream: usize) -> Result<Mark> {
        let queue = self.streams[stream].queue();
        Ok(Mark { queue, event: queue.event_now()?, latest: Arc::clone(&self.latest[stream]) })
    }

    pub(crate) fn wait(&mut self, stream: usize, mark: &Mark) -> Result<()> {
        self.streams[stream].queue().await_event(mark.queue, &*mark.event)?;
        self.latest[stream] = CompletionStatus::joined([&self.latest[stream], &mark.latest]);
        Ok(())
    }

    /// The first stream waits for all the others by now.
    pub(crate) fn complete(mut self) {
        self.is_complete = true;
    }

    /// The memory that the recording needs kept. It is an error if the recording cannot be used.
    pub(crate) fn into_kept(self) -> Result<Vec<Holder>> {
        match inside(|inside| inside.recording.take()).flatten().unwrap_or_default() {
            RecordingState { obstacle: Some(obstacle), .. } => Err(Error::unsupported(obstacle)),
            RecordingState { kept, .. } => Ok(kept.into_iter().map(|it| it.1).collect()),
        }
    }

    /// Notes the run on the enclosed holders, as one piece of work.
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
        CURRENT.set(self.outer.take());
        let Some(uses) = self.uses.take() else { return };
        if !self.is_complete {
            for stream in 1..self.streams.len() {
                // A device that refuses this is lost, and runs nothing more.
                let _ = self.mark(stream).and_then(|mark| self.wait(0, &mark));
            }
        }
        self.close(uses);
    }
}
