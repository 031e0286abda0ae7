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
use opwright::kernel::{Matrix, Tiles};
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::PANEL;
use crate::standard::conv::{Convolution, Windows};
use crate::standard::shared::gemm::{Left, Product, Right};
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
