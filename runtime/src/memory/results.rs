//! Tells a result that is written piece by piece from state, such as weights, that is written in place.
//!
//! The difference matters when queued work fails. State can be read again once the failure has been reported, but a
//! failed result never can. Yet a collective, a backward pass or a function fills its result by in-place calls too.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::scope;

/// Identifies one outermost call of [`computing_results`], to tell which blocks were allocated inside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Computation(u64);

thread_local! {
    static CURRENT: Cell<Option<Computation>> = const { Cell::new(None) };
}

impl Computation {
    pub(super) fn current() -> Option<Self> {
        CURRENT.get()
    }
}

/// Runs `body`, and meanwhile treats in-place writes to the tensors that it allocates as computing new results, not as
/// changing state. So if such a write fails, every reader of the tensor gets the error.
pub(crate) fn computing_results<R>(body: impl FnOnce() -> R) -> R {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let computation =
        Computation::current().unwrap_or_else(|| Computation(COUNT.fetch_add(1, Relaxed)));
    scope::with(&CURRENT, computation, body)
}
