//! Dims, strides, layouts and axes: the arithmetic of shapes, with no memory behind it.

mod axes;
mod extent;
mod layout;
mod offsets;
mod row_axes;

use smallvec::{SmallVec, smallvec};

pub use axes::merge_axes;
pub use extent::Extent;
pub use layout::{Layout, is_nested, memory_order, strides_agree, strides_without_gaps};
pub(crate) use layout::{is_expanded, is_packed};
pub use offsets::Offsets;
pub(crate) use row_axes::RowAxes;

use crate::error::{Error, Result};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 32;

/// `Dims` and `Strides` hold up to this many axes inline, without a heap allocation.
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
    SmallVec::from_buf_and_len(padded(values), values.len())
}

/// The first `INLINE_RANK` of `values`, followed by zeros if there are fewer.
#[inline(always)]
pub(crate) fn padded<T: Copy + Default>(values: &[T]) -> [T; INLINE_RANK] {
    let at = |index: usize| values.get(index).copied().unwrap_or_default();
    [at(0), at(1), at(2), at(3)]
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

/// The strides that broadcast a tensor of `dims` and `strides` to the shape `target`: 0 on each repeated axis.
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

    /// As [`Axis::resolve`], but the error blames the argument named `argument`.
    fn resolve_as(self, argument: &'static str, rank: usize) -> Result<usize>;
}

macro_rules! axis {
    ($($type:ty),*) => {$(
        impl Axis for $type {
            fn resolve_as(self, argument: &'static str, rank: usize) -> Result<usize> {
                let (axis, count) = (self as i128, rank as i128);
                let exists = (-count..count).contains(&axis);
                crate::ensure!(exists, argument, "axis {axis} is out of range for rank {rank}");
                Ok(axis.rem_euclid(count) as usize)
            }
        }
    )*};
}
axis!(i32, i64, isize, usize);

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
}
