//! Decides which threads get the error when queued work has failed, and how often.
//!
//! A *result* that is computed from a failure is invalid for good, so every reader gets the error. A valid tensor that
//! is written in place is *state*, such as weights or a cache, and must outlive one bad step. So the error goes once to
//! the thread that queued the write, and not to other threads that share the tensor.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::place::Place;
use crate::sort::sorted_by_key;

/// The most failures of queued work that one value or thread keeps, in case nothing reads them. The earliest are kept.
const MAX_FAILURES: usize = 512;

struct Failure {
    /// Counts up as failures become known, so that a value's failures can be sorted earliest first, without repeats.
    number: u64,
    error: Error,
    reported_to: Mutex<Vec<Thread>>,
}

impl Failure {
    fn was_reported_to(&self, thread: &Thread) -> bool {
        self.reported_to.lock().contains(thread)
    }

    /// Marks the failure as reported to `thread`, and returns whether it had not been before.
    fn mark_reported(&self, thread: &Thread) -> bool {
        let mut reported_to = self.reported_to.lock();
        let is_new = !reported_to.contains(thread);
        reported_to.extend(is_new.then(|| thread.clone()));
        is_new
    }
}

/// How a kernel's failure has reached a value, which decides who gets the error on reading it. The last two variants
/// hold the thread that wrote the failed result in place. Once that thread has had the error, no other reader gets it.
#[derive(Clone)]
enum Link {
    /// The value is the failed kernel's result, or is computed from that result.
    Result,
    /// The given thread wrote a failed result in place to state, such as a weight, and then computed this value from
    /// that state. Each thread that reads the value gets the error once.
    FromState(Thread),
    /// The value is state, such as a weight, to which the given thread wrote a failed result in place, or another
    /// thread computed the value from that state. Only the given thread gets the error, once.
    State(Thread),
}

/// The kernel failures that a value depends on. Those that every read reports ([`Link::Result`]) are listed first.
#[derive(Default)]
pub(super) struct Failures(Vec<(Arc<Failure>, Link)>);

impl Failures {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Merges `sets`. It drops failures of in-place writes that were reported to their writer, as no reader gets those.
    pub(super) fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Vec::new();
        sets.for_each(|set| all.extend_from_slice(&set.0));
        Self::in_force(all)
    }

    fn in_force(mut all: Vec<(Arc<Failure>, Link)>) -> Self {
        all.retain(|(failure, link)| match link {
            Link::Result => true,
            Link::FromState(owner) | Link::State(owner) => !failure.was_reported_to(owner),
        });
        let key = |(failure, link): &(Arc<Failure>, Link)| match link {
            Link::Result => (0, failure.number, 0),
            Link::FromState(owner) => (1, failure.number, owner.0.as_ptr().addr()),
            Link::State(owner) => (2, failure.number, owner.0.as_ptr().addr()),
        };
        let mut all = sorted_by_key(&all, key);
        all.dedup_by_key(|it| key(it));
        all.truncate(MAX_FAILURES);
        Self(all)
    }

    /// Returns the failures of a piece of work's results, where `self` holds those of its inputs. `thread` queued the
    /// work, and `error` is what its kernel reported.
    pub(super) fn passed_to_result(mut self, thread: &Thread, error: Option<&Error>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);

        for (_, link) in &mut self.0 {
            if matches!(link, Link::State(owner) if owner == thread) {
                *link = Link::FromState(thread.clone());
            }
        }
        // If an input is itself a failed result, the kernel's own error is only a symptom of that, and is left out.
        if let Some(error) = error.filter(|_| self.of_result().next().is_none()).cloned() {
            let number = COUNT.fetch_add(1, Relaxed);
            let failure = Failure { number, error, reported_to: Mutex::default() };
            self.0.insert(0, (Arc::new(failure), Link::Result));
        }
        self
    }

    /// Returns the failures of a tensor after `thread` has written a value to it in place, on the device `place`.
    /// `self` holds the value's failures, and `before` the tensor's old ones. Failures that the write brings into the
    /// tensor become errors for `thread` alone, and join its list of unreported ones.
    pub(super) fn passed_to_target(
        mut self,
        thread: &Thread,
        place: Place,
        before: Option<&Self>,
    ) -> Self {
        for (failure, link) in &mut self.0 {
            // A tensor that was already an invalid result of this failure stays invalid, and does not become state.
            let was_invalid =
                || before.is_some_and(|it| it.of_result().any(|old| Arc::ptr_eq(old, failure)));
            match link {
                Link::Result if was_invalid() => {}
                Link::State(_) => {}
                Link::Result | Link::FromState(_) => {
                    *link = Link::State(thread.clone());
                    thread.add_pending(place, failure);
                }
            }
        }
        Self::in_force(self.0)
    }

    fn of_result(&self) -> impl Iterator<Item = &Arc<Failure>> {
        self.0.iter().filter(|it| matches!(it.1, Link::Result)).map(|it| &it.0)
    }

    /// Returns the error, if any, that this thread gets for reading a value with these failures, and marks them as
    /// reported to this thread. If several errors are due, only the first is returned.
    pub(super) fn report(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (reader, mut first) = (Thread::current(), None);
        for (failure, link) in &self.0 {
            let is_due = match link {
                Link::Result => {
                    failure.mark_reported(&reader);
                    true
                }
                Link::FromState(owner) | Link::State(owner) if failure.was_reported_to(owner) => {
                    false
                }
                // The writing thread ended without getting the error, so the first reader gets it instead.
                Link::FromState(owner) | Link::State(owner) if owner.has_ended() => {
                    failure.mark_reported(owner) && failure.mark_reported(&reader)
                }
                Link::FromState(_) => failure.mark_reported(&reader),
                Link::State(owner) => *owner == reader && failure.mark_reported(&reader),
            };
            first = first.or(is_due.then_some((failure, link)));
        }
        let Some((failure, link)) = first else { return Ok(()) };
        if !matches!(link, Link::Result) {
            // One cause, such as a bad index, can fail the in-place writes to many tensors. So this thread's other
            // unreported failures with the same message count as reported too.
            let message = failure.error.to_string();
            reader.take_pending(|_, other| other.error.to_string() == message);
        }
        Err(failure.error.clone())
    }
}

/// The errors that one thread has yet to get for its failed in-place writes, each with the device of the write.
/// Synchronizing with that device returns them, so they are not lost if the thread never reads the tensors.
type Owed = Mutex<Vec<(Place, Arc<Failure>)>>;

thread_local! {
    static OWED: RefCell<Arc<Owed>> = RefCell::default();
}

/// A handle to a thread that queues work, through which it is given the errors of its failed in-place writes. The
/// default value acts as a thread that has ended.
#[derive(Clone, Default)]
pub(crate) struct Thread(Weak<Owed>);

impl Thread {
    pub(crate) fn current() -> Self {
        Self(OWED.try_with(|owed| Arc::downgrade(&owed.borrow())).unwrap_or_default())
    }

    /// Makes the current thread, a worker, count as the thread `self` from now on. So the errors of the worker's failed
    /// in-place writes go to `self`, and are not lost when the worker ends.
    pub(crate) fn adopt_worker(&self) {
        self.0.upgrade().into_iter().for_each(|owed| OWED.set(owed));
    }

    fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }

    fn add_pending(&self, place: Place, failure: &Arc<Failure>) {
        let Some(owed) = self.0.upgrade() else { return };
        let mut owed = owed.lock();
        owed.retain(|(_, earlier)| !earlier.was_reported_to(self));
        let is_known = owed.iter().any(|it| it.0 == place && Arc::ptr_eq(&it.1, failure));
        if !is_known && owed.len() < MAX_FAILURES {
            owed.push((place, Arc::clone(failure)));
        }
    }

    /// Takes the failures that `is_wanted` accepts off this thread's list of failed in-place writes, and marks them as
    /// reported to it. Returns the error of the first one that had not been reported to it already.
    fn take_pending(&self, is_wanted: impl Fn(Place, &Failure) -> bool) -> Option<Error> {
        let owed = self.0.upgrade()?;
        let mut taken: Vec<_> = owed.lock().extract_if(.., |it| is_wanted(it.0, &it.1)).collect();
        taken.retain(|(_, failure)| failure.mark_reported(self));
        taken.first().map(|(_, failure)| failure.error.clone())
    }
}

impl PartialEq for Thread {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// Returns an error if an unreported failure is known to have reached one of this thread's in-place writes on `place`.
pub(crate) fn report_failed_writes(place: Place) -> Result<()> {
    Thread::current().take_pending(|other, _| other == place).map_or(Ok(()), Err)
}
