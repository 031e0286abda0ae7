//! The axes along which the rows of a row kernel run.

use super::{Axis, Dims};
use crate::ensure;
use crate::error::Result;

/// Which axes of a tensor with a value for each element make up one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowAxes {
    /// A bit for each axis, counted from the last, so that it also holds for a tensor that is broadcast.
    from_last: u32,
    /// Whether a tensor with a value for each row still has those axes, with size 1.
    are_kept: bool,
}

impl RowAxes {
    pub(crate) const LAST: Self = Self { from_last: 1, are_kept: false };

    /// These `axes` of a tensor of rank `rank`, or all of them if the list is empty. A tensor of rank 0 counts as one
    /// row of one element. An error blames `argument`.
    pub(crate) fn new(
        argument: &'static str,
        axes: &[i64],
        rank: usize,
        are_kept: bool,
    ) -> Result<Self> {
        let mut from_last = if axes.is_empty() { ((1u64 << rank) - 1) as u32 } else { 0 };
        for &axis in axes {
            let index = axis.resolve_as(argument, rank.max(1))?;
            let bit = 1 << (rank.max(1) - 1 - index);
            ensure!(from_last & bit == 0, argument, "{axes:?} names axis {index} twice");
            from_last |= bit;
        }
        Ok(Self { from_last, are_kept })
    }

    pub(crate) fn contains(self, axis: usize, rank: usize) -> bool {
        self.from_last >> (rank - 1 - axis) & 1 == 1
    }

    pub(crate) fn are_kept(self) -> bool {
        self.are_kept
    }

    /// The dims of a tensor with a value for each row of a tensor with `dims`.
    pub(crate) fn reduced(self, dims: &[usize]) -> Dims {
        let kept = |(axis, &dim): (usize, &usize)| match self.contains(axis, dims.len()) {
            true => self.are_kept.then_some(1),
            false => Some(dim),
        };
        dims.iter().enumerate().filter_map(kept).collect()
    }

    /// The number of elements in a row of a tensor with `dims`.
    pub(crate) fn width(self, dims: &[usize]) -> usize {
        let along = (0..dims.len()).filter(|&axis| self.contains(axis, dims.len()));
        along.fold(1, |width: usize, axis| width.saturating_mul(dims[axis]))
    }
}
