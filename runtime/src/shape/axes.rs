//! Fewer, longer axes for a loop over several strided operands.

use smallvec::SmallVec;

use super::{Dims, Strides};

/// Puts the axes in `order`, drops those of size 1, and merges neighbours that every operand steps
/// through evenly. Each of `operands` is replaced by its strides for the returned dims, of which
/// there are at least two.
pub fn merge_axes(dims: &[usize], order: &[usize], operands: &mut [Strides]) -> Dims {
    // Each merged axis is known by its innermost member, whose strides it keeps.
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
