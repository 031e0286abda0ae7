//! The tensor: dense or sparse, on the host or on a device.

mod access;
mod buffer;
mod data;
mod display;
mod distributed;
mod endpoint;
mod geometry;
mod mapped;
mod outside;
mod parts;
mod sparse;
mod sparse_check;
mod storage;
mod transfer;
mod views;

use std::sync::Arc;

pub(crate) use access::escaped_capture;
pub(crate) use buffer::{Buffer, NewTensor};
use distributed::Distributed;
pub(crate) use endpoint::{Source, Target};
pub(crate) use geometry::{Geometry, InlineGeometry};
pub use parts::Kind;
pub(crate) use parts::{Parts, Sparse};
pub(crate) use transfer::{transfer, write_all};

use crate::dtype::{DType, Family};
use crate::error::{Result, in_op};
use crate::lod::Lod;
use crate::memory::Holder;
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::{Axis, Layout, Strides, copy_of, is_packed, memory_order, strides_agree};

/// A cheap handle to strided elements.
///
/// Clones and views share a [`Holder`], and an in-place op writes through any of them. Each has its
/// own dims, strides and LoD. Tensors may be shared between threads: every kernel locks the holders
/// that it touches, and so acts as a whole.
///
/// A tensor of a sparse [`Kind`] has the dims and dtype of the dense one that it stands for. Its memory is in its
/// parts, such as [`Tensor::values`], and it has no views. Likewise a [distributed](crate::distributed) tensor has the
/// dims of the whole, and its memory is in [`Tensor::local`].
///
/// ```
/// # use opwright_runtime::Tensor;
/// let x = Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], &[2, 3])?;
/// x.narrow(1, 1, 2)?.fill(0)?;
/// assert_eq!(x.transpose(0, 1)?.to_vec::<i32>()?, [1, 4, 0, 0, 0, 0]);
/// # Ok::<(), opwright_runtime::Error>(())
/// ```
pub struct Tensor {
    meta: Meta,
    /// The strides in elements. With the dims, they span no more bytes than an `isize` holds.
    strides: Strides,
    offset: usize,
    holder: Option<Holder>,
    /// The dense tensors that a sparse or distributed one is made of. It then has no holder, and row-major strides.
    compound: Option<Arc<Compound>>,
}

/// What a tensor that is not dense is made of.
enum Compound {
    Sparse(Sparse<Tensor>),
    Distributed(Distributed),
}

impl Tensor {
    /// The dims, dtype and LoD.
    #[inline]
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The size of each axis, in logical order whatever the layout.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        self.meta.dims()
    }

    /// The size of one axis.
    pub fn dim(&self, axis: impl Axis) -> Result<usize> {
        in_op("dim", || Ok(self.dims()[axis.resolve(self.rank())?]))
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.meta.rank()
    }

    /// The number of elements, which is 1 at rank 0.
    #[inline]
    pub fn numel(&self) -> usize {
        self.meta.numel()
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.meta.dtype()
    }

    /// How many elements apart the neighbours along each axis are. It may be zero or negative.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// Where in the holder the first element is, in bytes.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether the elements lie in row-major order without gaps.
    #[inline(always)]
    pub fn is_contiguous(&self) -> bool {
        Layout::RowMajor.packs(self.dims(), &self.strides)
    }

    /// Whether the elements lie in `layout` without gaps. With axes of size 1, both layouts can fit at once.
    #[inline]
    pub fn is_contiguous_in(&self, layout: Layout) -> bool {
        layout.packs(self.dims(), &self.strides)
    }

    /// Whether `strides` are the tensor's, ignoring axes of size 1, on which no step is taken.
    pub(crate) fn has_strides(&self, strides: &[isize]) -> bool {
        self.numel() == 0 || strides_agree(self.dims(), strides, &self.strides)
    }

    /// Whether the tensor's elements fill its holder exactly. Its axes may be in any order, but not reversed.
    pub(crate) fn is_whole(&self) -> bool {
        self.meta.byte_size() == self.capacity()
            && is_packed(self.dims(), &self.strides, memory_order(&self.strides))
    }

    /// The tensor's layout, judged from its strides: row-major unless only channels-last fits them.
    pub fn layout(&self) -> Layout {
        Layout::of(self.dims(), &self.strides)
    }

    /// Where the memory is. It is an error if the tensor has no data.
    pub fn place(&self) -> Result<Place> {
        in_op("place", || Ok(self.value_part().data_holder()?.place()))
    }

    /// The tensor's place, or `None` if it has no data.
    #[inline]
    pub(crate) fn location(&self) -> Option<Place> {
        self.value_part().holder.as_ref().map(Holder::place)
    }

    /// The holder by which a tape follows this tensor: that of its values, if they are floating-point or complex.
    #[inline]
    pub(crate) fn differentiable_holder(&self) -> Option<&Holder> {
        self.value_part().holder().filter(|_| self.dtype().family() >= Family::Float)
    }

    /// How the rows on dim 0 group into sequences.
    #[inline]
    pub fn lod(&self) -> &Lod {
        self.meta.lod()
    }

    /// Sets the LoD of this handle, not of its clones. The last offset of its last level must be the size of dim 0.
    pub fn set_lod(&mut self, lod: Lod) -> Result<()> {
        in_op("set_lod", || self.meta.set_lod(lod))
    }
}

impl Drop for Tensor {
    #[inline]
    fn drop(&mut self) {
        if let Some(holder) = self.holder.take() {
            holder.recycle();
        }
    }
}

impl Clone for Tensor {
    #[inline]
    fn clone(&self) -> Self {
        let strides = copy_of(&self.strides);
        let (holder, compound) = (self.holder.clone(), self.compound.clone());
        Self { meta: self.meta.clone(), strides, offset: self.offset, holder, compound }
    }
}
