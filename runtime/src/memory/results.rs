//! Tells a result that is written piece by piece from state that is written in place.
//!
//! A failure in state ends once it has been reported. One in a result must not, though a collective, a backward
//! pass or an op made of other ops fills its result with the same in-place calls.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::scope;

/// One outermost call of [`computing_results`].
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

/// Runs `body`. Until that returns, no tensor that it has made counts as state.
pub(crate) fn computing_results<R>(body: impl FnOnce() -> R) -> R {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let computation =
        Computation::current().unwrap_or_else(|| Computation(COUNT.fetch_add(1, Relaxed)));
    scope::with(&CURRENT, computation, body)
}
