//! Where Winograd's algorithm is not accurate enough.
//!
//! A direct sum errs in proportion to the inputs in its own window. Winograd's algorithm mixes all
//! inputs of a tile and cancels them again, so each result errs in proportion to the largest of those.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::simd::{Simd, SimdBase, dispatch, f32x16, level};
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::{PANEL, filters_and_channels};
use crate::standard::conv::Convolution;
use crate::standard::shared::window::Window;

/// A pixel is an outlier if its largest magnitude is this many times that of another in its tile. Unweighted,
/// the tiles of ResNet-18 and ResNet-50 reach 11, on a photo, a drawing and noise. An outlier of 1e6 causes
/// errors of 0.1 among values near 1, so a smaller one than this stays well inside float32's tolerance.
const MOST_RATIO: f32 = 64.0;

#[infer_meta(implements = crate::ops::packed::winograd_gains_meta)]
fn winograd_gains_meta(weight: &Meta) -> Result<Meta> {
    let [_, channels] = filters_and_channels(weight)?;
    weight.with_dims(&[channels])
}

/// Callers rely on the sign of the results of a filter of one sign, and on their exact zeros, as in the root of a sum of
/// squares.
#[kernel(implements = crate::ops::packed::winograd_gains, dtypes = [f32])]
fn winograd_gains(weight: In<f32>, mut out: Out<f32>) {
    out.fill(0.0);
    for filter in weight.chunks(9 * out.len()) {
        if filter.iter().any(|&tap| tap < 0.0) != filter.iter().any(|&tap| tap > 0.0) {
            return out.fill(f32::NAN);
        }
        for (gain, taps) in zip(out.iter_mut(), filter.chunks(9)) {
            *gain = taps.iter().fold(*gain, |gain, tap| gain.max(tap.abs()));
        }
    }
}

/// The largest magnitude of each pixel that some output rows read, as it is and times the gains of its channels. The second
/// shows an outlier beside a channel that is in other units.
pub(super) struct Peaks<'a> {
    conv: &'a Convolution,
    first_row: usize,
    values: Scratch<[f32; 2]>,
}

impl<'a> Peaks<'a> {
    /// The channels of `image` are a multiple of [`PANEL`].
    pub(super) fn new(
        conv: &'a Convolution,
        image: &[f32],
        gains: &[f32],
        rows: Range<usize>,
    ) -> Result<Self> {
        let (rows, width) = (inputs_of(conv.rows, rows), conv.columns.input);
        let mut values = Scratch::new(rows.len() * width)?;
        dispatch!(level(), simd => find_peaks(simd, &image[rows.start * width * conv.channels..], gains, &mut values));
        Ok(Self { conv, first_row: rows.start, values })
    }

    /// Whether the tile of these output rows and columns holds an outlier.
    pub(super) fn has_outlier(&self, [rows, columns]: [Range<usize>; 2]) -> bool {
        let (mut lowest, mut highest) = ([f32::INFINITY; 2], [0.0f32; 2]);
        let (values, columns) = (&*self.values, inputs_of(self.conv.columns, columns));
        for row in inputs_of(self.conv.rows, rows) {
            for &peak in
                &values[(row - self.first_row) * self.conv.columns.input..][columns.clone()]
            {
                lowest = [0, 1].map(|at| lowest[at].min(peak[at]));
                highest = [0, 1].map(|at| highest[at].max(peak[at]));
            }
        }
        zip(highest, lowest).any(|(highest, lowest)| highest > MOST_RATIO * lowest)
    }
}

/// What the windows at `positions` cover of the image, without its padding.
fn inputs_of(window: Window, positions: Range<usize>) -> Range<usize> {
    let clip = |index: usize| index.saturating_sub(window.padding).min(window.input);
    clip(positions.start)..clip(positions.end + window.taps - 1)
}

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
