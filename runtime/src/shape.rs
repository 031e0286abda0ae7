//! Dims, strides, layouts and axes: the arithmetic of shapes, with no memory behind it.
//!
//! Dims always keep their logical order (N, C, H, W for images). A layout is an order of strides,
//! so changing it never changes a result.

use std::cmp::Reverse;
use std::fmt;

use smallvec::{SmallVec, smallvec};

use crate::error::{Error, Result};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 32;

/// The most axes whose dims or strides need no allocation.
pub(crate) const INLINE_RANK: usize = 4;

/// The size of each axis, or a list of axes.
pub type Dims = SmallVec<[usize; INLINE_RANK]>;

/// How many elements apart the neighbours along each axis are.
pub type Strides = SmallVec<[isize; INLINE_RANK]>;

/// Copies dims or strides. A short list goes through registers, where `SmallVec` would call `memcpy`.
#[inline(always)]
pub(crate) fn copy_of<T: Copy + Default>(values: &[T]) -> SmallVec<[T; INLINE_RANK]> {
    if values.len() > INLINE_RANK {
        return SmallVec::from_slice(values);
    }
    let at = |index: usize| values.get(index).copied().unwrap_or_default();
    SmallVec::from_buf_and_len([at(0), at(1), at(2), at(3)], values.len())
}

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
    pub(crate) fn packs(self, dims: &[usize], strides: &[isize]) -> bool {
        match self {
            Self::RowMajor => is_packed(dims, strides, 0..dims.len()),
            Self::ChannelsLast => is_packed(dims, strides, self.axis_order(dims.len())),
        }
    }

    /// Whether the axes lie in this layout's order, gaps or not.
    pub(crate) fn orders(self, dims: &[usize], strides: &[isize]) -> bool {
        let moving = self.axis_order(dims.len()).into_iter().filter(|&axis| dims[axis] > 1);
        moving.map(|axis| Reverse(strides[axis].unsigned_abs())).is_sorted()
    }

    /// The layout that the strides show: row-major unless only channels-last fits.
    pub(crate) fn of(dims: &[usize], strides: &[isize]) -> Self {
        let is_ordered = |layout: Self| layout.orders(dims, strides);
        if is_ordered(Self::ChannelsLast)
            && !is_ordered(Self::RowMajor)
            && !is_expanded(dims, strides)
        {
            Self::ChannelsLast
        } else {
            Self::RowMajor
        }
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
pub(crate) fn packed_strides(dims: &[usize], order: &[usize]) -> Strides {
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
pub(crate) fn memory_order(strides: &[isize]) -> Dims {
    let mut order: Dims = (0..strides.len()).collect();
    order.sort_by_key(|&axis| Reverse(strides[axis].unsigned_abs()));
    order
}

/// Whether some axis repeats its elements.
pub(crate) fn is_expanded(dims: &[usize], strides: &[isize]) -> bool {
    dims.iter().zip(strides).any(|(&dim, &stride)| dim > 1 && stride == 0)
}

/// The strides of a copy whose axes lie in the same order. A stride of 0 shows no order.
pub(crate) fn strides_without_gaps(dims: &[usize], strides: &[isize]) -> Strides {
    if is_expanded(dims, strides) || Layout::RowMajor.orders(dims, strides) {
        return Layout::RowMajor.strides(dims);
    }
    packed_strides(dims, &memory_order(strides))
}

/// Whether each axis steps over everything inside it, which proves that no two indices share an
/// address. Views of a packed tensor pass unless they are expanded.
pub(crate) fn is_nested(dims: &[usize], strides: &[isize]) -> bool {
    let mut span = 1usize;
    let nested =
        memory_order(strides).into_iter().rev().filter(|&axis| dims[axis] > 1).all(|axis| {
            let stride = strides[axis].unsigned_abs();
            let clears = stride >= span;
            span = span.saturating_add(stride.saturating_mul(dims[axis] - 1));
            clears
        });
    nested || dims.contains(&0)
}

/// The dims that `a` and `b` broadcast to, by NumPy's rules.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut dims = Dims::from_slice(long);
    for (dim, &other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        if *dim == 1 {
            *dim = other;
        } else if other != 1 && other != *dim {
            return Err(Error::invalid(format!("shape {b:?} does not broadcast with {a:?}")));
        }
    }
    Ok(dims)
}

/// The strides that read a tensor as if it had the dims `target`.
pub fn broadcast_strides(dims: &[usize], strides: &[isize], target: &[usize]) -> Result<Strides> {
    let refusal = || Error::invalid(format!("shape {dims:?} does not broadcast to {target:?}"));
    let added = target.len().checked_sub(dims.len()).ok_or_else(refusal)?;
    let mut result: Strides = smallvec![0; target.len()];
    for (axis, (&dim, &stride)) in dims.iter().zip(strides).enumerate() {
        if dim == target[added + axis] {
            result[added + axis] = stride;
        } else if dim != 1 {
            return Err(refusal());
        }
    }
    Ok(result)
}

/// Checks that the `len` indices from `start` lie on an axis of size `dim`.
pub(crate) fn check_range(start: usize, len: usize, axis: usize, dim: usize) -> Result<()> {
    if start.checked_add(len).is_some_and(|end| end <= dim) {
        return Ok(());
    }
    Err(Error::invalid(format!("{len} indices from {start} do not fit axis {axis} of size {dim}")))
}

/// An axis of a tensor. A negative one counts from the end.
pub trait Axis: Copy {
    /// The axis as an index below `rank`. The error blames the argument `axis`.
    fn resolve(self, rank: usize) -> Result<usize> {
        self.resolve_as("axis", rank)
    }

    /// As [`Axis::resolve`], for an argument with another name.
    fn resolve_as(self, argument: &'static str, rank: usize) -> Result<usize>;
}

macro_rules! axis {
    ($($type:ty),*) => {$(
        impl Axis for $type {
            fn resolve_as(self, argument: &'static str, rank: usize) -> Result<usize> {
                let (axis, count) = (self as i128, rank as i128);
                crate::ensure!(
                    (-count..count).contains(&axis),
                    argument,
                    "axis {axis} is out of range for rank {rank}"
                );
                Ok(axis.rem_euclid(count) as usize)
            }
        }
    )*};
}
axis!(i32, i64, isize, usize);

/// The element offsets of a strided block, in row-major order of its indices.
#[derive(Clone, Debug)]
pub struct Offsets<'a> {
    dims: &'a [usize],
    strides: &'a [isize],
    index: Dims,
    offset: usize,
    remaining: usize,
}

impl<'a> Offsets<'a> {
    /// Walks `dims` by `strides`, starting at `origin`.
    pub fn new(dims: &'a [usize], strides: &'a [isize], origin: usize) -> Self {
        let index = smallvec![0; dims.len()];
        Self { dims, strides, index, offset: origin, remaining: dims.iter().product() }
    }
}

impl Iterator for Offsets<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.offset;
        for ((index, &dim), &stride) in self.index.iter_mut().zip(self.dims).zip(self.strides).rev()
        {
            if *index + 1 < dim {
                *index += 1;
                self.offset = self.offset.wrapping_add_signed(stride);
                break;
            }
            self.offset = self.offset.wrapping_add_signed(-stride * *index as isize);
            *index = 0;
        }
        Some(current)
    }

    /// Jumps, so `skip` takes the same time however far it goes.
    fn nth(&mut self, skipped: usize) -> Option<usize> {
        self.remaining = self.remaining.saturating_sub(skipped);
        let mut carry = if self.remaining == 0 { 0 } else { skipped };
        for ((index, &dim), &stride) in self.index.iter_mut().zip(self.dims).zip(self.strides).rev()
        {
            if carry == 0 {
                break;
            }
            let (before, sum) = (*index, *index + carry);
            (carry, *index) = (sum / dim, sum % dim);
            self.offset =
                self.offset.wrapping_add_signed(stride * (*index as isize - before as isize));
        }
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broadcasting_aligns_the_last_axes() {
        let cases = [
            (&[][..], &[2, 3][..], Some(&[2, 3][..])),
            (&[4, 1], &[3], Some(&[4, 3])),
            (&[1, 0], &[5, 1], Some(&[5, 0])),
            (&[3, 2], &[3], None),
        ];
        for (a, b, want) in cases {
            assert_eq!(broadcast(a, b).ok().as_deref(), want, "{a:?} with {b:?}");
            assert_eq!(broadcast(b, a).ok().as_deref(), want, "{b:?} with {a:?}");
        }
    }

    #[test]
    fn offsets_step_and_jump_alike() {
        let want = [2, 1, 0, 12, 11, 10];
        for skipped in 0..8 {
            let found: Vec<_> = Offsets::new(&[2, 1, 3], &[10, 7, -1], 2).skip(skipped).collect();
            assert_eq!(found, want[skipped.min(6)..]);
        }
        assert_eq!(Offsets::new(&[2, 0], &[1, 1], 0).nth(1), None);
    }
}
