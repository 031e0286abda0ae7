//! Lets a library that runs ops inside its own, as PyTorch does, allocate their tensors.

use std::cell::RefCell;
use std::sync::Arc;

use super::Holder;
use crate::error::{Error, Result};
use crate::meta::Meta;
use crate::place::Place;

/// A source of memory for new tensors, in place of the runtime's own allocators. See [`allocating_from`].
pub trait ExternalAllocator: Send + Sync {
    /// Returns an unshared holder in `place` that a tensor of `meta` fills exactly, or `None` to leave the request to
    /// the runtime. `strides` are those that the tensor will have. Any thread may call this.
    fn allocate(&self, place: Place, meta: &Meta, strides: &[isize]) -> Result<Option<Holder>>;
}

type Current = Option<Arc<dyn ExternalAllocator>>;

thread_local! {
    static CURRENT: RefCell<Current> = const { RefCell::new(None) };
}

/// Runs `body` with `allocator` as the source of the tensors that this thread's ops and copies make: outputs, converted
/// inputs and a device's scratch memory. A tensor made from values on the host is still the runtime's own.
pub fn allocating_from<R>(allocator: Arc<dyn ExternalAllocator>, body: impl FnOnce() -> R) -> R {
    replacing(Some(allocator), body)
}

fn replacing<R>(allocator: Current, body: impl FnOnce() -> R) -> R {
    struct Restore(Current);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.replace(self.0.take());
        }
    }

    let _restore = Restore(CURRENT.replace(allocator));
    body()
}

/// The allocator of the innermost [`allocating_from`] that this thread is inside.
#[inline]
pub(crate) fn external_allocator() -> Current {
    CURRENT.try_with(|current| current.borrow().clone()).ok()?
}

impl dyn ExternalAllocator {
    /// Calls `allocate`, which may itself make tensors, and checks its answer.
    pub(crate) fn holder(
        &self,
        place: Place,
        meta: &Meta,
        strides: &[isize],
    ) -> Result<Option<Holder>> {
        let bytes = meta.byte_size();
        match replacing(None, || self.allocate(place, meta, strides))? {
            Some(it) if (it.place(), it.size()) != (place, bytes) || !it.is_unique() => {
                Err(Error::faulty(format!(
                    "expected a new holder of {bytes} bytes on {place} from the allocator, found {it:?}"
                )))
            }
            holder => Ok(holder),
        }
    }
}
