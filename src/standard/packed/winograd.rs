//! 3 by 3 convolution with fewer multiplications, by Winograd's algorithm.
//!
//! Tiles of the image and the filters are evaluated at some points, multiplied point by point, which is one
//! matrix product for each, and interpolated back. For 4 by 4 results that takes 36 products in place of 144.

use std::iter::zip;
use std::ops::Range;
use std::sync::OnceLock;

use opwright::cpu::parallel::{self, Cuts, Tile};
use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, dispatch, f32x16, level};
use opwright::kernel::{BLOCK_COLUMNS, Matrix, Task, Tiles};
use opwright::memory::{Scratch, try_collect, try_extend};
use opwright::prelude::*;

use super::PANEL;
use super::accuracy::Peaks;
use crate::standard::conv::{Convolution, Windows};
use crate::standard::shared::gemm::{Left, Product, Right, Run};
use crate::standard::shared::window::Window;

/// With 0, their negatives and infinity, the points for 4 by 4 results, and without `-B` for 3 by 3. They round less than 1 and 2 do.
const A: f32 = 0.625;
const B: f32 = 1.5;

/// The sides of a tile of results.
const SIDES: [usize; 3] = [2, 3, 4];

/// With fewer tiles than this, reading a filter from memory takes longer than its products.
const MEMORY_BOUND_TILES: usize = 24;

/// About so many tiles are a task's, in whole rows of tiles.
const TASK_TILES: usize = 30;

pub(super) fn can_compute(conv: &Convolution) -> bool {
    let fits = |window: Window| {
        (window.taps, window.stride, window.dilation) == (3, 1, 1) && window.padding <= 2
    };
    let fills_panels = conv.channels.is_multiple_of(PANEL) && conv.filters.is_multiple_of(PANEL);
    fits(conv.rows) && fits(conv.columns) && fills_panels
}

/// The side of the tiles that are the fastest, if any are faster than the plain way. Larger ones take fewer products, but
/// have larger filters, and may reach further past the image.
pub(super) fn best_tile(conv: &Convolution) -> Option<i32> {
    let tiles =
        |side: usize| conv.rows.output().div_ceil(side) * conv.columns.output().div_ceil(side);
    let cost = |&side: &usize| (side + 2).pow(2) * tiles(side).max(MEMORY_BOUND_TILES);
    let best =
        SIDES.into_iter().filter(|&side| 2 * tiles(side) >= MEMORY_BOUND_TILES).min_by_key(cost);
    best.filter(|_| can_compute(conv)).map(|side| side as i32)
}

/// The number of points, if `found` is that for some side of a tile, and else one that is.
pub(super) fn points(found: usize) -> usize {
    SIDES.into_iter().map(|side| (side + 2).pow(2)).find(|&it| it == found).unwrap_or(36)
}

pub(super) fn filters_and_channels(weight: &Meta) -> Result<[usize; 2]> {
    let &[filters, channels, 3, 3] = weight.dims() else {
        let cause = format!("expected shape [out, C, 3, 3], found {:?}", weight.dims());
        return Err(Error::invalid_argument("weight", cause));
    };
    Ok([filters, channels])
}

#[infer_meta(implements = crate::ops::packed::winograd_filters_meta)]
fn winograd_filters_meta(weight: &Meta, tile: i32) -> Result<Meta> {
    ensure!(SIDES.contains(&(tile as usize)), "tile", "expected 2, 3 or 4, found {tile}");
    let [filters, channels] = filters_and_channels(weight)?;
    weight.with_dims(&[(tile as usize + 2).pow(2), filters, channels])
}

#[kernel(implements = crate::ops::packed::winograd_filters, dtypes = [f32])]
fn winograd_filters(weight: In<f32>, tile: i32, mut out: Out<f32>) {
    let finite: &[f64] = match tile {
        2 => &[0.0, 1.0, -1.0],
        _ => &[0.0, A, -A, B, -B].map(f64::from)[..tile as usize + 1],
    };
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

/// One convolution.
pub(super) struct Winograd<'a> {
    conv: &'a Convolution,
    x: &'a [f32],
    /// The panels of the filters, and those of the filters at each point.
    panels: &'a [f32],
    transformed: &'a [f32],
    gains: &'a [f32],
    bias: Option<&'a [f32]>,
    /// The side of a tile of results.
    step: usize,
    /// What the direct sum reads, once a task has needed it.
    direct: OnceLock<Result<(Left<'a, f32>, Windows)>>,
}

impl<'a> Winograd<'a> {
    /// `None` if the gains say that the filters do not suit.
    pub(super) fn new(
        conv: &'a Convolution,
        [x, panels, transformed, gains]: [&'a [f32]; 4],
        bias: Option<&'a [f32]>,
    ) -> Option<Self> {
        let (step, direct) =
            ((transformed.len() / (conv.filters * conv.channels)).isqrt() - 2, OnceLock::new());
        (!gains[0].is_nan()).then_some(Self {
            conv,
            x,
            panels,
            transformed,
            gains,
            bias,
            step,
            direct,
        })
    }

    /// Each task evaluates its tiles itself, and finds them in its cache. Threads divide the filters only if the tiles are few.
    pub(super) fn compute(&self, out: Tiles<'_, f32>) -> Result<()> {
        let ([images, filters, height, width], threads) =
            (self.conv.out_dims(), parallel::threads());
        let [down, across] = [height, width].map(|it| it.div_ceil(self.step));
        let fewest = (down * across).div_ceil(TASK_TILES).min(down);
        let is_even = fewest == 1 || (images * fewest).is_multiple_of(threads);
        let bands = if is_even { fewest } else { down.min(2 * fewest) };
        let wanted = threads.div_ceil(images * bands);
        let band = down.div_ceil(bands) * self.step * width;
        let cuts = Cuts { period: height * width, height: band, width: filters.div_ceil(wanted) };
        out.fill(cuts, usize::MAX, &|task| match self.step {
            2 => Band::<4>::of(self, task.rows()).compute(task),
            3 => Band::<5>::of(self, task.rows()).compute(task),
            _ => Band::<6>::of(self, task.rows()).compute(task),
        })
    }

    /// Replaces some `pixels` of `results` by what the direct sum gives.
    fn recompute(&self, pixels: &[usize], results: &mut Tile<'_, f32>) -> Result<()> {
        if pixels.is_empty() {
            return Ok(());
        }
        let direct =
            self.direct.get_or_init(|| Ok((self.conv.padded(self.x)?, self.conv.windows()?)));
        let (images, windows) = direct.as_ref().map_err(Error::clone)?;
        let (columns, dims) = (results.columns(), [self.conv.filter_len(), self.conv.filters]);
        let filters = Right::panels(Matrix::row_major(self.panels, PANEL), dims);
        let starts = Scratch::collect(pixels.iter().map(|&pixel| windows.starts[pixel]))?;
        let mut sums = Scratch::new(pixels.len() * columns.len())?;
        Product { starts: &starts, ..windows.product(images, filters, self.bias) }
            .write_to(Tile::new(&mut sums, columns.len(), 0..pixels.len(), columns.clone()))?;
        zip(pixels, sums.chunks(columns.len()))
            .for_each(|(&pixel, sums)| results.row_mut(pixel).copy_from_slice(sums));
        Ok(())
    }
}

/// Some rows of tiles of one image. A tile has `SIDE` by `SIDE` inputs, and `SIDE - 2` by `SIDE - 2` results.
struct Band<'w, 'a, const SIDE: usize> {
    whole: &'w Winograd<'a>,
    /// The numbers of its output pixels.
    pixels: Range<usize>,
    /// The image, and the first output row in it.
    image: &'a [f32],
    top: usize,
    /// The output rows, and the output columns.
    size: [usize; 2],
    across: usize,
    tiles: usize,
}

impl<'w, 'a, const SIDE: usize> Band<'w, 'a, SIDE> {
    const STEP: usize = SIDE - 2;
    const POINTS: usize = SIDE * SIDE;
    /// How far apart the products of two tiles are. The extra line keeps them in different sets of the cache.
    const TILE_LEN: usize = Self::POINTS * BLOCK_COLUMNS + PANEL;

    fn of(whole: &'w Winograd<'a>, pixels: Range<usize>) -> Self {
        let [images, _, height, width] = whole.conv.out_dims();
        let (line, image_len) = (pixels.start / width, whole.x.len() / images);
        let (size, across) = ([pixels.len() / width, width], width.div_ceil(Self::STEP));
        let image = &whole.x[line / height * image_len..][..image_len];
        Self {
            whole,
            pixels,
            image,
            top: line % height,
            size,
            across,
            tiles: size[0].div_ceil(Self::STEP) * across,
        }
    }

    /// How far apart the inputs at two points are, with an extra line as in [`Self::TILE_LEN`].
    fn point_len(&self) -> usize {
        self.tiles * self.whole.conv.channels + PANEL
    }

    /// The rows and the columns of a tile's results, in the band.
    #[inline(always)]
    fn results_of(&self, tile: usize) -> [Range<usize>; 2] {
        let corner = [tile / self.across * Self::STEP, tile % self.across * Self::STEP];
        [0, 1].map(|axis| corner[axis]..self.size[axis].min(corner[axis] + Self::STEP))
    }

    /// The numbers of a tile's output pixels.
    fn pixels_of(&self, tile: usize) -> impl Iterator<Item = usize> {
        let ([rows, columns], first, width) =
            (self.results_of(tile), self.pixels.start, self.size[1]);
        rows.flat_map(move |row| columns.clone().map(move |column| first + row * width + column))
    }

    fn compute(&self, task: &mut Task<'_, f32>) -> Result<()> {
        let peaks = Peaks::new(
            self.whole.conv,
            self.image,
            self.whole.gains,
            self.top..self.top + self.size[0],
        )?;
        let with_outliers = (0..self.tiles).filter(|&tile| {
            let [rows, columns] = self.results_of(tile);
            peaks.has_outlier([self.top + rows.start..self.top + rows.end, columns])
        });
        let with_outliers = try_collect(with_outliers)?;
        let mut points = Scratch::new(Self::POINTS * self.point_len())?;
        dispatch!(level(), simd => self.evaluate(simd, &mut points));

        let mut products = Scratch::new(self.tiles * Self::TILE_LEN)?;
        let mut results = Scratch::new(self.pixels.len() * BLOCK_COLUMNS)?;
        for columns in task.column_groups() {
            let mut results =
                Tile::new(&mut results, BLOCK_COLUMNS, self.pixels.clone(), columns.clone());
            let mut inexact = try_collect(with_outliers.iter().copied())?;
            if inexact.len() < self.tiles {
                self.multiply(&points, columns.clone(), &mut products)?;
                dispatch!(level(), simd => self.interpolate(simd, &products, &mut results, &mut inexact))?;
            }
            let pixels = try_collect(inexact.into_iter().flat_map(|tile| self.pixels_of(tile)))?;
            self.whole.recompute(&pixels, &mut results)?;
            task.write(columns, &mut |block| {
                block.tile.rows().for_each(|pixel| {
                    block.tile.row_mut(pixel).copy_from_slice(results.row_mut(pixel))
                });
            });
        }
        Ok(())
    }

    /// Writes each tile's product with the filters of these `columns`, at each point.
    fn multiply(&self, points: &[f32], columns: Range<usize>, products: &mut [f32]) -> Result<()> {
        let Convolution { channels, filters, .. } = *self.whole.conv;
        let (starts, run) = (
            try_collect((0..self.tiles).map(|it| it * channels))?,
            [Run { offset: 0, len: channels }],
        );
        for (point, inputs) in points.chunks(self.point_len()).enumerate() {
            let lines =
                Matrix::row_major(&self.whole.transformed[point * filters * channels..], PANEL);
            let right = Right::Panels { lines, dims: [channels, filters], ahead: filters / PANEL };
            let tile = Tile::new(
                &mut products[point * BLOCK_COLUMNS..],
                Self::TILE_LEN,
                0..self.tiles,
                columns.clone(),
            );
            Product::new(&Left::of(inputs), &starts, &run, right).write_to(tile)?;
        }
        Ok(())
    }

    /// Writes the channels of each tile, at each point.
    #[inline(always)]
    fn evaluate<S: Simd>(&self, simd: S, points: &mut [f32]) {
        let (Convolution { channels, rows, columns, .. }, point_len) =
            (*self.whole.conv, self.point_len());
        let zero = f32x16::splat(simd, 0.0);
        for tile in 0..self.tiles {
            let [top, left] = self.results_of(tile).map(|it| it.start);
            let (mut ys, mut xs) = ([None; SIDE], [None; SIDE]);
            for at in 0..SIDE {
                ys[at] = rows.source(self.top + top, at).map(|y| y * columns.input * channels);
                xs[at] = columns.source(left, at).map(|x| x * channels);
            }
            for channel in (0..channels).step_by(PANEL) {
                let mut by_row = [[zero; SIDE]; SIDE];
                for (row, y) in ys.iter().enumerate() {
                    let (&Some(y), mut values) = (y, [zero; SIDE]) else { continue };
                    for (value, at) in values.iter_mut().zip(&xs) {
                        if let Some(at) = at {
                            *value =
                                f32x16::from_slice(simd, &self.image[y + at + channel..][..PANEL]);
                        }
                    }
                    to_points(&mut values);
                    by_row.iter_mut().zip(&values).for_each(|(line, &value)| line[row] = value);
                }
                for (column, values) in by_row.iter_mut().enumerate() {
                    to_points(values);
                    for (row, value) in values.iter().enumerate() {
                        let at = (row * SIDE + column) * point_len + tile * channels + channel;
                        value.store_slice(&mut points[at..][..PANEL]);
                    }
                }
            }
        }
    }

    /// Turns the `products` into `results`. A value that is not finite spreads over its whole tile, so such a tile
    /// is added to `inexact`.
    #[inline(always)]
    fn interpolate<S: Simd>(
        &self,
        simd: S,
        products: &[f32],
        results: &mut Tile<'_, f32>,
        inexact: &mut Vec<usize>,
    ) -> Result<()> {
        let (zero, filters, [height, width]) =
            (f32x16::splat(simd, 0.0), results.columns(), self.size);
        for (tile, products) in products.chunks_exact(Self::TILE_LEN).enumerate() {
            let ([top, left], mut residue) = (self.results_of(tile).map(|it| it.start), zero);
            let pixel = |y: usize, x: usize| self.pixels.start + y * width + x;
            for first in (0..filters.len().min(BLOCK_COLUMNS)).step_by(PANEL) {
                let mut by_row = [[zero; SIDE]; SIDE];
                for row in 0..SIDE {
                    let mut values = [zero; SIDE];
                    for (column, value) in values.iter_mut().enumerate() {
                        let at = (row * SIDE + column) * BLOCK_COLUMNS + first;
                        *value = f32x16::from_slice(simd, &products[at..][..PANEL]);
                    }
                    from_points(&mut values);
                    by_row
                        .iter_mut()
                        .zip(&values[..Self::STEP])
                        .for_each(|(line, &value)| line[row] = value);
                }
                let bias = match self.whole.bias {
                    Some(bias) => f32x16::from_slice(simd, &bias[filters.start + first..][..PANEL]),
                    None => zero,
                };
                for (x, values) in (left..width).zip(&mut by_row[..Self::STEP]) {
                    from_points(values);
                    for (y, &value) in (top..height).zip(&values[..Self::STEP]) {
                        residue = value.mul_add(zero, residue);
                        (value + bias)
                            .store_slice(&mut results.row_mut(pixel(y, x))[first..][..PANEL]);
                    }
                }
            }
            if residue.reduce_sum() != 0.0 {
                try_extend(inexact, [tile])?;
            }
        }
        Ok(())
    }
}

/// One line of a tile, at the points.
#[inline(always)]
fn to_points<S: Simd, const SIDE: usize>(d: &mut [f32x16<S>; SIDE]) {
    match &mut d[..] {
        [d0, d1, d2, d3] => (*d0, *d1, *d2, *d3) = (*d2 - *d0, *d2 + *d1, *d2 - *d1, *d3 - *d1),
        [d0, d1, d2, d3, d4] => {
            let (even, odd) = (d1.mul_add(-B, *d2), d2.mul_add(-B, *d3));
            let at_b = d1.mul_add(-A * A, *d3);
            let at_infinity = even.mul_add(-A * A, d3.mul_add(-B, *d4));
            *d0 = d0.mul_add(-B, *d1).mul_add(-A * A, odd);
            (*d1, *d2, *d3, *d4) = (even.mul_add(A, odd), even.mul_add(-A, odd), at_b, at_infinity);
        }
        [d0, d1, d2, d3, d4, d5] => {
            let (even_a, odd_a) = (d2.mul_add(-B * B, *d4), d1.mul_add(-B * B, *d3));
            let (even_b, odd_b) = (d2.mul_add(-A * A, *d4), d1.mul_add(-A * A, *d3));
            *d0 = d0.mul_add(A * A * B * B, d2.mul_add(-A * A - B * B, *d4));
            *d5 = d1.mul_add(A * A * B * B, d3.mul_add(-A * A - B * B, *d5));
            (*d1, *d2) = (odd_a.mul_add(A, even_a), odd_a.mul_add(-A, even_a));
            (*d3, *d4) = (odd_b.mul_add(B, even_b), odd_b.mul_add(-B, even_b));
        }
        _ => unreachable!("a tile has 4 to 6 on a side"),
    }
}

/// From the points to the results of one line, which are all but the last two.
#[inline(always)]
fn from_points<S: Simd, const SIDE: usize>(m: &mut [f32x16<S>; SIDE]) {
    match &mut m[..] {
        [m0, m1, m2, m3] => (*m0, *m1) = (*m0 + *m1 + *m2, *m1 - *m2 + *m3),
        [m0, m1, m2, m3, m4] => {
            let (even, odd) = (*m1 + *m2, *m1 - *m2);
            *m0 = *m0 + even + *m3;
            *m1 = odd.mul_add(A, *m3 * B);
            *m2 = even.mul_add(A * A, m3.mul_add(B * B, *m4));
        }
        [m0, m1, m2, m3, m4, m5] => {
            let (even_a, odd_a, even_b, odd_b) = (*m1 + *m2, *m1 - *m2, *m3 + *m4, *m3 - *m4);
            *m0 = *m0 + even_a + even_b;
            *m1 = odd_a.mul_add(A, odd_b * B);
            *m2 = even_a.mul_add(A * A, even_b * (B * B));
            *m3 = odd_a.mul_add(A * A * A, odd_b.mul_add(B * B * B, *m5));
        }
        _ => unreachable!("a tile has 4 to 6 on a side"),
    }
}
