//! The matrix product behind the tuned `matmul`, `linear`, `conv2d` and `attention`.
//!
//! The left operand is never packed. Each of its rows is a start in memory plus a list of runs that
//! all rows share, which describes a row of a matrix and a window of an image alike. The right
//! operand is packed, and cast if need be, a block at a time, just before the block is used and
//! while it fits the second-level cache.
//!
//! Every element is summed in the same order however the work is cut, so results do not depend on
//! the number of threads.

mod few_rows;
mod microkernel;
mod rows;

use std::ops::Range;

use opwright::cpu::parallel::{self, Tile};
use opwright::cpu::simd::{Simd, SimdFloatElement, dispatch, level};
use opwright::kernel::{Matrix, cast_slice, same_type_mut};
use opwright::memory::{Scratch, try_extend};
use opwright::prelude::*;

pub(crate) use microkernel::MAX_ROWS;
use microkernel::Panel;
pub(crate) use rows::Rows;

/// The columns that one task computes.
const TASK_COLUMNS: usize = 64;
/// The size of a packed block of the right operand.
const BLOCK_BYTES: usize = 192 << 10;
/// A task packs its own blocks, which takes as long as computing about ten rows.
const LEAST_TASK_ROWS: usize = 96;

/// `f32` or `f64`.
pub(crate) trait Factor:
    Float<Mask = bool> + Element<Compute = Self> + SimdFloatElement
{
}
impl<C: Float<Mask = bool> + Element<Compute = C> + SimdFloatElement> Factor for C {}

/// An element that is multiplied as a [`Factor`].
pub(crate) trait GemmElement: Element<Compute: Factor> {}
impl<T: Element<Compute: Factor>> GemmElement for T {}

/// Contiguous elements of a row, counted from its start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// `left * right + bias`.
pub(crate) struct Product<'a, C> {
    pub(crate) left: &'a [C],
    /// Where in `left` each row starts.
    pub(crate) row_starts: &'a [usize],
    /// Together as long as `right` has rows.
    pub(crate) runs: &'a [Run],
    pub(crate) right: Matrix<'a>,
    pub(crate) bias: Option<&'a [C]>,
    /// The columns come in this many groups, and each group reads `left` a further `group_offset` on.
    pub(crate) groups: usize,
    pub(crate) group_offset: usize,
}

/// Some rows of the right operand, and the parts of the runs that meet them.
struct Block {
    depth: Range<usize>,
    runs: Vec<Run>,
}

impl<C: Factor> Product<'_, C> {
    /// Writes the row-major result.
    pub(crate) fn compute(&self, out: &mut [C]) -> Result<()> {
        if let Some(result) = self.compute_few_rows(out) {
            return result;
        }
        let (blocks, [depth, columns]) = (self.blocks()?, self.right.dims());
        let tiles = parallel::tiles(out, columns, [self.task_rows(), TASK_COLUMNS]);
        let work = work(self.row_starts.len(), depth, columns);
        parallel::try_for_each(tiles, work, |packed: &mut Option<Scratch<C>>, mut tile| {
            let packed = match packed {
                Some(packed) => packed,
                None => packed.insert(Scratch::new(blocks[0].depth.len() * TASK_COLUMNS)?),
            };
            dispatch!(level(), simd => self.compute_tile(simd, &blocks, packed, &mut tile));
            Ok(())
        })
    }

    /// All rows, unless there are too few columns to keep the threads busy.
    fn task_rows(&self) -> usize {
        let (rows, threads) = (self.row_starts.len(), parallel::threads());
        let wanted_tasks = if threads == 1 { 1 } else { 4 * threads };
        let cuts = wanted_tasks.div_ceil(self.right.dims()[1].div_ceil(TASK_COLUMNS));
        rows.div_ceil(cuts.min(rows / LEAST_TASK_ROWS).max(1))
    }

    /// At least one, of even depths.
    fn blocks(&self) -> Result<Vec<Block>> {
        let depth = self.right.dims()[0];
        let count = depth.div_ceil(BLOCK_BYTES / (TASK_COLUMNS * size_of::<C>())).max(1);
        let block_depth = depth.div_ceil(count).next_multiple_of(16);

        let mut blocks = vec![Block { depth: 0..0, runs: Vec::new() }];
        for &(mut run) in self.runs {
            while run.len > 0 {
                let block = blocks.last_mut().expect("there is a first block");
                let (len, end) = (run.len.min(block_depth - block.depth.len()), block.depth.end);
                if len == 0 {
                    try_extend(&mut blocks, [Block { depth: end..end, runs: Vec::new() }])?;
                    continue;
                }
                try_extend(&mut block.runs, [Run { offset: run.offset, len }])?;
                block.depth.end += len;
                run = Run { offset: run.offset + len, len: run.len - len };
            }
        }
        Ok(blocks)
    }

    #[inline(always)]
    fn compute_tile<S: Simd>(
        &self,
        simd: S,
        blocks: &[Block],
        packed: &mut [C],
        tile: &mut Tile<'_, C>,
    ) {
        let group_columns = self.right.dims()[1] / self.groups;
        let mut column = tile.columns().start;
        while column < tile.columns().end {
            let group = column / group_columns;
            let end = tile.columns().end.min((group + 1) * group_columns);
            let width = microkernel::panel_width::<S, C>(end - column);
            let columns = column..end.min(column + width);
            for (index, block) in blocks.iter().enumerate() {
                let packed = &mut packed[..block.depth.len() * width];
                if columns.len() < width {
                    // Stale values in the unused lanes could be subnormal, and slow.
                    packed.fill(C::default());
                }
                self.right.part(block.depth.clone(), columns.clone()).copy_to(packed, width);
                let panel = Panel {
                    left: &self.left[group * self.group_offset..],
                    runs: &block.runs,
                    packed,
                    width,
                    columns: columns.clone(),
                    bias: self.bias.map(|bias| &bias[columns.clone()]),
                    accumulates: index > 0,
                };
                for rows in even_parts(tile.rows(), MAX_ROWS) {
                    panel.multiply(simd, &self.row_starts[rows.clone()], rows.start, tile);
                }
            }
            column = columns.end;
        }
    }
}

/// The cost of a product, in the elements of simple work that threads are asked for by.
pub(crate) fn work(rows: usize, depth: usize, columns: usize) -> usize {
    (rows + 10).saturating_mul(depth).saturating_mul(columns) / 16
}

/// Cuts `range` into parts of at most `most`, whose lengths differ by at most one.
#[inline(always)]
pub(crate) fn even_parts(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(most);
    let (len, longer) = (range.len() / count, range.len() % count);
    let bound = move |part: usize| range.start + part * len + part.min(longer);
    (0..count).map(move |part| bound(part)..bound(part + 1))
}

/// Has `fill` compute `out` in the compute type, from which a 16-bit result is rounded once.
pub(crate) fn in_compute_type<T: GemmElement>(
    out: &mut [T],
    fill: impl FnOnce(&mut [T::Compute]) -> Result<()>,
) -> Result<()> {
    if let Some(out) = same_type_mut(out) {
        return fill(out);
    }
    let mut wide = Scratch::new(out.len())?;
    fill(&mut wide)?;
    cast_slice(&wide, out);
    Ok(())
}
