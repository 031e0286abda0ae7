//! Working along one axis of a contiguous tensor.

use opwright::prelude::*;

/// A row-major tensor seen as `[outer, len, inner]`. A *lane* is the `len` elements that share an
/// outer and an inner index; lanes are numbered in that order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes {
    pub(crate) len: usize,
    pub(crate) inner: usize,
}

impl Lanes {
    /// A tensor of rank 0 is one lane of one element.
    pub(crate) fn along(dims: &[usize], axis: i32) -> Result<Self> {
        let axis = axis.resolve(dims.len().max(1))?;
        let inner = dims.iter().skip(axis + 1).product();
        Ok(Self { len: dims.get(axis).copied().unwrap_or(1), inner })
    }

    /// The elements with one outer index.
    pub(crate) fn block_len(self) -> usize {
        self.len * self.inner
    }

    /// Where the elements of a lane are.
    pub(crate) fn offsets(self, lane: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        let start = lane / self.inner * self.block_len() + lane % self.inner;
        (0..self.len).map(move |index| start + index * self.inner)
    }
}
