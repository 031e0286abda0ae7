//! Settings that one thread overrides for a while.

use std::cell::Cell;
use std::thread::LocalKey;

/// Runs `body` with `slot` set to `value`, and restores it afterwards, also on a panic.
pub(crate) fn with<T: Copy + 'static, R>(
    slot: &'static LocalKey<Cell<Option<T>>>,
    value: T,
    body: impl FnOnce() -> R,
) -> R {
    replacing(slot, Some(value), body)
}

/// As [`with`], but the value may be `None`.
pub(crate) fn replacing<T: Copy + 'static, R>(
    slot: &'static LocalKey<Cell<Option<T>>>,
    value: Option<T>,
    body: impl FnOnce() -> R,
) -> R {
    struct Restore<T: Copy + 'static>(&'static LocalKey<Cell<Option<T>>>, Option<T>);

    impl<T: Copy> Drop for Restore<T> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(slot, slot.replace(value));
    body()
}
