//! Convolution with one filter for each channel. As a matrix product it would use one vector lane; here the lanes are
//! channels.
//!
//! One vector of the channels of neighbouring pixels would fall into the same few sets of the cache. So a task first
//! copies each vector of its pixels into a *plane*, where those follow each other. That copy also adds the padding.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::{self, Cuts, Tile};
use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, dispatch, level};
use opwright::kernel::{BLOCK_COLUMNS, Task, Tiles};
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::windows::Padding;
use crate::standard::shared::gemm::{Factor, lanes};

/// The windows whose sums are in registers together.
const WINDOWS: usize = 8;
const LONGEST_STRIP: usize = 4;

/// Writes a row for each window, which begins at one of `starts` in `images` with their `padding`. `weights` has a row for each
/// of `taps`. Both lists ascend.
pub(super) fn depthwise<C: Factor>(
    (images, padding): (&[C], Padding),
    starts: &[usize],
    taps: &[usize],
    weights: &[C],
    bias: Option<&[C]>,
    out: Tiles<'_, C>,
) -> Result<()> {
    /// The planes of so many windows stay in the second-level cache.
    const TASK_WINDOWS: usize = 800;
    let [rows, channels] = out.dims();
    let sum = Sum {
        images,
        padding,
        starts,
        strips: Strip::all(taps, channels)?,
        weights,
        bias,
        channels,
    };
    let parts = rows
        .div_ceil(TASK_WINDOWS)
        .max(parallel::threads().div_ceil(channels.div_ceil(BLOCK_COLUMNS)));
    let cuts = Cuts {
        period: rows,
        height: rows.div_ceil(parts).next_multiple_of(WINDOWS),
        width: BLOCK_COLUMNS,
    };
    out.fill(
        cuts,
        rows * weights.len() / 16,
        &|task| dispatch!(level(), simd => sum.compute(simd, task)),
    )
}

struct Sum<'a, C> {
    images: &'a [C],
    padding: Padding,
    starts: &'a [usize],
    strips: Vec<Strip>,
    weights: &'a [C],
    bias: Option<&'a [C]>,
    channels: usize,
}

/// A few taps that follow each other in a row of pixels. Windows that do so too share most of their values.
struct Strip {
    /// The number of the first tap, and how many pixels that is from the start of its window.
    tap: usize,
    pixel: usize,
    len: usize,
}

impl Strip {
    /// The taps in strips of 4, 3 or 1.
    fn all(taps: &[usize], channels: usize) -> Result<Vec<Self>> {
        let mut tap = 0;
        try_collect(std::iter::from_fn(|| {
            let pixel = taps.get(tap)? / channels;
            let fits =
                |&len: &usize| taps.get(tap + len - 1) == Some(&((pixel + len - 1) * channels));
            let strip =
                Self { tap, pixel, len: [LONGEST_STRIP, 3].into_iter().find(fits).unwrap_or(1) };
            tap += strip.len;
            Some(strip)
        }))
    }
}

/// The vector of this number in a plane.
#[inline(always)]
fn load<S: Simd, C: Factor>(simd: S, plane: &[C], index: usize) -> C::Native<S> {
    SimdBase::from_slice(simd, &plane[index * lanes::<S, C>()..][..lanes::<S, C>()])
}

impl<C: Factor> Sum<'_, C> {
    #[inline(always)]
    fn compute<S: Simd>(&self, simd: S, task: &mut Task<'_, C>) -> Result<()> {
        let (rows, columns, lanes) = (task.rows(), task.columns(), lanes::<S, C>());
        let first = self.starts[rows.start];
        let starts = try_collect(
            self.starts[rows.clone()].iter().map(|start| (start - first) / self.channels),
        )?;
        let len =
            self.strips.last().map_or(0, |last| starts[starts.len() - 1] + last.pixel + last.len);
        let pixels = first / self.channels..first / self.channels + len;
        let images = self.planes::<S>(self.padding.spans(self.images, pixels), len, &columns)?;
        let taps = self.weights.len() / self.channels;
        let weights = self.planes::<S>([(0, self.weights)], taps, &columns)?;
        let bias = self.bias.map(|bias| self.planes::<S>([(0, bias)], 1, &columns)).transpose()?;
        task.write(columns.clone(), &mut |block| {
            simd.vectorize(
                #[inline(always)]
                || {
                    for (plane, channel) in columns.clone().step_by(lanes).enumerate() {
                        let planes =
                            [&images[plane * len * lanes..], &weights[plane * taps * lanes..]];
                        let bias = bias.as_deref().map(|bias| &bias[plane * lanes..]);
                        let all = block.tile.rows();
                        for top in all.clone().step_by(WINDOWS) {
                            let starts =
                                &starts[top - rows.start..all.end.min(top + WINDOWS) - rows.start];
                            let sums = self.sums(simd, planes, starts);
                            store(simd, sums, bias, [top, channel], &mut block.tile);
                        }
                    }
                },
            );
        });
        Ok(())
    }

    /// These `channels` of `len` pixels, as planes. Each of the `spans` has some pixels and the number of the first, in
    /// ascending order. The other pixels, and the rest of the last plane, are zeros.
    #[inline(always)]
    fn planes<'v, S: Simd>(
        &self,
        spans: impl IntoIterator<Item = (usize, &'v [C])>,
        len: usize,
        channels: &Range<usize>,
    ) -> Result<Scratch<C>> {
        let lanes = lanes::<S, C>();
        let (mut planes, mut done) =
            (Scratch::new(len * channels.len().next_multiple_of(lanes))?, 0);
        for (first, pixels) in spans.into_iter().chain([(len, &[][..])]) {
            let count = pixels.len() / self.channels;
            for (plane, channel) in channels.clone().step_by(lanes).enumerate() {
                let (skipped, vectors) = planes[plane * len * lanes..]
                    [done * lanes..(first + count) * lanes]
                    .split_at_mut((first - done) * lanes);
                skipped.fill(C::default());
                let pairs =
                    zip(vectors.chunks_exact_mut(lanes), pixels.chunks_exact(self.channels));
                if channel + lanes <= channels.end {
                    for (vector, pixel) in pairs {
                        vector.copy_from_slice(&pixel[channel..][..lanes]);
                    }
                    continue;
                }
                for (vector, pixel) in pairs {
                    vector.fill(C::default());
                    vector[..channels.end - channel].copy_from_slice(&pixel[channel..channels.end]);
                }
            }
            done = first + count;
        }
        Ok(planes)
    }

    /// The sums of the windows at `starts` in one plane. If those are too few, the last is computed again.
    #[inline(always)]
    fn sums<S: Simd>(
        &self,
        simd: S,
        [image, weights]: [&[C]; 2],
        starts: &[usize],
    ) -> [C::Native<S>; WINDOWS] {
        let lanes = lanes::<S, C>();
        let mut sums = [<C::Native<S> as SimdBase<S>>::splat(simd, C::default()); WINDOWS];
        if starts.get(WINDOWS - 1) == Some(&(starts[0] + WINDOWS - 1)) {
            for &Strip { tap, pixel, len } in &self.strips {
                let (image, weights) =
                    (&image[(starts[0] + pixel) * lanes..], &weights[tap * lanes..]);
                match len {
                    LONGEST_STRIP => slide::<S, C, LONGEST_STRIP>(simd, image, weights, &mut sums),
                    3 => slide::<S, C, 3>(simd, image, weights, &mut sums),
                    _ => slide::<S, C, 1>(simd, image, weights, &mut sums),
                }
            }
            return sums;
        }
        let starts: [usize; WINDOWS] =
            std::array::from_fn(|index| starts[index.min(starts.len() - 1)]);
        for strip in &self.strips {
            for step in 0..strip.len {
                let weight = load(simd, weights, strip.tap + step);
                for index in 0..WINDOWS {
                    sums[index] = load(simd, image, starts[index] + strip.pixel + step)
                        .mul_add(weight, sums[index]);
                }
            }
        }
        sums
    }
}

/// Adds the terms of a strip of `TAPS` to the sums of windows in a row. The compiler loads each value once.
#[inline(always)]
fn slide<S: Simd, C: Factor, const TAPS: usize>(
    simd: S,
    image: &[C],
    weights: &[C],
    sums: &mut [C::Native<S>; WINDOWS],
) {
    let lanes = lanes::<S, C>();
    let (image, weights) = (&image[..(WINDOWS + TAPS - 1) * lanes], &weights[..TAPS * lanes]);
    for tap in 0..TAPS {
        let weight = load(simd, weights, tap);
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = load(simd, image, index + tap).mul_add(weight, *sum);
        }
    }
}

/// Stores as much of `sums` as `tile` has from row `top` and from `channel`.
#[inline(always)]
fn store<S: Simd, C: Factor>(
    simd: S,
    sums: [C::Native<S>; WINDOWS],
    bias: Option<&[C]>,
    [top, channel]: [usize; 2],
    tile: &mut Tile<'_, C>,
) {
    let (lanes, skipped, end) = (lanes::<S, C>(), channel - tile.columns().start, tile.rows().end);
    for (index, mut sum) in sums.into_iter().enumerate() {
        if top + index < end {
            if let Some(bias) = bias {
                sum += load(simd, bias, 0);
            }
            let out = &mut tile.row_mut(top + index)[skipped..];
            match out.get_mut(..lanes) {
                Some(out) => sum.store_slice(out),
                None => zip(out, sum.to_array()).for_each(|(out, sum)| *out = sum),
            }
        }
    }
}
