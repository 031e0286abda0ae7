//! The innermost loop: a few rows times a packed panel, with every sum held in a register.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::Tile;
use opwright::cpu::simd::{Simd, SimdBase, SimdFloat};

use super::{Factor, Run};

/// With four vectors a row this fills 24 of AVX-512's 32 registers, and with two, 12 of AVX2's 16.
pub(crate) const MAX_ROWS: usize = 6;

#[inline(always)]
fn lanes<S: Simd, C: Factor>() -> usize {
    <C::Native<S> as SimdBase<S>>::LEN
}

#[inline(always)]
fn has_32_registers<S: Simd>() -> bool {
    size_of::<S::f32s>() == 64 || cfg!(target_arch = "aarch64")
}

/// The width of the next panel, when `columns` are left: as many vectors as fit, or just one.
#[inline(always)]
pub(super) fn panel_width<S: Simd, C: Factor>(columns: usize) -> usize {
    let full = lanes::<S, C>() * if has_32_registers::<S>() { 4 } else { 2 };
    if 2 * columns > full { full } else { lanes::<S, C>() }
}

/// A packed part of the right operand, with what it is multiplied by and added to.
pub(super) struct Panel<'a, C> {
    pub(super) left: &'a [C],
    pub(super) runs: &'a [Run],
    /// Rows of `width` elements, one for each element of the runs.
    pub(super) packed: &'a [C],
    pub(super) width: usize,
    /// The result's columns. There may be fewer than `width`.
    pub(super) columns: Range<usize>,
    pub(super) bias: Option<&'a [C]>,
    /// Whether to add to the result, and not to the bias.
    pub(super) accumulates: bool,
}

impl<C: Factor> Panel<'_, C> {
    /// Computes the rows from `first_row` on, which start at `starts` in the left operand.
    #[inline(always)]
    pub(super) fn multiply<S: Simd>(
        &self,
        simd: S,
        starts: &[usize],
        first_row: usize,
        tile: &mut Tile<'_, C>,
    ) {
        if self.width == lanes::<S, C>() {
            self.multiply_vectors::<S, 1>(simd, starts, first_row, tile);
        } else if has_32_registers::<S>() {
            self.multiply_vectors::<S, 4>(simd, starts, first_row, tile);
        } else {
            self.multiply_vectors::<S, 2>(simd, starts, first_row, tile);
        }
    }

    #[inline(always)]
    fn multiply_vectors<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        starts: &[usize],
        first_row: usize,
        tile: &mut Tile<'_, C>,
    ) {
        // Each size is a function of its own, so that it has all the registers.
        match starts.len() {
            1 => simd.vectorize(
                #[inline(always)]
                || self.multiply_rows::<S, 1, VECTORS>(simd, starts, first_row, tile),
            ),
            2 | 3 => simd.vectorize(
                #[inline(always)]
                || self.multiply_rows::<S, 3, VECTORS>(simd, starts, first_row, tile),
            ),
            4 | 5 => simd.vectorize(
                #[inline(always)]
                || self.multiply_rows::<S, 5, VECTORS>(simd, starts, first_row, tile),
            ),
            _ => simd.vectorize(
                #[inline(always)]
                || self.multiply_rows::<S, MAX_ROWS, VECTORS>(simd, starts, first_row, tile),
            ),
        }
    }

    /// If there are fewer than `ROWS` starts, the last is computed again and not stored.
    #[inline(always)]
    fn multiply_rows<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        starts: &[usize],
        first_row: usize,
        tile: &mut Tile<'_, C>,
    ) {
        let lanes = lanes::<S, C>();
        let zero = C::Native::<S>::splat(simd, C::default());
        let mut sums = [[zero; VECTORS]; ROWS];
        let mut packed = self.packed;
        for run in self.runs {
            let mut rows = [&self.left[..0]; ROWS];
            for (row, slice) in rows.iter_mut().enumerate() {
                *slice = &self.left[starts[row.min(starts.len() - 1)] + run.offset..][..run.len];
            }
            let (panel, rest) = packed.split_at(run.len * VECTORS * lanes);
            packed = rest;
            for (depth, right) in zip(0..run.len, panel.chunks_exact(VECTORS * lanes)) {
                let mut vectors = [zero; VECTORS];
                for (index, vector) in vectors.iter_mut().enumerate() {
                    *vector = SimdBase::from_slice(simd, &right[index * lanes..][..lanes]);
                }
                for row in 0..ROWS {
                    let left = C::Native::<S>::splat(simd, rows[row][depth]);
                    for index in 0..VECTORS {
                        sums[row][index] = left.mul_add(vectors[index], sums[row][index]);
                    }
                }
            }
        }

        let first_column = self.columns.start - tile.columns().start;
        for (row, sums) in sums.into_iter().enumerate() {
            if row < starts.len() {
                let out = &mut tile.row_mut(first_row + row)[first_column..][..self.columns.len()];
                self.store(simd, sums, out);
            }
        }
    }

    #[inline(always)]
    fn store<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        sums: [C::Native<S>; VECTORS],
        out: &mut [C],
    ) {
        let lanes = lanes::<S, C>();
        if out.len() < VECTORS * lanes {
            return self.store_part(&sums.map(|sum| sum.to_array()), out);
        }
        for (index, mut sum) in sums.into_iter().enumerate() {
            let out = &mut out[index * lanes..][..lanes];
            if self.accumulates {
                sum += <C::Native<S> as SimdBase<S>>::from_slice(simd, out);
            } else if let Some(bias) = self.bias {
                let bias = &bias[index * lanes..][..lanes];
                sum += <C::Native<S> as SimdBase<S>>::from_slice(simd, bias);
            }
            sum.store_slice(out);
        }
    }

    #[inline(never)]
    fn store_part(&self, sums: &[impl AsRef<[C]>], out: &mut [C]) {
        for (column, (&sum, out)) in zip(sums.iter().flat_map(AsRef::as_ref), out).enumerate() {
            *out = if self.accumulates {
                sum + *out
            } else {
                self.bias.map_or(sum, |bias| sum + bias[column])
            };
        }
    }
}
