//! Merges adjacent axes of strided tensors where it can, so that a loop over them has fewer and longer levels.

use smallvec::SmallVec;

use super::{Dims, Strides};

/// Simplifies a loop over tensors of shape `dims`, whose strides are `operands`. It puts the axes in `order`, drops
/// those of size 1, and merges neighbours that one stride can walk in every tensor. It returns the new dims, padded
/// with 1s to at least two, and changes `operands` to match.
pub fn merge_axes(dims: &[usize], order: &[usize], operands: &mut [Strides]) -> Dims {
    // For each merged axis: the innermost of the original axes in it, whose strides it takes, and its total size.
    let mut merged: SmallVec<[(usize, usize); 4]> = SmallVec::new();
    for &axis in order.iter().filter(|&&axis| dims[axis] != 1) {
        let continues = |outer: usize| {
            operands.iter().all(|strides| {
                strides[axis].checked_mul(dims[axis] as isize) == Some(strides[outer])
            })
        };
        match merged.last_mut() {
            Some((outer, size)) if continues(*outer) => {
                (*outer, *size) = (axis, *size * dims[axis])
            }
            _ => merged.push((axis, dims[axis])),
        }
    }

    let padding = 2usize.saturating_sub(merged.len());
    for strides in operands {
        let kept = merged.iter().map(|&(axis, _)| strides[axis]);
        *strides = std::iter::repeat_n(1, padding).chain(kept).collect();
    }
    std::iter::repeat_n(1, padding).chain(merged.iter().map(|&(_, size)| size)).collect()
}
