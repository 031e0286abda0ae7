//! The hook through which a tape sees copies and fills.

pub(crate) mod followed;

use std::cell::Cell;

use super::Tensor;
use crate::scope;

/// It is told of targets that were just written: each from its source, or else with a constant.
pub(crate) type Watcher = fn(&[(Option<&Tensor>, &Tensor)]);

thread_local! {
    static CURRENT: Cell<Option<Watcher>> = const { Cell::new(None) };
}

/// Whether a tape of this thread is recording.
#[inline(always)]
pub(crate) fn is_watched() -> bool {
    CURRENT.get().is_some()
}

pub(crate) fn watched<R>(watcher: Watcher, body: impl FnOnce() -> R) -> R {
    scope::with(&CURRENT, watcher, body)
}

/// Runs `body` out of the sight of the tapes that are open, on any thread.
pub(crate) fn unwatched<R>(body: impl FnOnce() -> R) -> R {
    followed::unreported(|| scope::replacing(&CURRENT, None, body))
}

pub(super) fn report<'a>(
    writes: impl IntoIterator<Item = (Option<&'a Tensor>, &'a Tensor), IntoIter: Clone>,
) {
    let writes = writes.into_iter();
    for (source, target) in writes.clone() {
        let read = source.and_then(Tensor::differentiable_holder);
        followed::report("copy", read, target.differentiable_holder());
    }
    if let Some(watcher) = CURRENT.get() {
        watcher(&writes.collect::<Vec<_>>());
    }
}
