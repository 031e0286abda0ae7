//! `conv2d` and its two gradients as matrix products.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::{self, Cuts, Tile};
use opwright::kernel::{BLOCK_COLUMNS, Matrix, Tiles, widen};
use opwright::memory::{Scratch, try_collect, try_extend};
use opwright::prelude::*;

use super::depthwise::depthwise;
use super::windows::Padding;
use super::{Convolution, indices};
use crate::standard::shared::gemm::{Factor, GemmElement, Left, PANEL, Product, Right, Run, work};
use crate::standard::shared::window::Window;

#[kernel(tier = tuned, dtypes = [floats])]
fn conv2d<T: GemmElement>(
    x: ChannelsLast<T>,
    weight: ChannelsLast<T>,
    bias: Option<In<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    out: TiledChannelsLast<T>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
    let out = out.tiles();
    if x.is_empty() || conv.is_mostly_padding() {
        let mut values = Scratch::new(out.dims().iter().product())?;
        conv.plainly(&x, &weight, bias.as_deref(), Layout::ChannelsLast, &mut values);
        return out.copy_from(Matrix::row_major(&values, conv.filters));
    }
    let mut wide_bias = Vec::new();
    let bias = bias.as_deref().map(|bias| widen(bias, &mut wide_bias)).transpose()?;
    let filters = Matrix::row_major(&weight, conv.filter_len()).transposed();
    let images = conv.padding().input(&x, [conv.filters, conv.groups])?;
    conv.windows()?.convolve(&images, filters, bias, out)
}

/// The pixels whose index leaves the same remainder by the stride meet the same taps. So each such *phase* of the images is
/// a convolution of the output's gradient with those.
#[kernel(tier = tuned, dtypes = [floats])]
fn conv2d_x_grad<T: GemmElement>(
    weight: ChannelsLast<T>,
    out_grad: ChannelsLast<T>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    mut x_grad: OutChannelsLast<T>,
) -> Result<()> {
    let conv = Convolution::new(x_grad.dims(), weight.dims(), strides, padding, dilations, groups)?;
    let Convolution { images, channels, filters, groups, rows, columns } = conv;
    if out_grad.is_empty() {
        x_grad.fill(T::default());
        return Ok(());
    }
    let [down, across] = [Phases::of(rows)?, Phases::of(columns)?];
    let padding = Padding {
        images,
        channels: filters,
        sizes: [rows.output(), columns.output()],
        before: [down.before, across.before],
        padded: [down.padded, across.padded],
    };
    let gradients = padding.input::<T, T::Compute>(&out_grad, [channels, groups])?;
    let (group_filters, group_channels) = (filters / groups, conv.group_channels());
    for [top, left] in indices([down.all.len(), across.all.len()]) {
        let phase = [&down.all[top], &across.all[left]];
        let taps = || {
            indices(phase.map(|it| it.taps.len()))
                .map(|at| [0, 1].map(|axis| phase[axis].taps[at[axis]]))
        };
        let mut matrix = Scratch::<T>::new(taps().count() * group_filters * channels)?;
        for ([row, column], block) in zip(taps(), matrix.chunks_mut(group_filters * channels)) {
            for ([filter, group], part) in
                zip(indices([group_filters, groups]), block.chunks_mut(group_channels))
            {
                let tap = ((group * group_filters + filter) * rows.taps + row.index) * columns.taps
                    + column.index;
                part.copy_from_slice(&weight[tap * group_channels..][..group_channels]);
            }
        }
        let counts = phase.map(|it| it.len);
        let offsets = taps().map(|tap| {
            [0, 1].map(|axis| padding.before[axis].wrapping_add_signed(tap[axis].shift))
        });
        let windows = padding.windows(counts, [1, 1], offsets, groups)?;
        let convolve = |out: &mut [T]| {
            windows.convolve(
                &gradients,
                Matrix::row_major(&matrix, channels),
                None,
                Tiles::over(out, channels),
            )
        };
        if counts == [rows.input, columns.input] {
            return convolve(&mut x_grad);
        }
        let mut pixels = Scratch::new(windows.starts.len() * channels)?;
        convolve(&mut pixels)?;
        for ([image, row, column], pixel) in
            zip(indices([images, counts[0], counts[1]]), pixels.chunks(channels))
        {
            let (row, column) = (top + row * rows.stride, left + column * columns.stride);
            x_grad[((image * rows.input + row) * columns.input + column) * channels..][..channels]
                .copy_from_slice(pixel);
        }
    }
    Ok(())
}

/// The phases along one axis, and the zeros that their taps need around the output's gradient.
struct Phases {
    all: Vec<Phase>,
    before: usize,
    padded: usize,
}

struct Phase {
    /// How many pixels it has.
    len: usize,
    taps: Vec<PhaseTap>,
}

/// A tap that falls on each pixel of a phase when the window is `shift` positions further on than that pixel's number.
#[derive(Clone, Copy)]
struct PhaseTap {
    index: usize,
    shift: isize,
}

impl Phases {
    fn of(window: Window) -> Result<Self> {
        let (stride, output) = (window.stride as isize, window.output() as isize);
        let (mut all, mut reach) = (Vec::new(), 0..output);
        for first in 0..window.stride.min(window.input) {
            let len = (window.input - first).div_ceil(window.stride);
            let taps = (0..window.taps).rev().filter_map(|index| {
                let start = (first + window.padding) as isize - (index * window.dilation) as isize;
                let shift = start / stride;
                let ever_meets = start % stride == 0 && -(len as isize) < shift && shift < output;
                ever_meets.then_some(PhaseTap { index, shift })
            });
            let taps = try_collect(taps)?;
            for tap in &taps {
                reach = reach.start.min(tap.shift)..reach.end.max(tap.shift + len as isize);
            }
            try_extend(&mut all, [Phase { len, taps }])?;
        }
        Ok(Self { all, before: reach.start.unsigned_abs(), padded: reach.len() })
    }
}

/// The output's gradient, with a row for each filter, times the windows. Those are gathered a block at a time.
#[kernel(tier = tuned, dtypes = [floats])]
fn conv2d_weight_grad<T: GemmElement>(
    x: ChannelsLast<T>,
    out_grad: ChannelsLast<T>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    mut weight_grad: OutChannelsLast<T>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight_grad.dims(), strides, padding, dilations, groups)?;
    let (filters, filter_len) = (conv.filters, conv.filter_len());
    if x.is_empty() {
        weight_grad.fill(T::default());
        return Ok(());
    }
    let pixels = out_grad.len() / filters;
    if conv.groups == conv.channels && conv.groups == filters && !conv.is_mostly_padding() {
        // This is the forward sum, with the roles of the pixels and the taps exchanged.
        let (images, windows) = (conv.padding().unpadded(&x)?, conv.windows()?);
        let (mut by_tap, mut wide) = (Scratch::<T>::new(weight_grad.len())?, Vec::new());
        let (gradients, out) = (widen(&out_grad, &mut wide)?, Tiles::over(&mut by_tap, filters));
        depthwise((&images, conv.padding()), &windows.taps, &windows.starts, gradients, None, out)?;
        Matrix::row_major(&by_tap, filters).transposed().copy_to(&mut weight_grad, filter_len);
        return Ok(());
    }

    let mut by_filter = Scratch::<T::Compute>::new(out_grad.len())?;
    parallel::for_each(
        zip((0..).step_by(PANEL), by_filter.chunks_mut(PANEL * pixels)),
        |(first, rows)| {
            let part = first..first + rows.len() / pixels;
            Matrix::row_major(&out_grad, filters)
                .transposed()
                .part(part, 0..pixels)
                .copy_to(rows, pixels);
        },
    );
    let starts = Scratch::collect((0..by_filter.len()).step_by(pixels))?;
    let (period, across) = (filters / conv.groups, filter_len.div_ceil(BLOCK_COLUMNS));
    let parts = (2 * parallel::threads()).div_ceil(conv.groups * across).min(period.div_ceil(32));
    let cuts = Cuts { period, height: period.div_ceil(parts), width: BLOCK_COLUMNS };
    Tiles::<T::Compute>::over(&mut weight_grad, filter_len).fill(
        cuts,
        work(filters, pixels, filter_len),
        &|task| {
            let (rows, columns) = (task.rows(), task.columns());
            let sums =
                conv.filter_sums(&x, &Left::of(&by_filter), &starts, [rows, columns.clone()])?;
            task.copy_from(Matrix::row_major(&sums, columns.len()));
            Ok(())
        },
    )
}

impl Convolution {
    /// The gradient of some `filters`, which are of one group, for some `elements` of theirs. `gradients` has a row, from
    /// one of `starts`, for each filter.
    fn filter_sums<T: Element, C: Factor>(
        &self,
        x: &[T],
        gradients: &Left<'_, C>,
        starts: &[usize],
        [filters, elements]: [Range<usize>; 2],
    ) -> Result<Scratch<C>> {
        const BLOCK_PIXELS: usize = 512;
        let Self { images, channels, rows, columns, .. } = *self;
        let (width, group_channels) = (elements.len(), self.group_channels());
        let first_channel = filters.start / (self.filters / self.groups) * group_channels;
        let taps =
            (elements.start / group_channels..elements.end.div_ceil(group_channels)).map(|tap| {
                let own = elements.start.max(tap * group_channels)
                    ..elements.end.min((tap + 1) * group_channels);
                let channel = first_channel + own.start % group_channels;
                (
                    tap / columns.taps,
                    tap % columns.taps,
                    channel,
                    own.start - elements.start..own.end - elements.start,
                )
            });
        let taps = try_collect(taps)?;

        let (mut sums, mut block) =
            (Scratch::new(filters.len() * width)?, Scratch::<T>::new(BLOCK_PIXELS * width)?);
        sums.fill(C::default());
        let [height, across] = [rows.output(), columns.output()];
        let pixels = images * height * across;
        let mut positions = (0..images * height).flat_map(|line| {
            let (image, row) = (line / height, line % height);
            (0..across).map(move |column| (image, row, column))
        });
        for first in (0..pixels).step_by(BLOCK_PIXELS) {
            let len = BLOCK_PIXELS.min(pixels - first);
            let block = &mut block[..len * width];
            for (window, (image, row, column)) in zip(block.chunks_mut(width), &mut positions) {
                for (tap_row, tap_column, channel, part) in &taps {
                    let part = &mut window[part.clone()];
                    match rows.source(row, *tap_row).zip(columns.source(column, *tap_column)) {
                        Some((row, column)) => {
                            let pixel = (image * rows.input + row) * columns.input + column;
                            part.copy_from_slice(&x[pixel * channels + channel..][..part.len()]);
                        }
                        None => part.fill(T::default()),
                    }
                }
            }
            let (run, right) =
                ([Run { offset: first, len }], Right::Matrix(Matrix::row_major(block, width)));
            Product::new(gradients, &starts[filters.clone()], &run, right).add_to(Tile::new(
                &mut sums,
                width,
                0..filters.len(),
                0..width,
            ))?;
        }
        Ok(sums)
    }
}
