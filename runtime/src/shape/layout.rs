//! Orders of axes in memory.
//!
//! Dims always keep their logical order (N, C, H, W for images). A layout is an order of strides,
//! so changing it never changes a result.

use std::cmp::Reverse;
use std::fmt;

use smallvec::smallvec;

use super::{Dims, Strides};
use crate::sort::sorted_indices;

/// An order of axes in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// The last axis varies fastest: NCHW for images.
    RowMajor,
    /// Axis 1 varies fastest: NHWC or NDHWC. At ranks other than 4 and 5 it is row-major.
    ChannelsLast,
}

impl Layout {
    /// The axes, from the slowest to the fastest.
    pub(crate) fn axis_order(self, rank: usize) -> Dims {
        let mut order: Dims = (0..rank).collect();
        if self == Self::ChannelsLast && matches!(rank, 4 | 5) {
            order[1..].rotate_left(1);
        }
        order
    }

    /// The strides of a tensor without gaps in this layout.
    pub fn strides(self, dims: &[usize]) -> Strides {
        packed_strides(dims, &self.axis_order(dims.len()))
    }

    /// Whether the strides are this layout's, without gaps. Where axes have size 1, both layouts
    /// can hold at once.
    #[inline(always)]
    pub fn packs(self, dims: &[usize], strides: &[isize]) -> bool {
        match self {
            Self::RowMajor => is_packed(dims, strides, 0..dims.len()),
            Self::ChannelsLast => is_packed(dims, strides, self.axis_order(dims.len())),
        }
    }

    /// Whether the strides shrink from this layout's slowest axis to its fastest, with or without gaps in memory.
    pub(crate) fn orders(self, dims: &[usize], strides: &[isize]) -> bool {
        let moving = self.axis_order(dims.len()).into_iter().filter(|&axis| dims[axis] > 1);
        moving.map(|axis| Reverse(strides[axis].unsigned_abs())).is_sorted()
    }

    /// Returns the layout that the strides show: row-major unless only channels-last fits.
    pub(crate) fn of(dims: &[usize], strides: &[isize]) -> Self {
        let is_channels_last = Self::ChannelsLast.orders(dims, strides)
            && !Self::RowMajor.orders(dims, strides)
            && !is_expanded(dims, strides);
        if is_channels_last { Self::ChannelsLast } else { Self::RowMajor }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RowMajor => "row-major",
            Self::ChannelsLast => "channels-last",
        })
    }
}

/// Gapless strides for axes that lie in `order`, slowest first. A dim of 0 counts as 1.
fn packed_strides(dims: &[usize], order: &[usize]) -> Strides {
    let mut strides: Strides = smallvec![0; dims.len()];
    let mut stride = 1;
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        stride *= dims[axis].max(1) as isize;
    }
    strides
}

/// Whether the axes lie in `order` without gaps. The stride of a dim of 1 does not matter.
#[inline(always)]
pub(crate) fn is_packed(
    dims: &[usize],
    strides: &[isize],
    order: impl IntoIterator<Item = usize, IntoIter: DoubleEndedIterator>,
) -> bool {
    let mut expected = 1;
    for axis in order.into_iter().rev() {
        if dims[axis] != 1 && strides[axis] != expected {
            return dims.contains(&0);
        }
        expected *= dims[axis] as isize;
    }
    true
}

/// The axes from the largest stride to the smallest.
pub fn memory_order(strides: &[isize]) -> Dims {
    let step = |axis: usize| strides[axis].unsigned_abs();
    sorted_indices(strides.len(), &|a, b| step(b).cmp(&step(a)))
}

/// Whether two sets of strides place each element alike. They may differ on axes of size 1, on which no step is taken.
pub fn strides_agree(dims: &[usize], a: &[isize], b: &[isize]) -> bool {
    (0..dims.len()).all(|axis| dims[axis] == 1 || a[axis] == b[axis])
}

/// Whether the tensor is a broadcast view: some axis longer than 1 has stride 0, and so repeats its elements.
pub(crate) fn is_expanded(dims: &[usize], strides: &[isize]) -> bool {
    dims.iter().zip(strides).any(|(&dim, &stride)| dim > 1 && stride == 0)
}

/// Returns gapless strides with the axes in the same order in memory as under `strides`. A broadcast view, which has a
/// stride of 0, has no such order, and gets row-major strides.
pub fn strides_without_gaps(dims: &[usize], strides: &[isize]) -> Strides {
    if is_expanded(dims, strides) || Layout::RowMajor.orders(dims, strides) {
        return Layout::RowMajor.strides(dims);
    }
    packed_strides(dims, &memory_order(strides))
}

/// Whether each axis's stride steps past all the elements that the axes with smaller strides reach. If so, no two
/// indices share an address. This holds for every view of a gapless tensor, except a broadcast one.
pub fn is_nested(dims: &[usize], strides: &[isize]) -> bool {
    let mut span = 1usize;
    let mut axes = memory_order(strides).into_iter().rev().filter(|&axis| dims[axis] > 1);
    let nested = axes.all(|axis| {
        let stride = strides[axis].unsigned_abs();
        let clears = stride >= span;
        span = span.saturating_add(stride.saturating_mul(dims[axis] - 1));
        clears
    });
    nested || dims.contains(&0)
}
