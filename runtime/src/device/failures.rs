//! Who is told that queued work has failed, and how often.
//!
//! A result that is computed from a failure is false for good, so every reader gets the error. A tensor that
//! is written in place is state, such as weights or a cache, and must outlive one bad step. So the thread that
//! queued the write is told once, and other threads that share the tensor are not.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::place::Place;

/// A program that never looks could otherwise pile them up without end. The earliest are kept.
const MOST_FAILURES: usize = 512;

struct Failure {
    /// It orders failures by when they became known.
    number: u64,
    error: Error,
    is_reported: AtomicBool,
}

impl Failure {
    /// Whether this was the first report.
    fn mark_reported(&self) -> bool {
        !self.is_reported.swap(true, Relaxed)
    }
}

#[derive(Clone)]
enum Audience {
    /// The value is computed from the failed kernel's result.
    EveryReader,
    /// The value is computed from state that the failure has reached, by the thread that is owed the report.
    FirstReader,
    /// The value is such state, or another thread has computed it from that.
    Owner(Thread),
}

/// The failures that a value comes from.
#[derive(Default)]
pub(super) struct Failures(Vec<(Arc<Failure>, Audience)>);

impl Failures {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All of those that someone may still be told of.
    pub(super) fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let is_current = |(failure, audience): &&(Arc<Failure>, Audience)| {
            matches!(audience, Audience::EveryReader) || !failure.is_reported.load(Relaxed)
        };
        let mut all: Vec<_> = sets.flat_map(|set| &set.0).filter(is_current).cloned().collect();
        let key = |(failure, audience): &(Arc<Failure>, Audience)| match audience {
            Audience::EveryReader => (0, failure.number, 0),
            Audience::FirstReader => (1, failure.number, 0),
            Audience::Owner(thread) => (2, failure.number, thread.0.as_ptr().addr()),
        };
        all.sort_unstable_by_key(key);
        all.dedup_by_key(|it| key(it));
        all.truncate(MOST_FAILURES);
        Self(all)
    }

    /// Gives the failures of a result that `thread` computes from such inputs, with the kernel's own `error`.
    pub(super) fn passed_to_result(mut self, thread: &Thread, error: Option<&Error>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);

        for (_, audience) in &mut self.0 {
            if matches!(audience, Audience::Owner(owner) if owner.is(thread)) {
                *audience = Audience::FirstReader;
            }
        }
        // A failure on a false input is only a symptom of the input's.
        let has_false_input = matches!(self.0.first(), Some((_, Audience::EveryReader)));
        if let Some(error) = error.filter(|_| !has_false_input).cloned() {
            let failure =
                Failure { number: COUNT.fetch_add(1, Relaxed), error, is_reported: false.into() };
            self.0.insert(0, (Arc::new(failure), Audience::EveryReader));
        }
        self
    }

    /// Gives the failures of a tensor on `place` into which `thread` writes such a value.
    pub(super) fn passed_to_target(mut self, thread: &Thread, place: Place) -> Self {
        for (failure, audience) in &mut self.0 {
            if !matches!(audience, Audience::Owner(_)) {
                *audience = Audience::Owner(thread.clone());
                thread.owe(place, failure);
            }
        }
        self
    }

    /// Tells this thread, which reads the value. One error stands for all the failures that the value comes from.
    pub(super) fn report(&self) -> Result<()> {
        let mut first = None;
        for (failure, audience) in &self.0 {
            let is_due = match audience {
                Audience::EveryReader | Audience::FirstReader => true,
                Audience::Owner(owner) => owner.is(&Thread::current()) || owner.has_ended(),
            };
            let is_lasting = matches!(audience, Audience::EveryReader);
            if is_due && (failure.mark_reported() || is_lasting) {
                first.get_or_insert((failure, is_lasting));
            }
        }
        let Some((failure, is_lasting)) = first else { return Ok(()) };
        if !is_lasting {
            // One bad position fails the write to each cache of a model, which is no reason for many errors.
            take_owed(|_| true);
        }
        Err(failure.error.clone())
    }
}

/// The failures that have reached the targets of one thread's writes, each with the device of that write.
type Owed = Mutex<Vec<(Place, Arc<Failure>)>>;

thread_local! {
    static OWED: Arc<Owed> = Arc::default();
}

/// A thread that queues work. The default is one that has ended.
#[derive(Clone, Default)]
pub(super) struct Thread(Weak<Owed>);

impl Thread {
    pub(super) fn current() -> Self {
        Self(OWED.try_with(Arc::downgrade).unwrap_or_default())
    }

    fn is(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }

    fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }

    fn owe(&self, place: Place, failure: &Arc<Failure>) {
        let Some(owed) = self.0.upgrade() else { return };
        let mut owed = owed.lock();
        owed.retain(|(_, earlier)| !earlier.is_reported.load(Relaxed));
        let is_known = owed.iter().any(|it| it.0 == place && Arc::ptr_eq(&it.1, failure));
        if !is_known && owed.len() < MOST_FAILURES {
            owed.push((place, Arc::clone(failure)));
        }
    }
}

/// Tells this thread of the failures that are known to have reached the targets of its writes on `place`.
pub(crate) fn report_failed_writes(place: Place) -> Result<()> {
    take_owed(|other| other == place).map_or(Ok(()), Err)
}

/// Counts as reported all that this thread is owed on the devices that `is_wanted` picks, and gives the first.
fn take_owed(is_wanted: impl Fn(Place) -> bool) -> Option<Error> {
    let take = |owed: &Arc<Owed>| owed.lock().extract_if(.., |it| is_wanted(it.0)).collect();
    let mut owed: Vec<_> = OWED.try_with(take).unwrap_or_default();
    owed.retain(|(_, failure)| failure.mark_reported());
    owed.first().map(|(_, failure)| failure.error.clone())
}
