//! Views: other dims, strides and offsets on the same holder.
//!
//! A view keeps the LoD as long as it leaves the rows on dim 0 as they are.

use std::ops::{Bound, RangeBounds};

use smallvec::smallvec;

use super::Tensor;
use crate::ensure;
use crate::error::{Result, in_op};
use crate::meta::Meta;
use crate::shape::{Axis, Dims, Layout, Strides, broadcast_strides, check_range};

impl Tensor {
    /// The same elements, in row-major order, with other dims. It is a view where the strides
    /// allow one, and otherwise a copy.
    pub fn reshape(&self, dims: &[usize]) -> Result<Self> {
        in_op("reshape", || self.reshape_to(dims))
    }

    /// Merges the axes from `first` to `last`, both included, as [`Tensor::reshape`] would.
    pub fn flatten(&self, first: impl Axis, last: impl Axis) -> Result<Self> {
        in_op("flatten", || {
            let dims = if self.rank() == 0 { &[1] } else { self.dims() };
            let (first, last) =
                (first.resolve_as("first", dims.len())?, last.resolve_as("last", dims.len())?);
            ensure!(first <= last, "last", "axis {last} comes before axis {first}");
            self.reshape_to(
                &[&dims[..first], &[dims[first..=last].iter().product()], &dims[last + 1..]]
                    .concat(),
            )
        })
    }

    /// Removes `axis` if its size is 1.
    pub fn squeeze(&self, axis: impl Axis) -> Result<Self> {
        in_op("squeeze", || {
            let axis = axis.resolve(self.rank())?;
            if self.dims()[axis] == 1 { self.without_axis(axis) } else { Ok(self.clone()) }
        })
    }

    /// Inserts an axis of size 1, which becomes `axis` of the result.
    pub fn unsqueeze(&self, axis: impl Axis) -> Result<Self> {
        in_op("unsqueeze", || {
            let mut dims = Dims::from_slice(self.dims());
            dims.insert(axis.resolve(self.rank() + 1)?, 1);
            self.reshape_to(&dims)
        })
    }

    /// Swaps two axes.
    pub fn transpose(&self, a: impl Axis, b: impl Axis) -> Result<Self> {
        in_op("transpose", || {
            let mut axes: Dims = (0..self.rank()).collect();
            axes.swap(a.resolve_as("a", self.rank())?, b.resolve_as("b", self.rank())?);
            self.permuted(&axes)
        })
    }

    /// Swaps the last two axes.
    pub fn t(&self) -> Result<Self> {
        self.transpose(-2, -1)
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this tensor.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        in_op("permute", || {
            let rank = self.rank();
            let is_permutation = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
            ensure!(is_permutation, "axes", "{axes:?} is not an order of the {rank} axes");
            self.permuted(axes)
        })
    }

    /// A view of the `len` indices from `start` on `axis`.
    pub fn narrow(&self, axis: impl Axis, start: usize, len: usize) -> Result<Self> {
        in_op("narrow", || self.stepped(axis.resolve(self.rank())?, start, len, 1))
    }

    /// The rows from `begin` up to `end`, on dim 0.
    pub fn slice(&self, begin: usize, end: usize) -> Result<Self> {
        in_op("slice", || self.sliced(0.resolve(self.rank())?, begin..end, 1))
    }

    /// Every `step`th index of `range` on `axis`. A negative step starts at the range's last index
    /// and goes back: `slice_axis(0, .., -1)` is NumPy's `[::-1]`.
    pub fn slice_axis(
        &self,
        axis: impl Axis,
        range: impl RangeBounds<usize>,
        step: isize,
    ) -> Result<Self> {
        in_op("slice_axis", || self.sliced(axis.resolve(self.rank())?, range, step))
    }

    /// Reverses `axis`.
    pub fn flip(&self, axis: impl Axis) -> Result<Self> {
        in_op("flip", || self.sliced(axis.resolve(self.rank())?, .., -1))
    }

    /// The elements at `index` on `axis`, without that axis.
    pub fn select(&self, axis: impl Axis, index: usize) -> Result<Self> {
        in_op("select", || {
            let axis = axis.resolve(self.rank())?;
            let dim = self.dims()[axis];
            ensure!(index < dim, "index", "{index} is out of range for axis {axis} of size {dim}");
            self.stepped(axis, index, 1, 1)?.without_axis(axis)
        })
    }

    /// Broadcasts to `dims`: new leading axes, and axes of size 1, repeat with a stride of 0.
    #[doc(alias = "broadcast_as")]
    pub fn expand(&self, dims: &[usize]) -> Result<Self> {
        in_op("expand", || {
            let meta = self.meta.with_dims(dims)?;
            let strides = broadcast_strides(self.dims(), &self.strides, dims)?;
            self.with_strides(meta, strides, dims.len() == self.rank())
        })
    }

    /// Reshapes the tensor to `dims` without copying, or returns `None` if its strides do not allow that.
    pub(crate) fn reshaped_view(&self, dims: &[usize]) -> Result<Option<Self>> {
        let meta = self.meta.with_dims(dims)?;
        let (found, count) = (meta.numel(), self.numel());
        ensure!(
            found == count,
            "dims",
            "shape {dims:?} holds {found} elements, but {:?} holds {count}",
            self.dims()
        );
        let strides = if self.is_contiguous() {
            Some(Layout::RowMajor.strides(dims))
        } else {
            reshaped_strides(self.dims(), &self.strides, dims)
        };
        strides.map(|strides| self.with_strides(meta, strides, true)).transpose()
    }

    pub(crate) fn reshape_to(&self, dims: &[usize]) -> Result<Self> {
        match self.reshaped_view(dims)? {
            Some(view) => Ok(view),
            None => self.row_major_copy()?.reshape_to(dims),
        }
    }

    fn with_strides(&self, meta: Meta, strides: Strides, keeps_rows: bool) -> Result<Self> {
        self.check_dense()?;
        Ok(self.restrided(if keeps_rows { meta.with_rows_of(&self.meta) } else { meta }, strides))
    }

    /// A view with another meta and strides, from the same first element. The caller knows that it fits the holder.
    pub(super) fn restrided(&self, meta: Meta, strides: Strides) -> Self {
        Self { meta, strides, offset: self.offset, holder: self.holder.clone(), compound: None }
    }

    fn permuted(&self, axes: &[usize]) -> Result<Self> {
        if self.distribution().is_some() {
            self.permuted_everywhere(axes)
        } else {
            self.with_axes(axes)
        }
    }

    fn with_axes(&self, axes: &[usize]) -> Result<Self> {
        let dims: Dims = axes.iter().map(|&axis| self.dims()[axis]).collect();
        let strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        self.with_strides(self.meta.with_dims(&dims)?, strides, axes.first() == Some(&0))
    }

    fn without_axis(&self, removed: usize) -> Result<Self> {
        self.with_axes(&(0..self.rank()).filter(|&axis| axis != removed).collect::<Dims>())
    }

    fn sliced(&self, axis: usize, range: impl RangeBounds<usize>, step: isize) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.dims()[axis],
        };
        ensure!(start <= end, "range", "it starts at {start}, after its end at {end}");
        ensure!(step != 0, "step", "expected a step other than 0");
        self.stepped(axis, start, end - start, step)
    }

    /// A view of every `step`th index in `start..start + span` on `axis`. A negative `step` goes back from the end.
    fn stepped(&self, axis: usize, start: usize, span: usize, step: isize) -> Result<Self> {
        check_range(start, span, axis, self.dims()[axis])?;
        let len = span.div_ceil(step.unsigned_abs());
        let mut view =
            self.with_strides(self.meta.with_dim(axis, len)?, self.strides.clone(), false)?;
        if view.numel() > 0 {
            let first = if step < 0 { start + span - 1 } else { start };
            let bytes = first as isize * self.strides[axis] * self.dtype().size() as isize;
            view.offset = self.offset.wrapping_add_signed(bytes);
        }
        if len > 1 {
            view.strides[axis] *= step;
        }
        Ok(view)
    }
}

/// The strides with which a non-empty tensor of `dims` and `strides` can be reshaped to `new_dims` without a copy, if
/// any. Each new axis must lie within a run of old axes that steps evenly through memory.
fn reshaped_strides(dims: &[usize], strides: &[isize], new_dims: &[usize]) -> Option<Strides> {
    let mut old_axes = dims.iter().zip(strides).filter(|&(&dim, _)| dim != 1).rev();
    let mut new_strides: Strides = smallvec![0; new_dims.len()];
    // Both shapes are walked from the last axis. Old axes are merged into a *run* of evenly spaced elements until the
    // next new dim divides it. `run` counts the elements that no new axis has taken yet, and `stride` is their spacing.
    let (mut run, mut stride) = (1, 1isize);
    for (new_stride, &new_dim) in new_strides.iter_mut().zip(new_dims).rev() {
        while run % new_dim != 0 {
            let (&dim, &outer_stride) = old_axes.next()?;
            if run == 1 {
                stride = outer_stride;
            } else if stride.checked_mul(run as isize) != Some(outer_stride) {
                return None;
            }
            run *= dim;
        }
        *new_stride = stride;
        run /= new_dim;
        stride = if run == 1 { 1 } else { stride * new_dim as isize };
    }
    Some(new_strides)
}
