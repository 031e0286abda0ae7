//! 3 by 3 convolution with fewer multiplications, by Winograd's algorithm.
//!
//! Tiles of the image and the filters are evaluated at some points, multiplied point by point, which is one
//! matrix product for each, and interpolated back. For 4 by 4 results that takes 36 products in place of 144.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use opwright::cpu::parallel::{self, Tile};
use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, dispatch, f32x16, level};
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::product::{Line, Product, Sink, Stored};
use super::{Epilogue, PANEL};
use crate::standard::conv::{Convolution, indices};
use crate::standard::shared::gemm::Run;
use crate::standard::shared::window::Window;

/// With 0, their negatives and infinity, the points for 4 by 4 results. They round less than 1 and 2 do.
const A: f32 = 0.625;
const B: f32 = 1.5;

/// With fewer tiles, reading the larger filters takes longer than the products that they save.
const LEAST_TILES: usize = 12;

/// The tiles and the filters of a task.
const TASK_TILES: usize = 30;
const TASK_FILTERS: usize = 4 * PANEL;

pub(super) fn can_compute(conv: &Convolution) -> bool {
    let fits = |window: Window| {
        (window.taps, window.stride, window.dilation) == (3, 1, 1) && window.padding <= 2
    };
    let fills_panels = conv.channels.is_multiple_of(PANEL) && conv.filters.is_multiple_of(PANEL);
    fits(conv.rows) && fits(conv.columns) && fills_panels
}

/// The side of the tiles that are the fastest, if any are faster than the plain way.
pub(super) fn best_tile(conv: &Convolution) -> Option<i32> {
    let has_enough = |&tile: &usize| {
        conv.rows.output().div_ceil(tile) * conv.columns.output().div_ceil(tile) >= LEAST_TILES
    };
    [4, 2].into_iter().find(has_enough).filter(|_| can_compute(conv)).map(|tile| tile as i32)
}

#[infer_meta(implements = crate::ops::packed::winograd_filters_meta)]
fn winograd_filters_meta(weight: &Meta, tile: i32) -> Result<Meta> {
    ensure!(matches!(tile, 2 | 4), "tile", "expected 2 or 4, found {tile}");
    let &[filters, channels, 3, 3] = weight.dims() else {
        let cause = format!("expected shape [out, C, 3, 3], found {:?}", weight.dims());
        return Err(Error::invalid_argument("weight", cause));
    };
    weight.with_dims(&[(tile as usize + 2).pow(2), filters, channels])
}

#[kernel(implements = crate::ops::packed::winograd_filters, dtypes = [f32])]
fn winograd_filters(weight: In<f32>, tile: i32, mut out: Out<f32>) {
    let finite: &[f64] =
        if tile == 2 { &[0.0, 1.0, -1.0] } else { &[0.0, A, -A, B, -B].map(f64::from) };
    let weights_at = |&point: &f64| {
        let scale: f64 =
            finite.iter().filter(|&&other| other != point).map(|other| point - other).product();
        [1.0, point, point * point].map(|power| power / scale)
    };
    let points: Vec<_> = finite.iter().map(weights_at).chain([[0.0, 0.0, 1.0]]).collect();
    let filters = weight.as_chunks::<9>().0;
    parallel::for_each_rows(&mut out, filters.len(), 9 * filters.len(), |first, matrices| {
        for (point, matrix) in (first..).zip(matrices.chunks_mut(filters.len())) {
            let (down, across) = (points[point / points.len()], points[point % points.len()]);
            let factors: [f64; 9] = std::array::from_fn(|tap| down[tap / 3] * across[tap % 3]);
            for (out, taps) in matrix.iter_mut().zip(filters) {
                let terms = taps.iter().zip(factors).map(|(&tap, factor)| f64::from(tap) * factor);
                *out = terms.sum::<f64>() as f32;
            }
        }
    });
}

/// The side of the tiles of results that these transformed `filters` are for.
pub(super) fn tile_of(conv: &Convolution, filters: &[Line]) -> usize {
    (filters.len() * PANEL / (conv.filters * conv.channels)).isqrt() - 2
}

/// False if a result is not finite before its epilogue. `out` is then arbitrary.
pub(super) fn compute_if_finite(
    conv: &Convolution,
    x: &[f32],
    filters: &[Line],
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) -> Result<bool> {
    let (image_len, out_len) = (x.len() / conv.images, out.len() / conv.images);
    for (image, out) in out.chunks_mut(out_len).enumerate() {
        let x = &x[image * image_len..][..image_len];
        let epilogue =
            Epilogue { residual: epilogue.residual.map(|it| &it[image * out_len..]), ..epilogue };
        let is_finite = match tile_of(conv, filters) {
            2 => Tiling::<4>::of(conv).compute(x, filters, epilogue, out),
            _ => Tiling::<6>::of(conv).compute(x, filters, epilogue, out),
        };
        if !is_finite? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// One image in tiles of `SIDE` by `SIDE`, each of which gives `SIDE - 2` by `SIDE - 2` results.
struct Tiling<'a, const SIDE: usize> {
    conv: &'a Convolution,
    down: usize,
    across: usize,
    /// How far apart the matrices of two points are. The extra line keeps them in different sets of the cache.
    point_len: usize,
}

impl<'a, const SIDE: usize> Tiling<'a, SIDE> {
    const STEP: usize = SIDE - 2;

    fn of(conv: &'a Convolution) -> Self {
        let [down, across] =
            [conv.rows, conv.columns].map(|window| window.output().div_ceil(Self::STEP));
        Self { conv, down, across, point_len: down * across * conv.channels + PANEL }
    }

    fn compute(
        &self,
        x: &[f32],
        filters: &[Line],
        epilogue: Epilogue<'_>,
        out: &mut [f32],
    ) -> Result<bool> {
        let Convolution { channels, filters: columns, .. } = *self.conv;
        let mut points = Scratch::new(SIDE * SIDE * self.point_len)?;
        let tiles_per_task =
            parallel::items_per_task(self.down * self.across, SIDE * SIDE * channels);
        let parts =
            parallel::tiles(&mut points, self.point_len, [SIDE * SIDE, tiles_per_task * channels]);
        parallel::for_each(
            parts,
            |mut part| dispatch!(level(), simd => self.evaluate(simd, x, &mut part)),
        );

        // A task has whole rows of tiles.
        let bands = (self.down * self.across).div_ceil(TASK_TILES).min(self.down);
        let pixels = self.down.div_ceil(bands) * Self::STEP * self.conv.columns.output();
        let is_finite = AtomicBool::new(true);
        let lines = SIDE * SIDE * self.down.div_ceil(bands) * self.across * TASK_FILTERS / PANEL;
        let tasks = parallel::tiles(out, columns, [pixels, TASK_FILTERS]);
        parallel::try_for_each(tasks, usize::MAX, |(): &mut (), tile| {
            let (mut products, mut sink) =
                (Scratch::new(lines)?, Stored { tile, epilogue, columns });
            if !dispatch!(level(), simd => self.compute_band(simd, &points, filters, &mut products, &mut sink))
            {
                is_finite.store(false, Relaxed);
            }
            Ok::<(), Error>(())
        })?;
        Ok(is_finite.into_inner())
    }

    /// `part` has a row for each point, and the channels of some tiles.
    #[inline(always)]
    fn evaluate<S: Simd>(&self, simd: S, x: &[f32], part: &mut Tile<'_, f32>) {
        let Convolution { channels, rows, columns, .. } = *self.conv;
        let (zero, first) = (f32x16::splat(simd, 0.0), part.columns().start);
        for tile in first / channels..(part.columns().end / channels).min(self.down * self.across) {
            let (top, left) = (tile / self.across * Self::STEP, tile % self.across * Self::STEP);
            let (mut ys, mut xs) = ([None; SIDE], [None; SIDE]);
            for at in 0..SIDE {
                ys[at] = rows.source(top, at).map(|y| y * columns.input * channels);
                xs[at] = columns.source(left, at).map(|x| x * channels);
            }
            for channel in (0..channels).step_by(PANEL) {
                let mut by_row = [[zero; SIDE]; SIDE];
                for (row, y) in ys.iter().enumerate() {
                    let (&Some(y), mut values) = (y, [zero; SIDE]) else { continue };
                    for (value, at) in values.iter_mut().zip(&xs) {
                        if let Some(at) = at {
                            *value = f32x16::from_slice(simd, &x[y + at + channel..][..PANEL]);
                        }
                    }
                    to_points(&mut values);
                    by_row.iter_mut().zip(&values).for_each(|(line, &value)| line[row] = value);
                }
                for (column, values) in by_row.iter_mut().enumerate() {
                    to_points(values);
                    for (row, value) in values.iter().enumerate() {
                        let line = part.row_mut(row * SIDE + column);
                        value.store_slice(&mut line[tile * channels + channel - first..][..PANEL]);
                    }
                }
            }
        }
    }

    /// The products and the results for the pixels and the filters of `sink`. False if one is not finite.
    #[inline(always)]
    fn compute_band<S: Simd>(
        &self,
        simd: S,
        points: &[f32],
        filters: &[Line],
        products: &mut [Line],
        sink: &mut Stored<'_>,
    ) -> bool {
        let (channels, [.., height, width]) = (self.conv.channels, self.conv.out_dims());
        let (band, per_point) = (Self::STEP * width, filters.len() / (SIDE * SIDE));
        let tiles = sink.tile.rows().start / band * self.across
            ..sink.tile.rows().end.div_ceil(band) * self.across;
        let panels = sink.tile.columns().start / PANEL..sink.tile.columns().end / PANEL;
        for point in 0..SIDE * SIDE {
            let (left, runs) =
                (&points[point * self.point_len..], &[Run { offset: 0, len: channels }]);
            let product =
                Product { left, runs, panels: &filters[point * per_point..], depth: channels };
            let mut kept = Kept {
                lines: &mut products[point..],
                first: [tiles.start, panels.start],
                panels: panels.len(),
                points: SIDE * SIDE,
            };
            let start = |tile| tile * channels;
            product.multiply(simd, tiles.clone(), start, panels.clone(), per_point, &mut kept);
        }

        let zero = f32x16::splat(simd, 0.0);
        let mut residue = zero;
        let positions = indices([tiles.len(), panels.len()]);
        for ([tile, panel], lines) in positions.zip(products.chunks_exact(SIDE * SIDE)) {
            let (tile, mut by_row) = (tiles.start + tile, [[zero; SIDE]; SIDE]);
            for (row, lines) in lines.chunks_exact(SIDE).enumerate() {
                let mut values = [zero; SIDE];
                for (value, line) in values.iter_mut().zip(lines) {
                    *value = f32x16::load_array_ref(simd, line);
                }
                interpolate(&mut values);
                let results = by_row.iter_mut().zip(&values[..Self::STEP]);
                results.for_each(|(line, &value)| line[row] = value);
            }
            let (top, left) = (tile / self.across * Self::STEP, tile % self.across * Self::STEP);
            for (x, values) in (left..width).zip(&mut by_row[..Self::STEP]) {
                interpolate(values);
                for (y, &value) in (top..height).zip(&values[..Self::STEP]) {
                    residue = value.mul_add(zero, residue);
                    sink.put(y * width + x, panels.start + panel, value);
                }
            }
        }
        residue.reduce_sum() == 0.0
    }
}

/// The products of one point, among those of the others: by tile, then by panel, then by point.
struct Kept<'a> {
    lines: &'a mut [Line],
    /// The first tile, and the first panel.
    first: [usize; 2],
    panels: usize,
    points: usize,
}

impl Sink for Kept<'_> {
    #[inline(always)]
    fn put<S: Simd>(&mut self, row: usize, panel: usize, sums: f32x16<S>) {
        let index = (row - self.first[0]) * self.panels + panel - self.first[1];
        sums.store_array(&mut self.lines[index * self.points]);
    }
}

/// One line of a tile, at the points.
#[inline(always)]
fn to_points<S: Simd, const SIDE: usize>(d: &mut [f32x16<S>; SIDE]) {
    match &mut d[..] {
        [d0, d1, d2, d3] => (*d0, *d1, *d2, *d3) = (*d2 - *d0, *d2 + *d1, *d2 - *d1, *d3 - *d1),
        [d0, d1, d2, d3, d4, d5] => {
            let (even_a, odd_a) = (d2.mul_add(-B * B, *d4), d1.mul_add(-B * B, *d3));
            let (even_b, odd_b) = (d2.mul_add(-A * A, *d4), d1.mul_add(-A * A, *d3));
            *d0 = d0.mul_add(A * A * B * B, d2.mul_add(-A * A - B * B, *d4));
            *d5 = d1.mul_add(A * A * B * B, d3.mul_add(-A * A - B * B, *d5));
            (*d1, *d2) = (odd_a.mul_add(A, even_a), odd_a.mul_add(-A, even_a));
            (*d3, *d4) = (odd_b.mul_add(B, even_b), odd_b.mul_add(-B, even_b));
        }
        _ => unreachable!("a tile has 4 or 6 on a side"),
    }
}

/// From the points to the results of one line, which are all but the last two.
#[inline(always)]
fn interpolate<S: Simd, const SIDE: usize>(m: &mut [f32x16<S>; SIDE]) {
    match &mut m[..] {
        [m0, m1, m2, m3] => (*m0, *m1) = (*m0 + *m1 + *m2, *m1 - *m2 + *m3),
        [m0, m1, m2, m3, m4, m5] => {
            let (even_a, odd_a, even_b, odd_b) = (*m1 + *m2, *m1 - *m2, *m3 + *m4, *m3 - *m4);
            *m0 = *m0 + even_a + even_b;
            *m1 = odd_a.mul_add(A, odd_b * B);
            *m2 = even_a.mul_add(A * A, even_b * (B * B));
            *m3 = odd_a.mul_add(A * A * A, odd_b.mul_add(B * B * B, *m5));
        }
        _ => unreachable!("a tile has 4 or 6 on a side"),
    }
}
