//! Convolution as a matrix product, with no copy of the windows.
//!
//! In channels-last, each row of a window is one contiguous run of the padded image, and a filter
//! is those runs end to end. So the product reads the windows where they lie.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::kernel::{Matrix, cast_slice, same_type, widen};
use opwright::memory::{Scratch, try_extend};
use opwright::prelude::*;
use opwright::shape::Offsets;

use super::Convolution;
use crate::standard::shared::gemm::{Factor, GemmElement, Product, Run, in_compute_type};

#[kernel(tier = tuned, dtypes = [floats])]
fn conv2d<T: GemmElement>(
    x: ChannelsLast<T>,
    weight: ChannelsLast<T>,
    bias: Option<In<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    mut out: OutChannelsLast<T>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
    if x.is_empty() || conv.is_mostly_padding() {
        conv.plainly(&x, &weight, bias.as_deref(), Layout::ChannelsLast, &mut out);
        return Ok(());
    }

    let needs_copy = conv.rows.padding + conv.columns.padding > 0 || T::DTYPE != T::Compute::DTYPE;
    let copy = needs_copy.then(|| conv.pad(&x)).transpose()?;
    let padded = copy.as_deref().or(same_type(&x)).expect("an input of another type was copied");
    let filters =
        Matrix::new(&weight, 0, [conv.filter_len(), conv.filters], [1, conv.filter_len() as isize]);
    let mut wide_bias = Vec::new();
    let bias = bias.as_deref().map(|bias| widen(bias, &mut wide_bias)).transpose()?;

    in_compute_type(&mut out, |out| {
        if conv.groups == conv.channels && conv.groups == conv.filters {
            return conv.depthwise(padded, filters, bias, out);
        }
        let (row_starts, runs) = (&conv.window_starts()?, &conv.window_runs()?);
        let (groups, group_offset) = (conv.groups, conv.group_channels());
        Product { left: padded, row_starts, runs, right: filters, bias, groups, group_offset }
            .compute(out)
    })
}

impl Convolution {
    /// Whether huge strides or dilations skip nearly all of a huge padding, which is then not worth
    /// storing.
    pub(crate) fn is_mostly_padding(&self) -> bool {
        let useful = |window: super::Window| {
            window.input.saturating_add(window.output().saturating_mul(window.taps))
        };
        [self.rows, self.columns].into_iter().any(|window| window.padded() / 8 > useful(window))
    }

    pub(super) fn padded_row_len(&self) -> usize {
        self.columns.padded() * self.channels
    }

    /// The images with their padding, in the compute type.
    pub(crate) fn pad<T: Element, C: Factor>(&self, x: &[T]) -> Result<Scratch<C>> {
        let (row_len, source_len) = (self.padded_row_len(), self.columns.input * self.channels);
        let mut padded =
            Scratch::new(self.images.saturating_mul(self.rows.padded()).saturating_mul(row_len))?;
        parallel::for_each_rows(&mut padded, row_len, row_len, |first, rows| {
            for (index, row) in zip(first.., rows.chunks_mut(row_len)) {
                let (image, padded_row) = (index / self.rows.padded(), index % self.rows.padded());
                let source = padded_row.checked_sub(self.rows.padding);
                let Some(source) = source.filter(|&source| source < self.rows.input) else {
                    row.fill(C::default());
                    continue;
                };
                let (before, rest) = row.split_at_mut(self.columns.padding * self.channels);
                let (inside, after) = rest.split_at_mut(source_len);
                before.fill(C::default());
                let start = (image * self.rows.input + source) * source_len;
                cast_slice(&x[start..][..source_len], inside);
                after.fill(C::default());
            }
        });
        Ok(padded)
    }

    /// Where in the padded images each output pixel's window starts.
    pub(crate) fn window_starts(&self) -> Result<Scratch<usize>> {
        let dims = [self.images, self.rows.output(), self.columns.output()];
        let steps = [
            (self.rows.padded(), self.padded_row_len()),
            (self.rows.stride, self.padded_row_len()),
            (self.columns.stride, self.channels),
        ];
        // A step that is never taken may be huge.
        let strides = steps.map(|(count, len)| count.wrapping_mul(len) as isize);
        Scratch::collect(Offsets::new(&dims, &strides, 0))
    }

    /// Where each tap is, from the start of its window.
    pub(super) fn tap_offsets(&self) -> impl Iterator<Item = usize> {
        super::indices([self.rows.taps, self.columns.taps]).map(|[row, column]| {
            row * self.rows.dilation * self.padded_row_len()
                + column * self.columns.dilation * self.channels
        })
    }

    /// A window's elements for the first group, with neighbouring taps joined.
    pub(crate) fn window_runs(&self) -> Result<Vec<Run>> {
        let mut runs: Vec<Run> = Vec::new();
        for offset in self.tap_offsets() {
            match runs.last_mut() {
                Some(last) if last.offset + last.len == offset => last.len += self.group_channels(),
                _ => try_extend(&mut runs, [Run { offset, len: self.group_channels() }])?,
            }
        }
        Ok(runs)
    }
}
