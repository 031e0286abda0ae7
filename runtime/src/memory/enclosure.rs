//! Work that a plan puts in order, in place of the records of its memory.
//!
//! To the rest of the program, a replay is one piece of work on the thread's current stream. Inside it,
//! the plan's events order the uses of the *enclosed* holders. Other memory, such as a kernel's scratch,
//! is tracked as ever. Each piece of work inherits the failures of all that is ordered before it.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use super::{Holder, Use, Work};
use crate::device::timeline::Label;
use crate::device::{Native, Queue, Stream, Verdict};
use crate::error::Result;

const LABEL: Label = Label::Kernel("graph");

/// What [`Work`] needs to know of the enclosure that it is in.
pub(super) struct Inside {
    /// The ids of the enclosed holders, sorted.
    holders: Vec<usize>,
    /// The stream that the plan has given the present step.
    pub(super) queue: &'static Queue,
    /// Of the last work there.
    pub(super) latest: Arc<Verdict>,
    /// While a device records the work, and runs none of it.
    pub(super) recording: Option<Leftovers>,
}

/// What a recording needs apart from the enclosed holders.
#[derive(Default)]
pub(crate) struct Leftovers {
    /// The other memory that it uses, each with its stream.
    pub(super) kept: Vec<(&'static Queue, Holder)>,
    is_spoiled: bool,
}

thread_local! {
    static CURRENT: RefCell<Option<Inside>> = const { RefCell::new(None) };
}

pub(super) fn inside<R>(body: impl FnOnce(&mut Inside) -> R) -> Option<R> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(body)).ok().flatten()
}

impl Inside {
    pub(super) fn encloses(&self, holder: &Holder) -> bool {
        self.holders.binary_search(&holder.id()).is_ok()
    }
}

/// Says that the present work does what cannot be repeated from a recording, if one is being made.
pub(crate) fn spoil_recording() {
    inside(|inside| inside.recording.as_mut().map(|leftovers| leftovers.is_spoiled = true));
}

/// The first stream is the one that it starts and ends on. Dropping it ends it.
pub(crate) struct Enclosure<'a> {
    streams: &'a [Stream],
    /// Of the last work on each.
    latest: Vec<Arc<Verdict>>,
    /// What is noted on the enclosed holders at its end. A recording notes nothing.
    uses: Option<Vec<(Holder, Use)>>,
    outer: Option<Inside>,
    is_complete: bool,
}

/// A position in one of its streams.
pub(crate) struct Mark {
    queue: &'static Queue,
    event: Box<Native>,
    latest: Arc<Verdict>,
}

impl<'a> Enclosure<'a> {
    /// Orders the first stream after what else uses the holders, which are locked and on devices.
    pub(crate) fn open(streams: &'a [Stream], uses: Vec<(Holder, Use)>) -> Result<Self> {
        let opening = Work::new(streams[0].queue().device, LABEL);
        uses.iter().try_for_each(|(holder, kind)| opening.admit(holder, *kind))?;
        let latest = opening.reporter().verdict;
        opening.submit(|_| Ok(()))?;
        let mut enclosure = Self::enter(streams, uses.iter().map(|it| &it.0), latest, None);
        enclosure.uses = Some(uses);
        Ok(enclosure)
    }

    /// For streams that a device is recording.
    pub(crate) fn recording<'h>(
        streams: &'a [Stream],
        holders: impl Iterator<Item = &'h Holder>,
    ) -> Self {
        Self::enter(streams, holders, Arc::default(), Some(Leftovers::default()))
    }

    fn enter<'h>(
        streams: &'a [Stream],
        holders: impl Iterator<Item = &'h Holder>,
        latest: Arc<Verdict>,
        recording: Option<Leftovers>,
    ) -> Self {
        let mut holders: Vec<_> = holders.map(Holder::id).collect();
        holders.sort_unstable();
        let inside =
            Inside { holders, queue: streams[0].queue(), latest: Arc::clone(&latest), recording };
        let outer = CURRENT.replace(Some(inside));
        Self { streams, latest: vec![latest; streams.len()], uses: None, outer, is_complete: false }
    }

    /// Has the work that `body` queues go to stream `stream`.
    pub(crate) fn on<R>(&mut self, stream: usize, body: impl FnOnce() -> R) -> R {
        let (stream, latest) = (&self.streams[stream], &mut self.latest[stream]);
        inside(|inside| (inside.queue, inside.latest) = (stream.queue(), Arc::clone(latest)));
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
        let both = Verdict::default();
        [&self.latest[stream], &mark.latest].into_iter().for_each(|source| both.depend_on(source));
        self.latest[stream] = Arc::new(both);
        Ok(())
    }

    /// The first stream waits for all the others by now.
    pub(crate) fn complete(mut self) {
        self.is_complete = true;
    }

    /// The memory that the recording needs kept. `None` if it cannot be used.
    pub(crate) fn into_kept(self) -> Option<Vec<Holder>> {
        let leftovers = inside(|inside| inside.recording.take())??;
        (!leftovers.is_spoiled).then(|| leftovers.kept.into_iter().map(|it| it.1).collect())
    }
}

impl Drop for Enclosure<'_> {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
        let Some(uses) = self.uses.take() else { return };
        if !self.is_complete {
            for stream in 1..self.streams.len() {
                // A device that refuses this is lost, and runs nothing more.
                let _ = self.mark(stream).and_then(|mark| self.wait(0, &mark));
            }
        }
        let closing = Work::new(self.streams[0].queue().device, LABEL);
        closing.reporter().verdict.depend_on(&mem::take(&mut self.latest[0]));
        closing.finish_with(uses);
    }
}
