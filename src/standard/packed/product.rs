//! Rows times panels. As in `gemm`, a row is a start and some runs, and is read where it lies.

use std::ops::Range;

use opwright::cpu::parallel::{self, Tile};
use opwright::cpu::prefetch;
use opwright::cpu::simd::{Select, Simd, SimdBase, SimdFloat, dispatch, f32x16, level};

use super::{Epilogue, PANEL};
use crate::standard::shared::gemm::{MAX_ROWS, Run, even_parts, work};

/// The rows and the columns of a task. Between them, both operands and the result stay in the cache.
const TASK: [usize; 2] = [204, 4 * PANEL];

/// A weight up to this size stays in the cache as a whole, so a task takes few rows and all columns.
const SMALL_WEIGHT_BYTES: usize = 256 << 10;
const FEW_ROWS: usize = 48;

/// One step along the depth of a panel.
pub(super) type Line = [f32; PANEL];

pub(super) struct Product<'a> {
    pub(super) left: &'a [f32],
    /// Together as long as a panel.
    pub(super) runs: &'a [Run],
    pub(super) panels: &'a [Line],
    pub(super) depth: usize,
}

/// Where the sums go.
pub(super) trait Sink {
    /// Is called while the sums for this row and panel are computed, so that what `put` needs can be prefetched.
    #[inline(always)]
    fn expect(&mut self, _row: usize, _panel: usize) {}

    fn put<S: Simd>(&mut self, row: usize, panel: usize, sums: f32x16<S>);
}

impl Product<'_> {
    /// Writes the row-major result, whose rows start at `starts` in the left operand.
    pub(super) fn compute(&self, starts: &[usize], epilogue: Epilogue<'_>, out: &mut [f32]) {
        let (rows, columns) = (starts.len(), out.len() / starts.len());
        let is_small = size_of_val(self.panels) <= SMALL_WEIGHT_BYTES && rows >= 4 * FEW_ROWS;
        let [most_rows, width] = if is_small { [FEW_ROWS, columns] } else { TASK };
        let tiles = parallel::tiles(out, columns, [rows.div_ceil(rows.div_ceil(most_rows)), width]);
        let work = work(rows, self.depth, columns);
        let Ok(()) = parallel::try_for_each(tiles, work, |(): &mut (), tile| {
            let rows = tile.rows();
            let panels = tile.columns().start / PANEL..tile.columns().end.div_ceil(PANEL);
            let mut sink = Stored { tile, epilogue, columns };
            dispatch!(level(), simd => self.multiply(simd, rows, |row| starts[row], panels, self.depth, &mut sink));
            Ok::<(), std::convert::Infallible>(())
        });
    }

    /// The panel that is needed next starts `ahead` lines further on, and is prefetched meanwhile.
    #[inline(always)]
    pub(super) fn multiply<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        start: impl Fn(usize) -> usize + Copy,
        panels: Range<usize>,
        ahead: usize,
        sink: &mut impl Sink,
    ) {
        let mut first = panels.start;
        while first < panels.end {
            // Six rows by four panels fill AVX-512's registers, and six by one AVX2's.
            if size_of::<S::f32s>() == size_of::<Line>() && panels.end - first >= 4 {
                self.multiply_panels::<S, 4>(simd, rows.clone(), start, first, 4 * ahead, sink);
                first += 4;
            } else {
                self.multiply_panels::<S, 1>(simd, rows.clone(), start, first, ahead, sink);
                first += 1;
            }
        }
    }

    #[inline(always)]
    fn multiply_panels<S: Simd, const PANELS: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
        start: impl Fn(usize) -> usize + Copy,
        first: usize,
        ahead: usize,
        sink: &mut impl Sink,
    ) {
        // Weights come from memory. The groups of rows each prefetch a share of the next panel, so that none waits.
        let step = (PANELS * PANEL).div_ceil(rows.len().div_ceil(MAX_ROWS));
        for (index, group) in even_parts(rows, MAX_ROWS).enumerate() {
            let distance = (first * self.depth + ahead) * PANEL + index * step * self.depth;
            let upcoming = Prefetch { distance, step };
            // Each size is a function of its own, so that it has all the registers.
            macro_rules! with_rows {
                ($rows:literal) => {
                    simd.vectorize(
                        #[inline(always)]
                        || {
                            self.multiply_group::<S, $rows, PANELS>(
                                simd,
                                group.clone(),
                                start,
                                first,
                                upcoming,
                                sink,
                            )
                        },
                    )
                };
            }
            match group.len() {
                1 | 2 => with_rows!(2),
                3 | 4 => with_rows!(4),
                5 => with_rows!(5),
                _ => with_rows!(6),
            }
        }
    }

    /// If there are fewer than `ROWS`, the last is computed again and not stored.
    #[inline(always)]
    fn multiply_group<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        group: Range<usize>,
        start: impl Fn(usize) -> usize,
        first: usize,
        mut upcoming: Prefetch,
        sink: &mut impl Sink,
    ) {
        let zero = f32x16::splat(simd, 0.0);
        let (mut sums, mut starts, mut done) = ([[zero; PANELS]; ROWS], [0; ROWS], 0);
        for (row, slot) in starts.iter_mut().enumerate() {
            *slot = start((group.start + row).min(group.end - 1));
        }
        group
            .clone()
            .for_each(|row| (first..first + PANELS).for_each(|panel| sink.expect(row, panel)));
        let floats = &self.panels.as_flattened()[..1];
        for &Run { offset, len } in self.runs {
            let (mut rows, mut lines) = ([&self.left[..0]; ROWS], [&self.panels[..0]; PANELS]);
            for (slice, start) in rows.iter_mut().zip(starts) {
                *slice = &self.left[start + offset..][..len];
            }
            for (panel, slice) in lines.iter_mut().enumerate() {
                *slice = &self.panels[(first + panel) * self.depth + done..][..len];
            }
            for depth in 0..len {
                prefetch(floats, upcoming.distance);
                upcoming.distance += upcoming.step;
                let mut right = [zero; PANELS];
                for panel in 0..PANELS {
                    right[panel] = f32x16::load_array_ref(simd, &lines[panel][depth]);
                }
                for row in 0..ROWS {
                    let left = f32x16::splat(simd, rows[row][depth]);
                    for panel in 0..PANELS {
                        sums[row][panel] = left.mul_add(right[panel], sums[row][panel]);
                    }
                }
            }
            done += len;
        }
        // The sums stay in registers only if every index into them is a constant.
        let mut stored = [[[0.0; PANEL]; PANELS]; ROWS];
        for row in 0..ROWS {
            for panel in 0..PANELS {
                sums[row][panel].store_array(&mut stored[row][panel]);
            }
        }
        for (row, lines) in group.zip(&stored) {
            for (panel, line) in (first..).zip(lines) {
                sink.put(row, panel, f32x16::load_array_ref(simd, line));
            }
        }
    }
}

/// Which floats of the panels to prefetch: the first, and then one every `step`.
#[derive(Clone, Copy)]
struct Prefetch {
    distance: usize,
    step: usize,
}

/// A part of a row-major result.
pub(super) struct Stored<'a> {
    pub(super) tile: Tile<'a, f32>,
    pub(super) epilogue: Epilogue<'a>,
    pub(super) columns: usize,
}

impl Sink for Stored<'_> {
    #[inline(always)]
    fn expect(&mut self, row: usize, panel: usize) {
        let skipped = panel * PANEL - self.tile.columns().start;
        prefetch(&self.tile.row_mut(row)[..1], skipped);
        if let Some(residual) = self.epilogue.residual {
            prefetch(&residual[..1], row * self.columns + panel * PANEL);
        }
    }

    #[inline(always)]
    fn put<S: Simd>(&mut self, row: usize, panel: usize, mut sums: f32x16<S>) {
        let (column, simd) = (panel * PANEL, sums.simd);
        let (at, skipped) = (row * self.columns + column, column - self.tile.columns().start);
        let out = &mut self.tile.row_mut(row)[skipped..];
        let Some(out) = out.first_chunk_mut::<PANEL>() else {
            return store_part(&self.epilogue, &sums.to_array(), at, column, out);
        };
        if let Some(bias) = self.epilogue.bias {
            sums += f32x16::from_slice(simd, &bias[column..][..PANEL]);
        }
        if let Some(residual) = self.epilogue.residual {
            sums += f32x16::from_slice(simd, &residual[at..][..PANEL]);
        }
        if self.epilogue.relu {
            let zero = f32x16::splat(simd, 0.0);
            sums = sums.simd_lt(zero).select(zero, sums);
        }
        sums.store_array(out);
    }
}

#[inline(never)]
fn store_part(epilogue: &Epilogue<'_>, sums: &Line, at: usize, column: usize, out: &mut [f32]) {
    for (lane, out) in out.iter_mut().enumerate() {
        *out = epilogue.of_one(sums[lane], at + lane, column + lane);
    }
}

/// The definition: one element of the product of `values` with column `column` of the panels.
pub(super) fn dot(
    values: impl Iterator<Item = f32>,
    panels: &[f32],
    depth: usize,
    column: usize,
) -> f32 {
    let weight = |step: usize| panels[(column / PANEL * depth + step) * PANEL + column % PANEL];
    values.enumerate().fold(0.0, |sum, (step, value)| sum + value * weight(step))
}
