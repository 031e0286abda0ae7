//! One task of Winograd's algorithm.

use std::ops::Range;

use opwright::cpu::parallel::Tile;
use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, dispatch, f32x16, level};
use opwright::kernel::{BLOCK_COLUMNS, Matrix, Task};
use opwright::memory::{Scratch, try_collect, try_extend};
use opwright::prelude::*;

use super::Winograd;
use super::accuracy::Peaks;
use super::points::{from_points, to_points};
use crate::standard::conv::Convolution;
use crate::standard::shared::gemm::{Left, PANEL, Product, Right, Run};

/// Some rows of tiles of one image. A tile has `SIDE` by `SIDE` inputs, and `SIDE - 2` by `SIDE - 2` results.
pub(super) struct Band<'w, 'a, const SIDE: usize> {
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

    pub(super) fn of(whole: &'w Winograd<'a>, pixels: Range<usize>) -> Self {
        let [.., height, width] = whole.conv.out_dims();
        let line = pixels.start / width;
        let (size, across) = ([pixels.len() / width, width], width.div_ceil(Self::STEP));
        Self {
            whole,
            pixels,
            image: whole.image(line / height),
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

    pub(super) fn compute(&self, task: &mut Task<'_, f32>) -> Result<()> {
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
