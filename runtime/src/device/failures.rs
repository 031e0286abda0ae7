//! Who is told that queued work has failed, and how often.
//!
//! A result that is computed from a failure is false for good, so every reader gets the error. A sound tensor that
//! is written in place is state, such as weights or a cache, and must outlive one bad step. So the thread that
//! queued the write is told once, and other threads that share the tensor are not.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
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
    told: Mutex<Vec<Thread>>,
}

impl Failure {
    fn has_told(&self, thread: &Thread) -> bool {
        self.told.lock().contains(thread)
    }

    /// Whether it is news to `thread`, which counts as told from now on.
    fn tell(&self, thread: &Thread) -> bool {
        let mut told = self.told.lock();
        let is_news = !told.contains(thread);
        told.extend(is_news.then(|| thread.clone()));
        is_news
    }
}

/// How a value comes from a failure. With a thread, the failure ends once that thread has been told.
#[derive(Clone)]
enum Link {
    /// The value is the failed kernel's result, or is computed from that.
    Result,
    /// The thread has computed the value from state that its own write has passed the failure to.
    FromState(Thread),
    /// The value is such state of the thread's, or another thread has computed it from that.
    State(Thread),
}

/// The failures that a value comes from. Those that make it false for good come first.
#[derive(Default)]
pub(super) struct Failures(Vec<(Arc<Failure>, Link)>);

impl Failures {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All of those that have not ended.
    pub(super) fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let goes_on = |(failure, link): &&(Arc<Failure>, Link)| match link {
            Link::Result => true,
            Link::FromState(owner) | Link::State(owner) => !failure.has_told(owner),
        };
        let mut all: Vec<_> = sets.flat_map(|set| &set.0).filter(goes_on).cloned().collect();
        let key = |(failure, link): &(Arc<Failure>, Link)| match link {
            Link::Result => (0, failure.number, 0),
            Link::FromState(owner) => (1, failure.number, owner.0.as_ptr().addr()),
            Link::State(owner) => (2, failure.number, owner.0.as_ptr().addr()),
        };
        all.sort_unstable_by_key(key);
        all.dedup_by_key(|it| key(it));
        all.truncate(MOST_FAILURES);
        Self(all)
    }

    /// Gives the failures of a result that `thread` computes from such inputs, with the kernel's own `error`.
    pub(super) fn passed_to_result(mut self, thread: &Thread, error: Option<&Error>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);

        for (_, link) in &mut self.0 {
            if matches!(link, Link::State(owner) if owner == thread) {
                *link = Link::FromState(thread.clone());
            }
        }
        // A failure on a false input is only a symptom of the input's.
        if let Some(error) = error.filter(|_| self.of_result().next().is_none()).cloned() {
            let number = COUNT.fetch_add(1, Relaxed);
            self.0.insert(
                0,
                (Arc::new(Failure { number, error, told: Mutex::default() }), Link::Result),
            );
        }
        self
    }

    /// Gives the failures of a tensor on `place` into which `thread` writes such a value. It had those `before`.
    pub(super) fn passed_to_target(
        mut self,
        thread: &Thread,
        place: Place,
        before: Option<&Self>,
    ) -> Self {
        for (failure, link) in &mut self.0 {
            // A false result is no state, and an op in place does not make it true.
            let was_false =
                || before.is_some_and(|it| it.of_result().any(|old| Arc::ptr_eq(old, failure)));
            match link {
                Link::Result if was_false() => {}
                Link::State(_) => {}
                Link::Result | Link::FromState(_) => {
                    *link = Link::State(thread.clone());
                    thread.owe(place, failure);
                }
            }
        }
        Self::union([&self].into_iter())
    }

    fn of_result(&self) -> impl Iterator<Item = &Arc<Failure>> {
        self.0.iter().filter(|it| matches!(it.1, Link::Result)).map(|it| &it.0)
    }

    /// Tells this thread, which reads the value. One error stands for all the failures that the value comes from.
    pub(super) fn report(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (reader, mut first) = (Thread::current(), None);
        for (failure, link) in &self.0 {
            let is_due = match link {
                Link::Result => {
                    failure.tell(&reader);
                    true
                }
                Link::FromState(owner) | Link::State(owner) if failure.has_told(owner) => false,
                // The reader takes the place of a thread that can no longer be told.
                Link::FromState(owner) | Link::State(owner) if owner.has_ended() => {
                    failure.tell(owner) && failure.tell(&reader)
                }
                Link::FromState(_) => failure.tell(&reader),
                Link::State(owner) => *owner == reader && failure.tell(&reader),
            };
            first = first.or(is_due.then_some((failure, link)));
        }
        let Some((failure, link)) = first else { return Ok(()) };
        if !matches!(link, Link::Result) {
            // One bad position fails the write to each cache of a model, and each would say the same.
            let message = failure.error.to_string();
            reader.take_owed(|_, other| other.error.to_string() == message);
        }
        Err(failure.error.clone())
    }
}

/// The failures that have reached the targets of one thread's writes, each with the device of that write.
type Owed = Mutex<Vec<(Place, Arc<Failure>)>>;

thread_local! {
    static OWED: RefCell<Arc<Owed>> = RefCell::default();
}

/// A thread that queues work. The default is one that has ended.
#[derive(Clone, Default)]
pub(crate) struct Thread(Weak<Owed>);

impl Thread {
    pub(crate) fn current() -> Self {
        Self(OWED.try_with(|owed| Arc::downgrade(&owed.borrow())).unwrap_or_default())
    }

    /// Has the calling thread, which only works for this one, count as this one until it ends.
    pub(crate) fn adopt_caller(&self) {
        self.0.upgrade().into_iter().for_each(|owed| OWED.set(owed));
    }

    fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }

    fn owe(&self, place: Place, failure: &Arc<Failure>) {
        let Some(owed) = self.0.upgrade() else { return };
        let mut owed = owed.lock();
        owed.retain(|(_, earlier)| !earlier.has_told(self));
        let is_known = owed.iter().any(|it| it.0 == place && Arc::ptr_eq(&it.1, failure));
        if !is_known && owed.len() < MOST_FAILURES {
            owed.push((place, Arc::clone(failure)));
        }
    }

    /// Counts it as told of all that it is owed and that `is_wanted` picks, and gives the first that is news.
    fn take_owed(&self, is_wanted: impl Fn(Place, &Failure) -> bool) -> Option<Error> {
        let owed = self.0.upgrade()?;
        let mut taken: Vec<_> = owed.lock().extract_if(.., |it| is_wanted(it.0, &it.1)).collect();
        taken.retain(|(_, failure)| failure.tell(self));
        taken.first().map(|(_, failure)| failure.error.clone())
    }
}

impl PartialEq for Thread {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// Tells this thread of the failures that are known to have reached the targets of its writes on `place`.
pub(crate) fn report_failed_writes(place: Place) -> Result<()> {
    Thread::current().take_owed(|other, _| other == place).map_or(Ok(()), Err)
}
