//! Convolution with one filter for each channel. As a matrix product it would use one vector lane; here the lanes are
//! channels.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::{self, Cuts, Tile};
use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, dispatch, level};
use opwright::kernel::{BLOCK_COLUMNS, Tiles};
use opwright::prelude::*;

use crate::standard::shared::gemm::Factor;

/// The windows whose sums are in registers together, with two vectors each.
const WINDOWS: usize = 6;

/// Writes a row for each window, which begins at one of `starts` in `images`. `weights` has a row for each of `taps`.
pub(super) fn depthwise<C: Factor>(
    images: &[C],
    starts: &[usize],
    taps: &[usize],
    weights: &[C],
    bias: Option<&[C]>,
    out: Tiles<'_, C>,
) -> Result<()> {
    let [rows, channels] = out.dims();
    let sum = Sum { images, starts, taps, weights, bias, channels };
    let row_cost = weights.len() / 16;
    let height = parallel::items_per_task(rows, row_cost).next_multiple_of(WINDOWS);
    let width = if height < rows { channels } else { BLOCK_COLUMNS };
    out.fill(Cuts { period: rows, height, width }, rows * row_cost, &|task| {
        for columns in task.column_groups() {
            task.write(
                columns,
                &mut |block| dispatch!(level(), simd => sum.write(simd, &mut block.tile)),
            );
        }
        Ok(())
    })
}

struct Sum<'a, C> {
    images: &'a [C],
    starts: &'a [usize],
    taps: &'a [usize],
    weights: &'a [C],
    bias: Option<&'a [C]>,
    channels: usize,
}

impl<C: Factor> Sum<'_, C> {
    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, tile: &mut Tile<'_, C>) {
        let (rows, columns, lanes) =
            (tile.rows(), tile.columns(), <C::Native<S> as SimdBase<S>>::LEN);
        for top in rows.clone().step_by(WINDOWS) {
            let (rows, mut first) = (top..rows.end.min(top + WINDOWS), columns.start);
            while columns.end - first >= 2 * lanes {
                self.vectors::<S, 2>(simd, rows.clone(), first, tile);
                first += 2 * lanes;
            }
            // The last vector overlaps the one before it.
            while first < columns.end && columns.len() >= lanes {
                self.vectors::<S, 1>(simd, rows.clone(), first.min(columns.end - lanes), tile);
                first += lanes;
            }
            for (row, channel) in rows.flat_map(|row| (first..columns.end).map(move |it| (row, it)))
            {
                let terms = zip(
                    self.taps,
                    self.weights[channel.min(self.weights.len())..].iter().step_by(self.channels),
                );
                let sum = terms.fold(C::default(), |sum, (tap, &weight)| {
                    sum + self.images[self.starts[row] + tap + channel] * weight
                });
                tile.row_mut(row)[channel - columns.start] =
                    self.bias.map_or(sum, |bias| sum + bias[channel]);
            }
        }
    }

    /// Computes `VECTORS` from the channel `first`. With fewer rows than fit, the last is computed again and not stored.
    #[inline(always)]
    fn vectors<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
        first: usize,
        tile: &mut Tile<'_, C>,
    ) {
        let lanes = <C::Native<S> as SimdBase<S>>::LEN;
        let start = |index: usize| self.starts[(rows.start + index).min(rows.end - 1)] + first;
        // With one length for all, one check of the bounds serves a tap.
        let reach = self.images.len().saturating_sub((0..WINDOWS).map(start).fold(0, usize::max));
        let mut windows = [self.images; WINDOWS];
        for (index, window) in windows.iter_mut().enumerate() {
            *window = &self.images[start(index).min(self.images.len())..][..reach];
        }
        let mut sums =
            [[<C::Native<S> as SimdBase<S>>::splat(simd, C::default()); VECTORS]; WINDOWS];
        for (&tap, weights) in zip(self.taps, self.weights.chunks_exact(self.channels)) {
            let weights = &weights[first..][..VECTORS * lanes];
            for index in 0..WINDOWS {
                let values = &windows[index][tap..][..VECTORS * lanes];
                for vector in 0..VECTORS {
                    sums[index][vector] = load(simd, values, vector)
                        .mul_add(load(simd, weights, vector), sums[index][vector]);
                }
            }
        }
        let skipped = first - tile.columns().start;
        for (index, sums) in sums.into_iter().enumerate() {
            if index < rows.len() {
                let out = &mut tile.row_mut(rows.start + index)[skipped..][..VECTORS * lanes];
                for (vector, mut sum) in sums.into_iter().enumerate() {
                    if let Some(bias) = self.bias {
                        sum += load(simd, &bias[first..], vector);
                    }
                    sum.store_slice(&mut out[vector * lanes..][..lanes]);
                }
            }
        }
    }
}

/// The vector of this number in `values`.
#[inline(always)]
fn load<S: Simd, C: Factor>(simd: S, values: &[C], vector: usize) -> C::Native<S> {
    let lanes = <C::Native<S> as SimdBase<S>>::LEN;
    SimdBase::from_slice(simd, &values[vector * lanes..][..lanes])
}
