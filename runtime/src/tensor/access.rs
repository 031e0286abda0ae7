//! Checks that a tensor may be read or written, and finds its bytes in its holder.

use std::borrow::Cow;
use std::ops::Range;

use super::{Source, Tensor};
use crate::error::{Error, Result};
use crate::intercept::{self, Role};
use crate::memory::{Access, Holder, Locks};
use crate::shape::{Extent, is_nested};
use crate::transform::{View, ViewMut};

impl Tensor {
    #[inline]
    pub(super) fn data_holder(&self) -> Result<&Holder> {
        let no_data = || Error::invalid("the tensor has no data");
        self.holder.as_ref().ok_or_else(|| self.check_dense().err().unwrap_or_else(no_data))
    }

    /// Returns the holder, or an error unless every element lies inside it. `resize` can leave a holder too small.
    pub(crate) fn readable(&self) -> Result<&Holder> {
        let holder = self.data_holder()?;
        if holder.placeholder_tag().is_some() && !intercept::is_active(Role::Capture) {
            return Err(escaped_capture());
        }
        let (offset, size) = (self.offset, holder.size());
        if self.extent().is_none_or(|bytes| bytes.end > size) {
            return Err(Error::invalid(format!(
                "{:?} with strides {:?} at offset {offset} overruns its holder of {size} bytes",
                self.meta, self.strides
            )));
        }
        if !offset.is_multiple_of(self.dtype().alignment()) {
            return Err(Error::invalid(format!(
                "offset {offset} is not aligned for {}",
                self.dtype()
            )));
        }
        Ok(holder)
    }

    /// Whether the two tensors are the same view of the same memory: equal in holder, offset, dtype, dims and strides.
    pub(crate) fn has_elements_of(&self, other: &Self) -> bool {
        self.is_shared_with(other)
            && (self.offset, self.dtype(), self.dims(), self.strides())
                == (other.offset, other.dtype(), other.dims(), other.strides())
    }

    /// Returns the holder, or an error unless it may be written and each element has an address of its own.
    pub(crate) fn writable(&self) -> Result<&Holder> {
        let holder = self.readable()?;
        holder.check_writable()?;
        if !is_nested(self.dims(), &self.strides) {
            return Err(Error::invalid(format!(
                "cannot write to a tensor that overlaps itself: shape {:?} has strides {:?}",
                self.dims(),
                self.strides
            )));
        }
        Ok(holder)
    }

    /// The range of the holder's bytes from the element at the lowest address to the end of the one at the highest, or
    /// `None` if computing it overflows.
    pub fn extent(&self) -> Option<Range<usize>> {
        if self.numel() == 0 {
            return Some(0..0);
        }
        let bytes = Extent::of(self.dims(), &self.strides)?.in_bytes(self.dtype().size())?;
        let start = self.offset.checked_sub(bytes.origin)?;
        Some(start..start.checked_add(bytes.len)?)
    }

    /// The range of its holder's bytes that the tensor spans, and how many elements into that range the one at index 0
    /// is. The tensor must have passed the check `readable`.
    pub(crate) fn window(&self) -> (Range<usize>, usize) {
        let extent = self.extent().expect("the tensor was found readable");
        let origin =
            if extent.is_empty() { 0 } else { (self.offset - extent.start) / self.dtype().size() };
        (extent, origin)
    }

    /// Views this tensor's elements in `holder_bytes`, the bytes of its locked holder. It must be `readable`.
    pub(crate) fn view_of<'a>(&'a self, holder_bytes: &'a [u8]) -> View<'a> {
        let ((window, origin), meta) = (self.window(), Cow::Borrowed(&self.meta));
        View { meta, strides: &self.strides, bytes: &holder_bytes[window], origin }
    }

    /// As [`Tensor::view_of`], to write the elements. The tensor must have passed the check `writable`.
    pub(crate) fn view_mut_of<'a>(&'a self, holder_bytes: &'a mut [u8]) -> ViewMut<'a> {
        let ((window, origin), meta) = (self.window(), Cow::Borrowed(&self.meta));
        ViewMut {
            meta,
            strides: Cow::Borrowed(&self.strides),
            bytes: &mut holder_bytes[window],
            origin,
        }
    }

    /// Whether the byte ranges that the two tensors span intersect.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (own, others) = (self.window().0, other.window().0);
        self.is_shared_with(other) && own.start < others.end && others.start < own.end
    }

    /// Calls `body` on the tensor's elements, after downloading them if they are on a device. `body` must touch no
    /// other tensor, since this one's holder may be locked.
    pub(crate) fn read<R>(&self, body: impl FnOnce(&View<'_>) -> Result<R>) -> Result<R> {
        intercept::check_not_capturing()?;
        let locks = Locks::acquire([(self.readable()?, Access::Read)]);
        let source = self.source_in(&locks);
        if source.device().is_none() {
            return source.on_host(body);
        }
        let copy = self.downloaded()?;
        // The tensor is unlocked before the wait for the download, so that other threads can queue more work on it
        // meanwhile.
        drop(source);
        drop(locks);
        Source::Tracked(&copy).on_host(body)
    }
}

/// The error for a tensor that is used outside the capture which made it.
#[cold]
pub(crate) fn escaped_capture() -> Error {
    Error::invalid(
        "the tensor was made while a graph was captured, and has no data outside that capture",
    )
}
