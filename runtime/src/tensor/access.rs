//! The checks that stand between a tensor and its bytes.

use std::borrow::Cow;
use std::ops::Range;

use super::recording::{self, Recorder};
use super::{Source, Tensor};
use crate::error::{Error, Result};
use crate::memory::{Access, Holder, Locks, Region};
use crate::shape::{INLINE_RANK, copy_of, is_nested};
use crate::transform::{View, ViewMut};

impl Tensor {
    #[inline]
    pub(super) fn data_holder(&self) -> Result<&Holder> {
        let no_data = || Error::invalid("the tensor has no data");
        self.holder.as_ref().ok_or_else(|| self.check_dense().err().unwrap_or_else(no_data))
    }

    /// The holder, if every element lies inside it. `resize` can leave it too small.
    pub(crate) fn readable(&self) -> Result<&Holder> {
        let holder = self.data_holder()?;
        if holder.placeholder_tag().is_some() && Recorder::current().is_none() {
            return Err(recording::escaped());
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

    /// The elements' bytes, if the tensor is readable, contiguous and on the CPU.
    #[inline(always)]
    pub(crate) fn contiguous_region(&self) -> Option<Region<'_>> {
        let (holder, start) = (self.holder.as_ref()?, self.offset);
        let end = start.checked_add(self.meta.byte_size())?;
        let is_aligned = start & (self.dtype().alignment() - 1) == 0;
        let fits = end <= holder.size() && is_aligned && holder.is_on_cpu();
        (fits && self.is_contiguous()).then_some(Region { holder, start, end })
    }

    /// A tensor with the meta and strides of this contiguous one of low rank, on another holder.
    #[inline(always)]
    pub(crate) fn like_in(&self, holder: Holder) -> Self {
        // With the other case ruled out, the copies go straight from registers to the result.
        assert!(self.rank() <= INLINE_RANK && self.strides.len() <= INLINE_RANK);
        Self {
            meta: self.meta.clone(),
            strides: copy_of(&self.strides),
            offset: 0,
            holder: Some(holder),
            sparse: None,
        }
    }

    /// Whether the two have the same elements at the same indices.
    pub(crate) fn has_elements_of(&self, other: &Self) -> bool {
        self.is_shared_with(other)
            && (self.offset, self.dtype(), self.dims(), self.strides())
                == (other.offset, other.dtype(), other.dims(), other.strides())
    }

    /// The holder, if it may be written and each element has an address of its own.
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

    /// The bytes of the holder from the lowest element to the highest. `None` if that starts below
    /// zero or overflows.
    fn extent(&self) -> Option<Range<usize>> {
        if self.numel() == 0 {
            return Some(0..0);
        }
        let size = self.dtype().size() as isize;
        let (mut start, mut end) = (self.offset, self.offset.checked_add_signed(size)?);
        for (&dim, &stride) in self.dims().iter().zip(&self.strides) {
            let reach = stride.checked_mul(dim as isize - 1)?.checked_mul(size)?;
            let bound = if reach < 0 { &mut start } else { &mut end };
            *bound = bound.checked_add_signed(reach)?;
        }
        Some(start..end)
    }

    /// The extent of a readable tensor, and the index in it of the first element.
    pub(crate) fn window(&self) -> (Range<usize>, usize) {
        let extent = self.extent().expect("the tensor was found readable");
        let origin =
            if extent.is_empty() { 0 } else { (self.offset - extent.start) / self.dtype().size() };
        (extent, origin)
    }

    /// Reads the locked bytes of the holder as this tensor, which is readable.
    pub(crate) fn view_of<'a>(&'a self, holder_bytes: &'a [u8]) -> View<'a> {
        let (extent, origin) = self.window();
        self.view_of_window(&holder_bytes[extent], origin)
    }

    /// `bytes` and `origin` are those of its [window](Tensor::window).
    #[inline]
    pub(crate) fn view_of_window<'a>(&'a self, bytes: &'a [u8], origin: usize) -> View<'a> {
        View { meta: Cow::Borrowed(&self.meta), strides: &self.strides, bytes, origin }
    }

    /// As `view_of`, for a tensor that is writable.
    pub(crate) fn view_mut_of<'a>(&'a self, holder_bytes: &'a mut [u8]) -> ViewMut<'a> {
        let (extent, origin) = self.window();
        self.view_mut_of_window(&mut holder_bytes[extent], origin)
    }

    #[inline]
    pub(crate) fn view_mut_of_window<'a>(
        &'a self,
        bytes: &'a mut [u8],
        origin: usize,
    ) -> ViewMut<'a> {
        ViewMut {
            meta: Cow::Borrowed(&self.meta),
            strides: Cow::Borrowed(&self.strides),
            bytes,
            origin,
        }
    }

    /// Whether a byte could belong to both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (own, others) = (self.window().0, other.window().0);
        self.is_shared_with(other) && own.start < others.end && others.start < own.end
    }

    /// Calls `body` on the elements, once they are on the host. It must not touch another tensor.
    pub(crate) fn read<R>(&self, body: impl FnOnce(&View<'_>) -> Result<R>) -> Result<R> {
        recording::check_not_recording()?;
        let locks = Locks::acquire([(self.readable()?, Access::Read)]);
        let source = self.source_in(&locks);
        if source.device().is_none() {
            return source.on_host(body);
        }
        let copy = self.fetched()?;
        // Other threads may queue more work on it while this one waits.
        drop(source);
        drop(locks);
        Source::Tracked(&copy).on_host(body)
    }
}
