//! Where Winograd's algorithm is not accurate enough.
//!
//! A direct sum errs in proportion to the inputs in its own window. Winograd's algorithm mixes all
//! inputs of a tile and cancels them again, so each result errs in proportion to the largest of those.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel;
use opwright::cpu::simd::{Simd, SimdBase, dispatch, f32x16, level};
use opwright::memory::{Scratch, try_extend};
use opwright::prelude::*;

use super::{Line, PANEL};
use crate::standard::conv::{Convolution, indices};
use crate::standard::shared::window::Window;

/// A pixel is an outlier if its largest magnitude is this many times that of another in its tile. Unweighted,
/// the tiles of ResNet-18 and ResNet-50 reach 11, on a photo, a drawing and noise. An outlier of 1e6 causes
/// errors of 0.1 among values near 1, so a smaller one than this stays well inside float32's tolerance.
const MOST_RATIO: f32 = 64.0;

/// Whether a filter has positive taps or negative ones, but not both. Callers rely on the sign of
/// its results and on their exact zeros, as in the root of a sum of squares.
pub(super) fn has_filter_of_one_sign(panels: &[Line], depth: usize) -> bool {
    panels.chunks(depth).any(|panel| {
        let (mut has_negative, mut has_positive) = ([false; PANEL], [false; PANEL]);
        // A panel of learned filters shows both signs within its first few lines.
        for lines in panel.chunks(8) {
            for line in lines {
                for filter in 0..PANEL {
                    has_negative[filter] |= line[filter] < 0.0;
                    has_positive[filter] |= line[filter] > 0.0;
                }
            }
            if [has_negative, has_positive] == [[true; PANEL]; 2] {
                return false;
            }
        }
        has_negative != has_positive
    })
}

/// The numbers of the output pixels in those tiles, of `tile` by `tile` results, that hold an outlier.
pub(super) fn pixels_beside_outliers(
    conv: &Convolution,
    x: &[f32],
    panels: &[Line],
    tile: usize,
) -> Result<Vec<usize>> {
    let ([images, _, height, width], channels) = (conv.out_dims(), conv.channels);
    let gains = &*gains(&panels[..conv.filter_len()], channels)?;
    let peaks = &mut *Scratch::<[f32; 2]>::new(x.len() / channels)?;
    parallel::for_each_rows(peaks, 1, channels / 4, |first, peaks| {
        dispatch!(level(), simd => find_peaks(simd, &x[first * channels..], gains, peaks));
    });

    let mut pixels = Vec::new();
    for [image, down, across] in indices([images, height.div_ceil(tile), width.div_ceil(tile)]) {
        let rows = down * tile..height.min((down + 1) * tile);
        let columns = across * tile..width.min((across + 1) * tile);
        let (mut lowest, mut highest) = ([f32::INFINITY; 2], [0.0f32; 2]);
        for row in inputs_of(conv.rows, &rows) {
            let line = &peaks[(image * conv.rows.input + row) * conv.columns.input..];
            for &peak in &line[inputs_of(conv.columns, &columns)] {
                lowest = [0, 1].map(|at| lowest[at].min(peak[at]));
                highest = [0, 1].map(|at| highest[at].max(peak[at]));
            }
        }
        if zip(highest, lowest).any(|(highest, lowest)| highest > MOST_RATIO * lowest) {
            for start in rows.map(|row| (image * height + row) * width) {
                try_extend(&mut pixels, start + columns.start..start + columns.end)?;
            }
        }
    }
    Ok(pixels)
}

/// What the windows at `positions` cover of the image, without its padding.
fn inputs_of(window: Window, positions: &Range<usize>) -> Range<usize> {
    let clip = |index: usize| index.saturating_sub(window.padding).min(window.input);
    clip(positions.start)..clip(positions.end + window.taps - 1)
}

/// How strongly the filters weigh each channel. One panel is a sample of them that costs next to nothing to read.
fn gains(panel: &[Line], channels: usize) -> Result<Scratch<f32>> {
    let mut gains = Scratch::new(channels)?;
    dispatch!(level(), simd => find_gains(simd, panel, &mut gains));
    Ok(gains)
}

#[inline(always)]
fn find_gains<S: Simd>(simd: S, panel: &[Line], gains: &mut [f32]) {
    let channels = gains.len();
    for (channel, gain) in gains.iter_mut().enumerate() {
        let mut largest = f32x16::splat(simd, 0.0);
        for line in panel[channel..].iter().step_by(channels) {
            largest = largest.max(f32x16::load_array_ref(simd, line).abs());
        }
        *gain = largest.reduce_max();
    }
}

/// The largest magnitude of each pixel, as it is and times the `gains` of its channels. The second shows an outlier
/// beside a channel that is in other units. The channels are a multiple of [`PANEL`].
#[inline(always)]
fn find_peaks<S: Simd>(simd: S, pixels: &[f32], gains: &[f32], peaks: &mut [[f32; 2]]) {
    for (peak, pixel) in zip(peaks, pixels.chunks_exact(gains.len())) {
        let [mut plain, mut weighted] = [f32x16::splat(simd, 0.0); 2];
        for (line, gains) in zip(pixel.as_chunks::<PANEL>().0, gains.as_chunks::<PANEL>().0) {
            let magnitudes = f32x16::load_array_ref(simd, line).abs();
            plain = plain.max(magnitudes);
            weighted = weighted.max(magnitudes * f32x16::load_array_ref(simd, gains));
        }
        *peak = [plain.reduce_max(), weighted.reduce_max()];
    }
}
