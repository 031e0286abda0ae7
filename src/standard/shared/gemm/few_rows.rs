//! A product of very few rows, as in one step of a language model.
//!
//! Each element of the right operand is used only a few times, so packing it would cost more than
//! the arithmetic. Where its columns are contiguous, each result is instead one dot product, read
//! straight from memory in the dtype that it is stored in.

use std::iter::zip;

use opwright::cpu::parallel::{self, Tile};
use opwright::cpu::prefetch;
use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, dispatch, level};
use opwright::prelude::*;

use super::{Factor, Product, TASK_COLUMNS, work};

const MOST_ROWS: usize = 4;
/// Columns that share each load of the row.
const COLUMNS: usize = 4;

impl<C: Factor> Product<'_, C> {
    /// `None` if the product is not of that kind.
    pub(super) fn compute_few_rows(&self, out: &mut [C]) -> Option<Result<()>> {
        let is_one_run = matches!(self.runs, [run] if run.len > 0);
        if self.row_starts.len() > MOST_ROWS || self.groups > 1 || !is_one_run {
            return None;
        }
        if let Some(column) = self.right.columns::<C>() {
            return Some(self.dot_products(column, |value| value, out));
        }
        let widen = |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16).cast();
        Some(self.dot_products(self.right.columns()?, widen, out))
    }

    fn dot_products<'c, W: Element>(
        &self,
        column: impl Fn(usize) -> &'c [W] + Copy + Sync,
        widen: impl Fn(W) -> C + Copy + Sync,
        out: &mut [C],
    ) -> Result<()> {
        let (rows, [depth, columns]) = (self.row_starts.len(), self.right.dims());
        let tiles = parallel::tiles(out, columns, [rows, TASK_COLUMNS]);
        parallel::try_for_each(tiles, work(rows, depth, columns), |(): &mut (), mut tile| {
            dispatch!(level(), simd => self.dot_tile(simd, column, widen, &mut tile));
            Ok(())
        })
    }

    #[inline(always)]
    fn dot_tile<'c, S: Simd, W: Element>(
        &self,
        simd: S,
        column: impl Fn(usize) -> &'c [W],
        widen: impl Fn(W) -> C + Copy,
        tile: &mut Tile<'_, C>,
    ) {
        let (run, columns) = (self.runs[0], tile.columns());
        for first in columns.clone().step_by(COLUMNS) {
            // Past the tile's edge, the last column is computed again and not stored.
            let at = |index: usize| column((first + index).min(columns.end - 1));
            let group = [at(0), at(1), at(2), at(3)];
            for row in tile.rows() {
                let left = &self.left[self.row_starts[row] + run.offset..][..run.len];
                let sums = dots(simd, left, group, widen);
                let out = &mut tile.row_mut(row)[first - columns.start..];
                for (index, (out, sum)) in zip(out, sums).enumerate() {
                    *out = self.bias.map_or(sum, |bias| sum + bias[first + index]);
                }
            }
        }
    }
}

#[inline(always)]
fn dots<S: Simd, C: Factor, W: Element>(
    simd: S,
    row: &[C],
    columns: [&[W]; COLUMNS],
    widen: impl Fn(W) -> C,
) -> [C; COLUMNS] {
    let lanes = <C::Native<S> as SimdBase<S>>::LEN;
    let whole = row.len() / lanes * lanes;
    let mut sums = [C::Native::<S>::splat(simd, C::default()); COLUMNS];
    for start in (0..whole).step_by(lanes) {
        let left: C::Native<S> = SimdBase::from_slice(simd, &row[start..][..lanes]);
        for (sum, column) in zip(&mut sums, columns) {
            let values = &column[start..][..lanes];
            // In a weight matrix, this is the same place in the group after the next.
            prefetch(values, 2 * COLUMNS * row.len());
            let right = C::Native::<S>::from_fn(
                simd,
                #[inline(always)]
                |lane| widen(values[lane]),
            );
            *sum = left.mul_add(right, *sum);
        }
    }
    let mut totals = [C::default(); COLUMNS];
    for (total, (sum, column)) in zip(&mut totals, zip(sums, columns)) {
        *total = sum.reduce_sum();
        for (&left, &right) in zip(&row[whole..], &column[whole..]) {
            *total += left * widen(right);
        }
    }
    totals
}
