//! Working along one axis of a contiguous tensor.

use std::ops::Range;

use opwright::cpu::parallel::{self, Tile};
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

    /// Cuts `values`, which must not be empty, into tiles of whole lanes, one for each task of a parallel loop. A tile's
    /// columns are inner indices. Tensors that differ only in `len` are cut alike for the same `lane_cost`.
    pub(crate) fn tiles<T: Send>(
        self,
        values: &mut [T],
        lane_cost: usize,
    ) -> impl Iterator<Item = Tile<'_, T>> {
        const LEAST_COLUMNS: usize = 16;
        let outer = values.len() / self.block_len();
        let lanes = parallel::items_per_task(outer * self.inner, lane_cost);
        // Memory is fastest in long runs, so the columns are cut only as far as it takes to give each thread some.
        let share = self.inner.div_ceil(parallel::threads().div_ceil(outer));
        let columns = share.max(lanes).next_multiple_of(LEAST_COLUMNS);
        parallel::tiles(values, self.inner, [lanes.div_ceil(self.inner) * self.len, columns])
    }

    /// The outer indices of the lanes that `tile` has any of.
    pub(crate) fn blocks_of<T>(self, tile: &Tile<'_, T>) -> Range<usize> {
        tile.rows().start / self.len..tile.rows().end.div_ceil(self.len)
    }
}
