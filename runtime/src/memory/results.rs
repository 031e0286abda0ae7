//! Decides whether an in-place write fills in a new result, or updates *state*: an existing tensor such as a weight.
//!
//! The difference matters when queued work fails. State can be read again once the failure has been reported, but a
//! failed result never can. Collectives, backward passes and `#[function]` ops build new results by in-place calls.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::scope;

/// The id of one outermost call of [`computing_results`]. A block notes the id under which it was allocated, and until
/// that call returns, an in-place write to the block counts as filling a new result.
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

/// Runs `body`. Until it returns, the tensors that it allocates count as new results even if written in place. So if
/// such a write fails, every reader of the tensor gets the error, and not only the writing thread.
pub(crate) fn computing_results<R>(body: impl FnOnce() -> R) -> R {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let computation =
        Computation::current().unwrap_or_else(|| Computation(COUNT.fetch_add(1, Relaxed)));
    scope::with(&CURRENT, computation, body)
}
