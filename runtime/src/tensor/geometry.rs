//! How the elements of a dense tensor are laid out, without reference to any particular holder or offset.

use std::borrow::Cow;
use std::ops::Range;

use super::Tensor;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::Holder;
use crate::meta::Meta;
use crate::shape::{Dims, INLINE_RANK, Strides, broadcast_strides, copy_of, padded};
use crate::transform::{View, ViewMut};

/// The meta and strides of a dense tensor, with the bytes that its elements span.
#[derive(Clone, Debug)]
pub(crate) struct Geometry {
    pub(crate) meta: Meta,
    pub(crate) strides: Strides,
    /// The offset, in elements, of index 0 from the tensor's lowest address. Only negative strides make it more than 0.
    pub(crate) origin: usize,
    /// The number of bytes from the element at the lowest address to the end of the one at the highest.
    span: usize,
}

impl Geometry {
    /// The meta, strides and byte span of `tensor`, which must have passed the check `readable`.
    pub(crate) fn of(tensor: &Tensor) -> Self {
        let (window, origin) = tensor.window();
        Self {
            meta: tensor.meta.clone(),
            strides: copy_of(&tensor.strides),
            origin,
            span: window.len(),
        }
    }

    /// The geometry of a tensor that is yet to be allocated. `strides` lay the axes out in some order, without gaps.
    pub(crate) fn packed(meta: Meta, strides: Strides) -> Self {
        Self { span: meta.byte_size(), meta, strides, origin: 0 }
    }

    /// A geometry with no strides and no bytes, for an operand of which a kernel uses only the meta.
    pub(crate) fn of_meta(meta: Meta) -> Self {
        Self { meta, strides: Strides::new(), origin: 0, span: 0 }
    }

    /// The same elements, broadcast to `dims` and then with their axes in `order`.
    pub(crate) fn broadcast_and_permuted(&self, dims: &[usize], order: &[usize]) -> Result<Self> {
        let strides = broadcast_strides(self.meta.dims(), &self.strides, dims)?;
        let dims: Dims = order.iter().map(|&axis| dims[axis]).collect();
        let strides = order.iter().map(|&axis| strides[axis]).collect();
        Ok(Self { meta: Meta::new(&dims, self.meta.dtype())?, strides, ..*self })
    }

    /// Returns the holder of `tensor`, which must have this geometry, and the range of its bytes that the tensor spans.
    /// Returns `None` if the tensor has no holder, overruns it or is misaligned. This is a faster [`Tensor::readable`],
    /// since the span is already known.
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

    #[inline]
    pub(crate) fn span(&self) -> usize {
        self.span
    }

    /// Whether `bytes` are as many as the elements span, and aligned for them.
    #[inline]
    pub(crate) fn fits(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.span
            && bytes.as_ptr().addr().is_multiple_of(self.meta.dtype().alignment())
    }

    /// Views `bytes` as elements with this geometry. `bytes` must start at the element with the lowest address.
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
}

/// The [`Geometry`] of a new tensor of low rank and without a LoD, in fixed arrays. Making a tensor from those is a few
/// plain copies, which takes a tenth off the time of a small op.
#[derive(Clone)]
pub(crate) struct InlineGeometry {
    dims: [usize; INLINE_RANK],
    strides: [isize; INLINE_RANK],
    rank: usize,
    numel: usize,
    dtype: DType,
}

impl InlineGeometry {
    /// Copies `geometry`, which must have no gaps. Gives `None` if it has more than `INLINE_RANK` axes, or a LoD.
    pub(crate) fn new(geometry: &Geometry) -> Option<Self> {
        let Geometry { meta, strides, .. } = geometry;
        (meta.rank() <= INLINE_RANK && meta.lod().is_empty()).then(|| Self {
            dims: padded(meta.dims()),
            strides: padded(strides),
            rank: meta.rank(),
            numel: meta.numel(),
            dtype: meta.dtype(),
        })
    }

    #[inline(always)]
    pub(crate) fn byte_size(&self) -> usize {
        self.numel * self.dtype.size()
    }

    /// Makes a tensor with this geometry that fills `holder`.
    #[inline(always)]
    pub(crate) fn tensor_in(&self, holder: Holder) -> Tensor {
        // `min` never changes the rank. It lets the compiler drop the length checks in `from_buf_and_len`.
        let rank = self.rank.min(INLINE_RANK);
        let meta =
            Meta::of_checked(Dims::from_buf_and_len(self.dims, rank), self.numel, self.dtype);
        Tensor::packed_in(holder, meta, Strides::from_buf_and_len(self.strides, rank))
    }
}
