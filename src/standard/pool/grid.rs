//! The windows of pooling.

use std::ops::Range;

use opwright::prelude::*;

use crate::standard::shared::window::{Window, image_dims, pair};

pub(super) fn filled_image(dims: &[usize]) -> Result<[usize; 4]> {
    let image @ [.., height, width] = image_dims(dims)?;
    let is_filled = height > 0 && width > 0;
    ensure!(is_filled, "x", "expected an image of at least 1 by 1, found shape {dims:?}");
    Ok(image)
}

pub(super) fn windows(
    dims: &[usize],
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<[Window; 2]> {
    let taps = pair("kernel_size", kernel_size, 1)?;
    let strides = if strides.is_empty() { kernel_size } else { strides };
    let windows = Window::pair(filled_image(dims)?, ("kernel_size", taps), strides, padding, &[1])?;
    let sees_the_image = windows.iter().all(|window| window.padding <= window.taps / 2);
    ensure!(
        sees_the_image,
        "padding",
        "expected at most half of kernel_size {kernel_size:?}, found {padding:?}"
    );
    Ok(windows)
}

/// How the windows lie on one axis.
#[derive(Clone, Copy)]
pub(super) enum Windows {
    Sliding(Window),
    Adaptive { input: usize, output: usize },
}

impl Windows {
    /// A window of one element at each of `size` positions.
    pub(super) fn single(size: usize) -> Self {
        Self::Sliding(Window { input: size, taps: 1, stride: 1, padding: 0, dilation: 1 })
    }

    /// The sizes of the image and of the output.
    pub(super) fn sizes(self) -> (usize, usize) {
        match self {
            Self::Sliding(window) => (window.input, window.output()),
            Self::Adaptive { input, output } => (input, output),
        }
    }

    /// What the window at `position` covers of the image.
    #[inline(always)]
    pub(super) fn at(self, position: usize) -> Range<usize> {
        match self {
            Self::Sliding(Window { input, taps, stride, padding, .. }) => {
                let clip = |index: usize| index.saturating_sub(padding).min(input);
                clip(position * stride)..clip(position * stride + taps)
            }
            Self::Adaptive { input, output } => {
                position * input / output..((position + 1) * input).div_ceil(output)
            }
        }
    }

    /// The positions of the windows that cover any of `indices`, which must not be empty.
    pub(super) fn covering(self, indices: &Range<usize>) -> Range<usize> {
        match self {
            Self::Sliding(window @ Window { taps, stride, padding, .. }) => {
                let first = (indices.start + padding + 1).saturating_sub(taps).div_ceil(stride);
                first..(indices.end + padding).div_ceil(stride).min(window.output())
            }
            Self::Adaptive { input, output } => {
                indices.start * output / input..(indices.end * output).div_ceil(input)
            }
        }
    }
}

/// How the windows lie on an image.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) rows: Windows,
    pub(super) columns: Windows,
    /// The divisor of a mean, where it is not the number of elements covered.
    pub(super) fixed_count: Option<usize>,
}

impl Grid {
    pub(super) fn sliding(
        dims: &[usize],
        kernel_size: &[i32],
        strides: &[i32],
        padding: &[i32],
        counts_padding: bool,
    ) -> Result<Self> {
        let [rows, columns] = windows(dims, kernel_size, strides, padding)?;
        let fixed_count = counts_padding.then_some(rows.taps * columns.taps);
        Ok(Self { rows: Windows::Sliding(rows), columns: Windows::Sliding(columns), fixed_count })
    }

    pub(super) fn adaptive(dims: &[usize], output_dims: &[usize]) -> Self {
        let [rows, columns] =
            [2, 3].map(|axis| Windows::Adaptive { input: dims[axis], output: output_dims[axis] });
        Self { rows, columns, fixed_count: None }
    }

    /// The divisor of the mean of a window that covers `rows` and `columns` of the image.
    #[inline(always)]
    pub(super) fn count(&self, rows: &Range<usize>, columns: &Range<usize>) -> usize {
        self.fixed_count.unwrap_or(rows.len() * columns.len())
    }
}
