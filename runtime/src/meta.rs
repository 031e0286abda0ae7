//! What a tensor is apart from its memory: dims, dtype and LoD.

use std::fmt;

use crate::dtype::DType;
use crate::error::{Cause, Error, Result};
use crate::lod::Lod;
use crate::shape::{Dims, MAX_RANK, copy_of};

/// The dims, dtype and LoD of a tensor: what a shape rule takes and gives.
///
/// Every `Meta` is valid. Its rank is at most [`MAX_RANK`] and its size in bytes fits an `isize`,
/// even with each dim of 0 counted as 1, so arithmetic on its dims and strides cannot overflow.
#[derive(Eq)]
pub struct Meta {
    dims: Dims,
    numel: usize,
    lod: Lod,
    dtype: DType,
    unknown_axis: Option<u8>,
}

impl Meta {
    /// A meta with no LoD.
    pub fn new(dims: &[usize], dtype: DType) -> Result<Self> {
        let rank = dims.len();
        if rank > MAX_RANK {
            return Err(Error::invalid(format!("rank {rank} is above the limit of {MAX_RANK}")));
        }
        let bytes = dims.iter().try_fold(dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
        if bytes.is_none_or(|bytes| isize::try_from(bytes).is_err()) {
            return Err(Cause::TooLarge { dims: dims.to_vec(), dtype }.into());
        }
        Ok(Self::of_checked(Dims::from_slice(dims), dims.iter().product(), dtype))
    }

    /// Makes a meta with no LoD, and checks nothing. The caller knows that `dims` are valid and multiply to `numel`.
    #[inline(always)]
    pub(crate) fn of_checked(dims: Dims, numel: usize, dtype: DType) -> Self {
        Self { dims, numel, lod: Lod::default(), dtype, unknown_axis: None }
    }

    /// Returns a meta with these dims and this LoD, but another dtype.
    pub fn with_dtype(&self, dtype: DType) -> Result<Self> {
        let meta = Self::new(&self.dims, dtype)?;
        Ok(Self { lod: self.lod.clone(), unknown_axis: self.unknown_axis, ..meta })
    }

    /// Returns a meta with this dtype, other dims, and no LoD.
    pub fn with_dims(&self, dims: &[usize]) -> Result<Self> {
        Self::new(dims, self.dtype)
    }

    /// Returns this meta with `size` on `axis`. The LoD stays unless that is axis 0.
    ///
    /// # Panics
    /// If `axis` is not below the rank.
    pub fn with_dim(&self, axis: usize, size: usize) -> Result<Self> {
        let mut dims = self.dims.clone();
        dims[axis] = size;
        let meta = self.with_dims(&dims)?;
        Ok(if axis == 0 { meta } else { meta.with_rows_of(self) })
    }

    /// For a shape rule: marks the size of `axis` as known only once the kernel runs. The kernel takes that output as
    /// [`Unsized`](crate::kernel::Unsized), and sets the size. Until then the size counts as 0.
    ///
    /// # Panics
    /// If `axis` is not below the rank.
    pub fn with_unknown_dim(&self, axis: usize) -> Result<Self> {
        Ok(Self { unknown_axis: Some(axis as u8), ..self.with_dim(axis, 0)? })
    }

    /// The axis whose size only the kernel can tell, if a shape rule has marked one. A tensor's own meta never has one.
    pub fn unknown_axis(&self) -> Option<usize> {
        self.unknown_axis.map(usize::from)
    }

    /// Clears the `unknown_axis` that a shape rule may have set, since every size of a real tensor is known.
    pub(crate) fn with_known_dims(self) -> Self {
        Self { unknown_axis: None, ..self }
    }

    /// Returns this meta with the LoD of `other` if the two have the same size on dim 0, and otherwise unchanged.
    #[must_use]
    pub fn with_rows_of(mut self, other: &Self) -> Self {
        if self.dims.first() == other.dims.first() {
            self.lod = other.lod.clone();
        }
        self
    }

    /// Sets the LoD. It is an error unless it groups exactly as many rows as dim 0 has, or has no levels.
    pub fn set_lod(&mut self, lod: Lod) -> Result<()> {
        if let Some(rows) = lod.rows() {
            crate::ensure!(
                self.dims.first() == Some(&rows),
                "lod",
                "the last level ends at {rows}, which is not dim 0 of shape {:?}",
                self.dims
            );
        }
        self.lod = lod;
        Ok(())
    }

    /// The size of each axis.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements, which is 1 at rank 0.
    #[inline]
    pub fn numel(&self) -> usize {
        self.numel
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of the elements, in bytes.
    #[inline]
    pub fn byte_size(&self) -> usize {
        self.numel * self.dtype.size()
    }

    /// How the rows on dim 0 group into sequences.
    #[inline]
    pub fn lod(&self) -> &Lod {
        &self.lod
    }
}

// `Clone` and `PartialEq` are written by hand because the derived ones call `memcpy` and `memcmp`, which shows in the
// time of a small op.
impl Clone for Meta {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { dims: copy_of(&self.dims), lod: self.lod.clone(), ..*self }
    }
}

impl PartialEq for Meta {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.rank(), self.unknown_axis)
            == (other.dtype, other.rank(), other.unknown_axis)
            && self.dims.iter().zip(&other.dims).all(|(a, b)| a == b)
            && self.lod == other.lod
    }
}

impl fmt::Debug for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.dims)?;
        if !self.lod.levels().is_empty() {
            write!(f, " with LoD {:?}", self.lod.levels())?;
        }
        Ok(())
    }
}
