//! How the elements of a dense tensor lie in memory, apart from any memory.

use std::borrow::Cow;
use std::ops::Range;

use super::Tensor;
use crate::memory::Holder;
use crate::meta::Meta;
use crate::shape::{INLINE_RANK, Strides, copy_of};
use crate::transform::{View, ViewMut};

/// The meta and strides of a dense tensor, with the bytes that its elements span.
#[derive(Clone, Debug)]
pub(crate) struct Geometry {
    pub(crate) meta: Meta,
    pub(crate) strides: Strides,
    /// How many elements the first one lies above the lowest, which only negative strides make more than 0.
    pub(crate) origin: usize,
    /// The bytes from the lowest element to the end of the highest.
    span: usize,
}

impl Geometry {
    /// The geometry of a tensor that was found readable.
    pub(crate) fn of(tensor: &Tensor) -> Self {
        let (window, origin) = tensor.window();
        Self {
            meta: tensor.meta.clone(),
            strides: copy_of(&tensor.strides),
            origin,
            span: window.len(),
        }
    }

    /// The geometry of new memory. `strides` are those of some order of the axes, without gaps.
    pub(crate) fn packed(meta: Meta, strides: Strides) -> Self {
        Self { span: meta.byte_size(), meta, strides, origin: 0 }
    }

    /// The geometry of an operand whose elements no kernel touches.
    pub(crate) fn of_meta(meta: Meta) -> Self {
        Self { meta, strides: Strides::new(), origin: 0, span: 0 }
    }

    /// The holder of `tensor`, which has this geometry, and the bytes in it that the tensor spans. It gives `None`
    /// where [`Tensor::readable`] gives an error, but need not walk the axes as that does.
    #[inline(always)]
    pub(crate) fn window_of<'a>(&self, tensor: &'a Tensor) -> Option<(&'a Holder, Range<usize>)> {
        let (holder, dtype) = (tensor.holder.as_ref()?, self.meta.dtype());
        let start = if self.span == 0 {
            0
        } else {
            tensor.offset.checked_sub(self.origin * dtype.size())?
        };
        let end = start.checked_add(self.span)?;
        let is_aligned = tensor.offset & (dtype.alignment() - 1) == 0;
        (is_aligned && end <= holder.size()).then_some((holder, start..end))
    }

    /// Reads `bytes`, which run from the lowest element to the highest, as elements.
    #[inline]
    pub(crate) fn view<'a>(&'a self, bytes: &'a [u8]) -> View<'a> {
        View { meta: Cow::Borrowed(&self.meta), strides: &self.strides, bytes, origin: self.origin }
    }

    /// As [`Geometry::view`], to write the elements.
    #[inline]
    pub(crate) fn view_mut<'a>(&'a self, bytes: &'a mut [u8]) -> ViewMut<'a> {
        let (meta, strides) = (Cow::Borrowed(&self.meta), Cow::Borrowed(&self.strides[..]));
        ViewMut { meta, strides, bytes, origin: self.origin }
    }

    /// A tensor of this packed geometry that takes all of `holder`. Its rank is at most `INLINE_RANK`.
    #[inline(always)]
    pub(crate) fn tensor_in(&self, holder: Holder) -> Tensor {
        // With the other case ruled out, the copies go straight from registers to the result.
        assert!(self.meta.rank() <= INLINE_RANK && self.strides.len() <= INLINE_RANK);
        Tensor {
            meta: self.meta.clone(),
            strides: copy_of(&self.strides),
            offset: 0,
            holder: Some(holder),
            compound: None,
        }
    }
}
