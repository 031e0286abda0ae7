//! The hook through which a tape sees copies and fills.

use std::cell::Cell;

use super::Tensor;
use crate::scope;

/// It is told of targets that were just written: each from its source, or else with a constant.
pub(crate) type Watcher = fn(&[(Option<&Tensor>, &Tensor)]);

thread_local! {
    static CURRENT: Cell<Option<Watcher>> = const { Cell::new(None) };
}

#[inline(always)]
pub(crate) fn is_watched() -> bool {
    CURRENT.get().is_some()
}

pub(crate) fn watched<R>(watcher: Watcher, body: impl FnOnce() -> R) -> R {
    scope::with(&CURRENT, watcher, body)
}

pub(crate) fn unwatched<R>(body: impl FnOnce() -> R) -> R {
    scope::replacing(&CURRENT, None, body)
}

pub(super) fn report<'a>(writes: impl IntoIterator<Item = (Option<&'a Tensor>, &'a Tensor)>) {
    if let Some(watcher) = CURRENT.get() {
        watcher(&writes.into_iter().collect::<Vec<_>>());
    }
}
