//! The windows of channels-last images as the rows of a matrix, with no copy of them.
//!
//! Each row of a window is one contiguous run of the padded image, and a filter is those runs end to end. So a product
//! reads the windows where they lie.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel;
use opwright::kernel::{Matrix, Tiles, cast_slice, same_type};
use opwright::memory::{Scratch, try_collect, try_extend};
use opwright::prelude::*;
use opwright::shape::Offsets;

use super::depthwise::depthwise;
use super::{Convolution, indices};
use crate::standard::shared::gemm::{Factor, Held, Left, Product, Right, Run};

/// A stack of channels-last images, and the zeros around each.
#[derive(Clone, Copy)]
pub(super) struct Padding {
    pub(super) images: usize,
    pub(super) channels: usize,
    /// Along H and along W: the size of an image, the zeros before it, and its size with the zeros on both sides.
    pub(super) sizes: [usize; 2],
    pub(super) before: [usize; 2],
    pub(super) padded: [usize; 2],
}

impl Padding {
    /// The row of the stack of images that is row `index` of the padded ones, unless that is all zeros.
    fn source_row(&self, index: usize) -> Option<usize> {
        let row = (index % self.padded[0]).checked_sub(self.before[0])?;
        (row < self.sizes[0]).then(|| index / self.padded[0] * self.sizes[0] + row)
    }

    /// `x` with its zeros, as `P`.
    fn apply<'a, T: Element, P: Element>(&self, x: &'a [T]) -> Result<Held<'a, P>> {
        if let Some(x) = same_type(x).filter(|_| self.sizes == self.padded) {
            return Ok(Held::Borrowed(x));
        }
        let [row_len, source_len] = [self.padded[1], self.sizes[1]].map(|it| it * self.channels);
        let mut padded =
            Scratch::new(self.images.saturating_mul(self.padded[0]).saturating_mul(row_len))?;
        parallel::for_each_rows(&mut padded, row_len, row_len / 4, |first, rows| {
            for (index, row) in zip(first.., rows.chunks_mut(row_len)) {
                let Some(source) = self.source_row(index) else {
                    row.fill(P::default());
                    continue;
                };
                let (before, rest) = row.split_at_mut(self.before[1] * self.channels);
                let (inside, after) = rest.split_at_mut(source_len);
                let start = source * source_len;
                before.fill(P::default());
                cast_slice(&x[start..][..source_len], inside);
                after.fill(P::default());
            }
        });
        Ok(Held::Copied(padded))
    }

    /// `x` with its zeros, as the left operand of products with filters of `T` in so many `groups`.
    fn left<'a, T: Element, C: Factor>(&self, x: &'a [T], groups: usize) -> Result<Left<'a, C>> {
        Ok(match Left::<C>::pairs([T::DTYPE; 2], self.channels / groups) {
            Some(dot) => Left::Pairs(dot, self.apply(x)?),
            None => Left::Wide(self.apply(x)?),
        })
    }

    /// `x` for [`Windows::convolve`] with so many `filters` of `T` in so many `groups`.
    pub(super) fn input<'a, T: Element, C: Factor>(
        &self,
        x: &'a [T],
        [filters, groups]: [usize; 2],
    ) -> Result<Input<'a, C>> {
        Ok(match groups == self.channels && groups == filters {
            true => Input::Depthwise(self.unpadded(x)?, *self),
            false => Input::Padded(self.left(x, groups)?),
        })
    }

    /// `x` as `P`, without its zeros.
    pub(super) fn unpadded<'a, T: Element, P: Element>(&self, x: &'a [T]) -> Result<Held<'a, P>> {
        Self { before: [0, 0], padded: self.sizes, ..*self }.apply(x)
    }

    /// The parts of `x` that lie among these `pixels` of the padded images, each with the number of its first pixel among them.
    pub(super) fn spans<T>(
        self,
        x: &[T],
        pixels: Range<usize>,
    ) -> impl Iterator<Item = (usize, &[T])> {
        let width = self.padded[1];
        (pixels.start / width..pixels.end.div_ceil(width)).filter_map(move |line| {
            let row = self.source_row(line)?;
            let left = line * width + self.before[1];
            let span = left.max(pixels.start)..(left + self.sizes[1]).min(pixels.end);
            let first = row * self.sizes[1] + span.start - left;
            (!span.is_empty()).then(|| {
                (
                    span.start - pixels.start,
                    &x[first * self.channels..][..span.len() * self.channels],
                )
            })
        })
    }

    /// The windows at `counts` positions that are `strides` apart, with taps at these rows and columns.
    pub(super) fn windows(
        &self,
        counts: [usize; 2],
        strides: [usize; 2],
        taps: impl Iterator<Item = [usize; 2]>,
        groups: usize,
    ) -> Result<Windows> {
        let (row_len, group_channels) = (self.padded[1] * self.channels, self.channels / groups);
        let steps = [(self.padded[0], row_len), (strides[0], row_len), (strides[1], self.channels)];
        // A step that is never taken may be huge.
        let steps = steps.map(|(count, len)| count.wrapping_mul(len) as isize);
        let starts =
            Scratch::collect(Offsets::new(&[self.images, counts[0], counts[1]], &steps, 0))?;
        let taps = try_collect(taps.map(|[row, column]| row * row_len + column * self.channels))?;
        let mut runs: Vec<Run> = Vec::new();
        for &offset in &taps {
            match runs.last_mut() {
                Some(last) if last.offset + last.len == offset => last.len += group_channels,
                _ => try_extend(&mut runs, [Run { offset, len: group_channels }])?,
            }
        }
        Ok(Windows { starts, taps, runs, groups, group_channels })
    }
}

/// The images of a convolution, as the way that suits its groups reads them.
pub(super) enum Input<'a, C> {
    Padded(Left<'a, C>),
    /// Each channel has one filter, and the zeros are not stored.
    Depthwise(Held<'a, C>, Padding),
}

/// Where some windows lie in the padded images.
pub(crate) struct Windows {
    pub(crate) starts: Scratch<usize>,
    /// Where each tap is, from the start of its window.
    pub(super) taps: Vec<usize>,
    /// A window's elements for the first group, with neighbouring taps joined.
    pub(super) runs: Vec<Run>,
    groups: usize,
    group_channels: usize,
}

impl Windows {
    /// The windows of `images` times `filters`, which have a row for each tap and channel of a group, plus `bias`.
    pub(crate) fn product<'a, C: Factor>(
        &'a self,
        images: &'a Left<'a, C>,
        filters: Right<'a>,
        bias: Option<&'a [C]>,
    ) -> Product<'a, C> {
        let product = Product::new(images, &self.starts, &self.runs, filters);
        Product { bias, groups: self.groups, group_offset: self.group_channels, ..product }
    }

    /// Writes that product, in the way that suits the groups.
    pub(super) fn convolve<C: Factor>(
        &self,
        images: &Input<'_, C>,
        filters: Matrix<'_>,
        bias: Option<&[C]>,
        out: Tiles<'_, C>,
    ) -> Result<()> {
        match images {
            Input::Depthwise(images, padding) => {
                let [taps, columns] = filters.dims();
                let mut weights = Scratch::new(taps * columns)?;
                filters.copy_to(&mut weights, columns);
                depthwise((images, *padding), &self.starts, &self.taps, &weights, bias, out)
            }
            Input::Padded(images) => {
                self.product(images, Right::Matrix(filters), bias).compute(out)
            }
        }
    }
}

impl Convolution {
    /// Whether huge strides or dilations skip nearly all of a huge padding, which is then not worth storing.
    pub(crate) fn is_mostly_padding(&self) -> bool {
        [self.rows, self.columns].into_iter().any(|window| {
            let useful = window.input.saturating_add(window.output().saturating_mul(window.taps));
            window.padded() / 8 > useful
        })
    }

    pub(super) fn padding(&self) -> Padding {
        let both = [self.rows, self.columns];
        Padding {
            images: self.images,
            channels: self.channels,
            sizes: both.map(|it| it.input),
            before: both.map(|it| it.padding),
            padded: both.map(|it| it.padded()),
        }
    }

    /// The input `x` with its padding, for [`Convolution::windows`].
    pub(crate) fn padded<'a, T: Element, C: Factor>(&self, x: &'a [T]) -> Result<Left<'a, C>> {
        self.padding().left(x, self.groups)
    }

    /// The window of each output pixel.
    pub(crate) fn windows(&self) -> Result<Windows> {
        let both @ [rows, columns] = [self.rows, self.columns];
        let taps = indices([rows.taps, columns.taps])
            .map(|[row, column]| [row * rows.dilation, column * columns.dilation]);
        self.padding().windows(
            both.map(|it| it.output()),
            both.map(|it| it.stride),
            taps,
            self.groups,
        )
    }
}
