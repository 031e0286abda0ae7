//! 3 by 3 convolution with fewer multiplications, by Winograd's algorithm.
//!
//! Tiles of the image and the filters are evaluated at some points, multiplied point by point, which is one
//! matrix product for each, and interpolated back. For 4 by 4 results that takes 36 products in place of 144.

mod accuracy;
mod band;
mod points;

use std::iter::zip;
use std::sync::OnceLock;

use opwright::cpu::parallel::{self, Cuts, Tile};
use opwright::kernel::Tiles;
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::PANEL;
use super::conv::filters;
use crate::standard::conv::{Convolution, Windows};
use crate::standard::shared::gemm::{Left, Product, skipping_time_share, strip_columns};
use crate::standard::shared::window::Window;
use band::Band;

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
    let tiles = |side: usize| tiles(conv, side);
    let cost = |&side: &usize| (side + 2).pow(2) * tiles(side).max(MEMORY_BOUND_TILES);
    let best =
        SIDES.into_iter().filter(|&side| 2 * tiles(side) >= MEMORY_BOUND_TILES).min_by_key(cost);
    best.filter(|_| can_compute(conv)).map(|side| side as i32)
}

/// The tiles of one image.
fn tiles(conv: &Convolution, side: usize) -> usize {
    conv.rows.output().div_ceil(side) * conv.columns.output().div_ceil(side)
}

/// The number of points, if `found` is that for some side of a tile, and else one that is.
pub(super) fn points(found: usize) -> usize {
    SIDES.into_iter().map(|side| (side + 2).pow(2)).find(|&it| it == found).unwrap_or(36)
}

fn filters_and_channels(weight: &Meta) -> Result<[usize; 2]> {
    let &[filters, channels, 3, 3] = weight.dims() else {
        let cause = format!("expected shape [out, C, 3, 3], found {:?}", weight.dims());
        return Err(Error::invalid_argument("weight", cause));
    };
    Ok([filters, channels])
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
        // The two ways round differently, so each image decides for itself, and its result does not depend on the others.
        let skips_zeros =
            try_collect((0..self.conv.images).map(|it| self.has_many_zeros(self.image(it))))?;
        if !skips_zeros.contains(&false) {
            return self.direct()?.compute(out);
        }
        let ([images, filters, height, width], threads) =
            (self.conv.out_dims(), parallel::threads());
        let [down, across] = [height, width].map(|it| it.div_ceil(self.step));
        let fewest = (down * across).div_ceil(TASK_TILES).min(down);
        let is_even = fewest == 1 || (images * fewest).is_multiple_of(threads);
        let bands = if is_even { fewest } else { down.min(2 * fewest) };
        let wanted = threads.div_ceil(images * bands);
        let band = down.div_ceil(bands) * self.step * width;
        let strip = strip_columns::<f32>().filter(|_| skips_zeros.contains(&true)).unwrap_or(1);
        let task_filters = filters.div_ceil(wanted).next_multiple_of(strip);
        let cuts = Cuts { period: height * width, height: band, width: task_filters };
        out.fill(cuts, usize::MAX, &|task| match self.step {
            _ if skips_zeros[task.rows().start / cuts.period] => {
                Product { skips_zeros: true, ..self.direct()? }.compute_task(task)
            }
            2 => Band::<4>::of(self, task.rows()).compute(task),
            3 => Band::<5>::of(self, task.rows()).compute(task),
            _ => Band::<6>::of(self, task.rows()).compute(task),
        })
    }

    fn image(&self, index: usize) -> &'a [f32] {
        let len = self.x.len() / self.conv.images;
        &self.x[index * len..][..len]
    }

    /// Whether `image` has so many zeros that the direct sum, which skips them, is the faster way.
    fn has_many_zeros(&self, image: &[f32]) -> bool {
        /// The time of the transforms, as a share of the time of a direct sum that skips nothing.
        const TRANSFORMS: f32 = 0.12;
        let Convolution { channels, rows, columns, .. } = *self.conv;
        let pixels = rows.output() * columns.output();
        let products = (self.step + 2).pow(2) * tiles(self.conv, self.step);
        let own_share = products as f32 / (9 * pixels) as f32 + TRANSFORMS;
        let pixel = |index: usize| &image[index * channels..][..channels];
        !image.is_empty()
            && skipping_time_share(
                pixels,
                filters(self.conv, self.panels),
                image.len() / channels,
                pixel,
            ) < own_share
    }

    /// The direct sum.
    fn direct(&self) -> Result<Product<'_, f32>> {
        let direct =
            self.direct.get_or_init(|| Ok((self.conv.padded(self.x)?, self.conv.windows()?)));
        let (images, windows) = direct.as_ref().map_err(Error::clone)?;
        Ok(windows.product(images, filters(self.conv, self.panels), self.bias))
    }

    /// Replaces some `pixels` of `results` by what the direct sum gives.
    fn recompute(&self, pixels: &[usize], results: &mut Tile<'_, f32>) -> Result<()> {
        if pixels.is_empty() {
            return Ok(());
        }
        let (direct, columns) = (self.direct()?, results.columns());
        let starts = Scratch::collect(pixels.iter().map(|&pixel| direct.starts[pixel]))?;
        let mut sums = Scratch::new(pixels.len() * columns.len())?;
        Product { starts: &starts, ..direct }.write_to(Tile::new(
            &mut sums,
            columns.len(),
            0..pixels.len(),
            columns.clone(),
        ))?;
        zip(pixels, sums.chunks(columns.len()))
            .for_each(|(&pixel, sums)| results.row_mut(pixel).copy_from_slice(sums));
        Ok(())
    }
}
