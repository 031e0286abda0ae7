//! Products that skip the zeros of the left operand, which after a ReLU are half of it or more.
//!
//! Each sum gets its other terms in the same order as in `outer.rs`, so the choice changes only the time.

mod estimate;
mod nonzeros;

use std::ops::Range;

use opwright::cpu::simd::vectorize;
use opwright::kernel::{BLOCK_COLUMNS, Task};
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::addend::Addend;
use super::blocks::Depth;
use super::microkernel::groups;
use super::{Access, Factor, Left, Product, Right};
pub(crate) use estimate::time_share;
use nonzeros::Nonzeros;
pub(crate) use nonzeros::strip_columns;

/// In a product with less work, the time of sampling the left operand would show.
const LEAST_WORK: usize = 1 << 16;

impl<'a, C: Factor> Product<'a, C> {
    /// Whether a sample of the left operand shows that skipping its zeros saves time.
    pub(super) fn has_many_zeros(&self) -> bool {
        let (rows, runs) = (self.starts.len(), self.runs);
        let is_large = rows > 0 && self.work() >= LEAST_WORK;
        let Some(left) = is_large.then(|| self.skippable()).flatten() else { return false };
        let run = |index: usize| {
            let (start, run) = (self.starts[index / runs.len()], runs[index % runs.len()]);
            &left[start + run.offset..][..run.len]
        };
        time_share(rows, self.right, rows * runs.len(), run) < 1.0
    }

    /// The left operand's memory, if the operands allow its zeros to be skipped.
    fn skippable(&self) -> Option<&'a [C]> {
        let Left::Wide(left) = self.left else { return None };
        let has_panels = match self.right {
            Right::Panels { .. } => self.right.dtype() == C::DTYPE,
            Right::Matrix(_) => self.access() == Access::Packed,
        };
        (has_panels && self.groups == 1).then_some(left)
    }

    /// The most rows and columns of a task, for so many `threads`.
    pub(super) fn task_for_skipping(&self, threads: usize) -> (usize, usize) {
        let (rows, columns) = (self.starts.len(), self.right.dims()[1]);
        let width = strip_columns::<C>().unwrap_or(BLOCK_COLUMNS);
        // The sums stay in the second-level cache. A task that packs for itself needs more rows to make up for that.
        let most_rows = if matches!(self.right, Right::Panels { .. }) { 240 } else { 720 };
        // Where there are enough rows each thread has its own, as in a dense product. Else they are cut only to keep it busy.
        let down = rows.div_ceil(most_rows).next_multiple_of(threads.min(rows / 90).max(1));
        let needed = threads.div_ceil(columns.div_ceil(width)).min(rows / 24);
        // Each task finds the zeros of its rows, so it takes several strips if enough tasks remain.
        let strips = (down * columns.div_ceil(width) / (4 * threads)).max(1);
        (rows.div_ceil(down.max(needed)), width * strips)
    }

    /// Writes the first of the task's column groups, for these rows of the right operand, and returns how many it wrote. It
    /// stops where no whole strip is left, or at one that may not be finite: zero times an infinity is not zero.
    pub(super) fn write_skipping_zeros(
        &self,
        depth: &Depth<'_>,
        addend: Addend<'_, C>,
        task: &mut Task<'_, C>,
    ) -> Result<usize> {
        let (rows, all) = (task.rows(), task.columns());
        let width = strip_columns::<C>().filter(|&width| width <= all.len());
        let (Some(left), Some(width)) = (self.skippable(), width) else { return Ok(0) };
        let nonzeros = Nonzeros::new(left, &self.starts[rows.clone()], depth)?;
        let (mut sums, mut room, mut written) = (Scratch::new(rows.len() * width)?, None, 0);
        for columns in groups(all.clone(), width).take(all.len() / width) {
            let strip = self.right.in_panels(depth.rows.clone(), columns.clone(), &mut room)?;
            let next = self.next_strip(&depth.rows, [&columns, &all]);
            nonzeros.multiply(strip, next, &mut sums);
            // The first row skips nothing.
            if !sums[..width].iter().all(|sum| sum.is_finite()) {
                break;
            }
            for group in groups(columns.clone(), BLOCK_COLUMNS) {
                let sums = &sums[group.start - columns.start..];
                task.write(group.clone(), &mut |block| {
                    vectorize(
                        #[inline(always)]
                        || {
                            for row in block.tile.rows() {
                                let sums = &sums[(row - rows.start) * width..][..BLOCK_COLUMNS];
                                let out = &mut block.tile.row_mut(row)[..BLOCK_COLUMNS];
                                addend.store_each([row, group.start], sums, out);
                            }
                        },
                    );
                });
                written += 1;
            }
        }
        Ok(written)
    }

    /// The address of the strip after the one of these `rows` and `columns`, if the right operand is read in place. A task
    /// takes `all` its columns before it goes deeper, and the next task is likely to have the columns after them.
    fn next_strip(&self, rows: &Range<usize>, [columns, all]: [&Range<usize>; 2]) -> Option<usize> {
        let [top, left] = match (columns.end < all.end, rows.end < self.right.dims()[0]) {
            (true, _) => [rows.start, columns.end],
            (false, true) => [rows.end, all.start],
            (false, false) => [0, all.end],
        };
        matches!(self.right, Right::Panels { .. }).then(|| self.right.address([top, left]))
    }
}
