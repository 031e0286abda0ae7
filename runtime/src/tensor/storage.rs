//! A tensor and its holder: sharing, resizing and allocating.

use super::Tensor;
use crate::dtype::DType;
use crate::ensure;
use crate::error::{Result, in_op};
use crate::memory::{Allocator, Holder};
use crate::meta::Meta;
use crate::shape::{Layout, Strides};

impl Tensor {
    /// A contiguous tensor that has no holder until [`Tensor::allocate`] gives it one.
    pub fn without_data(meta: Meta) -> Self {
        Self::row_major(meta, 0, None)
    }

    /// A contiguous tensor from `allocator`. Its elements are initialised, but arbitrary.
    pub fn new_in(allocator: &Allocator, meta: Meta) -> Result<Self> {
        let holder = in_op("new_in", || Holder::new(allocator, meta.byte_size()))?;
        Ok(Self::row_major(meta, 0, Some(holder)))
    }

    /// Makes a tensor over the memory of `holder`, with `strides` in elements and `offset` in bytes.
    pub fn from_holder(
        holder: Holder,
        meta: Meta,
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        in_op("from_holder", || {
            let (rank, found) = (meta.rank(), strides.len());
            ensure!(found == rank, "strides", "expected {rank} strides, found {found}");
            // A stride that is never stepped along, as on an axis of size 1, may have any value. It is set to 1, so
            // that the arithmetic of a later view cannot overflow.
            let mut tamed = Strides::from_slice(strides);
            for (stride, &dim) in tamed.iter_mut().zip(meta.dims()) {
                if dim == 1 || meta.numel() == 0 {
                    *stride = 1;
                }
            }
            let tensor = Self {
                meta: meta.with_known_dims(),
                strides: tamed,
                offset,
                holder: Some(holder),
                compound: None,
            };
            tensor.readable()?;
            Ok(tensor)
        })
    }

    /// A tensor at the start of `holder`, which has room for it. `strides` are those of some order of the axes, without
    /// gaps.
    #[inline]
    pub(crate) fn packed_in(holder: Holder, meta: Meta, strides: Strides) -> Self {
        Self { meta, strides, offset: 0, holder: Some(holder), compound: None }
    }

    /// Returns the same view (meta and strides) of another `holder`, with `shift` bytes added to its offset. A graph
    /// uses this to move an operand to another buffer, or from a placeholder to real memory.
    pub(crate) fn rebased(&self, holder: &Holder, shift: isize) -> Self {
        let mut rebased = self.clone();
        (rebased.holder, rebased.offset) =
            (Some(holder.clone()), self.offset.wrapping_add_signed(shift));
        rebased
    }

    /// The memory of a dense tensor, if there is any.
    #[inline]
    pub fn holder(&self) -> Option<&Holder> {
        self.holder.as_ref()
    }

    /// Whether the tensor has memory, even an empty block. One from `without_data` has none until it is allocated.
    pub fn is_initialized(&self) -> bool {
        self.location().is_some()
    }

    /// Whether both have the very same holder, whether or not their elements overlap.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        self.holder.is_some() && self.holder == other.holder
    }

    /// Whether both see the same elements of one holder in the same way.
    pub fn is_same_view(&self, other: &Self) -> bool {
        self.is_shared_with(other)
            && (self.meta(), self.strides(), self.offset())
                == (other.meta(), other.strides(), other.offset())
    }

    /// The size of the whole holder in bytes, or 0 without one.
    pub fn capacity(&self) -> usize {
        self.holder.as_ref().map_or(0, Holder::size)
    }

    /// Sets the dims of a contiguous tensor, and touches no memory. If the holder is then too small, reading the tensor
    /// is an error. Changing the size of dim 0 clears the LoD.
    pub fn resize(&mut self, dims: &[usize]) -> Result<()> {
        *self = in_op("resize", || self.resized(dims))?;
        Ok(())
    }

    /// Sets the tensor's dims, and takes a new holder if the present one is too small. Data is not carried over, and
    /// other tensors keep the old holder. A tensor without a holder only gets the new dims.
    pub fn resize_and_allocate(&mut self, dims: &[usize]) -> Result<()> {
        in_op("resize_and_allocate", || {
            let mut resized = self.resized(dims)?;
            if let Some(holder) = &self.holder
                && resized.readable().is_err()
            {
                resized = Self::new_in(&holder.allocator()?, resized.meta.clone())?;
            }
            *self = resized;
            Ok(())
        })
    }

    /// Sets the tensor's dtype, and gives it memory. It keeps its holder if that is large enough and in the allocator's
    /// place, and else gets a new one, in which it is contiguous. `requested` is the number of bytes to reserve, where
    /// 0 asks for just enough.
    pub fn allocate(
        &mut self,
        allocator: &Allocator,
        dtype: DType,
        requested: usize,
    ) -> Result<()> {
        in_op("allocate", || {
            self.check_dense()?;
            let meta = self.meta.with_dtype(dtype)?;
            let needed = meta.byte_size();
            ensure!(
                requested == 0 || requested >= needed,
                "requested",
                "{meta:?} needs {needed} bytes, not {requested}"
            );
            let bytes = needed.max(requested);

            let mut allocated = self.clone();
            allocated.meta = meta.clone();
            if allocated.readable().is_err()
                || self.location() != Some(allocator.place())
                || self.capacity().saturating_sub(self.offset) < requested
            {
                allocated = Self::row_major(meta, 0, Some(Holder::new(allocator, bytes)?));
            }
            *self = allocated;
            Ok(())
        })
    }

    fn resized(&self, dims: &[usize]) -> Result<Self> {
        if dims == self.dims() {
            return Ok(self.clone());
        }
        self.check_dense()?;
        ensure!(
            self.is_contiguous(),
            "dims",
            "cannot change the dims of a tensor that is not contiguous"
        );
        let meta = self.meta.with_dims(dims)?.with_rows_of(&self.meta);
        Ok(Self::row_major(meta, self.offset, self.holder.clone()))
    }

    fn row_major(meta: Meta, offset: usize, holder: Option<Holder>) -> Self {
        Self {
            strides: Layout::RowMajor.strides(meta.dims()),
            meta: meta.with_known_dims(),
            offset,
            holder,
            compound: None,
        }
    }
}
