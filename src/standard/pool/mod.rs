//! Pooling. Each kind is a reducer and a set of windows, and one loop serves both layouts.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;

use std::iter::{repeat_n, zip};
use std::ops::Range;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::memory::try_collect;
use opwright::prelude::*;

use crate::standard::reduce::{Max, Mean, Reducer, Summand};
use crate::standard::shared::window::{Window, image_dims, pair};

#[infer_meta]
fn pool2d_meta(x: &Meta, kernel_size: &[i32], strides: &[i32], padding: &[i32]) -> Result<Meta> {
    let [rows, columns] = windows(x.dims(), kernel_size, strides, padding)?;
    Ok(x.with_dims(&[x.dims()[0], x.dims()[1], rows.output(), columns.output()])?.with_rows_of(x))
}

#[infer_meta]
fn adaptive_pool2d_meta(x: &Meta, output_size: &[i32]) -> Result<Meta> {
    let ([images, channels, ..], [height, width]) =
        (filled_image(x.dims())?, pair("output_size", output_size, 0)?);
    Ok(x.with_dims(&[images, channels, height, width])?.with_rows_of(x))
}

#[kernel(dtypes = [integers, floats])]
fn max_pool2d<T: RealElement>(
    x: In<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    mut out: Out<T>,
) -> Result<()> {
    Grid::sliding(x.dims(), kernel_size, strides, padding, false)?.pool::<T, Max>(&x, 1, &mut out)
}

#[kernel(implements = max_pool2d, tier = tuned, dtypes = [floats])]
fn max_pool2d_channels_last<T: RealElement>(
    x: ChannelsLast<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    mut out: OutChannelsLast<T>,
) -> Result<()> {
    let grid = Grid::sliding(x.dims(), kernel_size, strides, padding, false)?;
    grid.pool::<T, Max>(&x, x.dims()[1], &mut out)
}

#[kernel(dtypes = [floats])]
fn avg_pool2d<T: Summand<Sum = T>>(
    x: In<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    mut out: Out<T>,
) -> Result<()> {
    Grid::sliding(x.dims(), kernel_size, strides, padding, count_include_pad)?
        .pool::<T, Mean>(&x, 1, &mut out)
}

#[kernel(implements = avg_pool2d, tier = tuned, dtypes = [floats])]
fn avg_pool2d_channels_last<T: Summand<Sum = T>>(
    x: ChannelsLast<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    mut out: OutChannelsLast<T>,
) -> Result<()> {
    let grid = Grid::sliding(x.dims(), kernel_size, strides, padding, count_include_pad)?;
    grid.pool::<T, Mean>(&x, x.dims()[1], &mut out)
}

#[kernel(dtypes = [floats])]
fn adaptive_avg_pool2d<T: Summand<Sum = T>>(x: In<T>, mut out: Out<T>) -> Result<()> {
    Grid::adaptive(x.dims(), out.dims()).pool::<T, Mean>(&x, 1, &mut out)
}

#[kernel(implements = adaptive_avg_pool2d, tier = tuned, dtypes = [floats])]
fn adaptive_avg_pool2d_channels_last<T: Summand<Sum = T>>(
    x: ChannelsLast<T>,
    mut out: OutChannelsLast<T>,
) -> Result<()> {
    Grid::adaptive(x.dims(), out.dims()).pool::<T, Mean>(&x, x.dims()[1], &mut out)
}

fn filled_image(dims: &[usize]) -> Result<[usize; 4]> {
    let image @ [.., height, width] = image_dims(dims)?;
    let is_filled = height > 0 && width > 0;
    ensure!(is_filled, "x", "expected an image of at least 1 by 1, found shape {dims:?}");
    Ok(image)
}

fn windows(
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
enum Windows {
    Sliding(Window),
    Adaptive { input: usize, output: usize },
}

impl Windows {
    /// The size of a window with its padding, if all have the same.
    fn taps(self) -> Option<usize> {
        if let Self::Sliding(window) = self { Some(window.taps) } else { None }
    }

    /// The sizes of the image and of the output.
    fn sizes(self) -> (usize, usize) {
        match self {
            Self::Sliding(window) => (window.input, window.output()),
            Self::Adaptive { input, output } => (input, output),
        }
    }

    /// What the window at `position` covers of the image.
    #[inline(always)]
    fn at(self, position: usize) -> Range<usize> {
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
}

struct Grid {
    rows: Windows,
    columns: Windows,
    /// The divisor of a mean, where it is not the number of elements covered.
    fixed_count: Option<usize>,
}

impl Grid {
    fn sliding(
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

    fn adaptive(dims: &[usize], output_dims: &[usize]) -> Self {
        let [rows, columns] =
            [2, 3].map(|axis| Windows::Adaptive { input: dims[axis], output: output_dims[axis] });
        Self { rows, columns, fixed_count: None }
    }

    /// `x` is a stack of images whose pixels have `depth` elements: 1 if row-major, else C.
    fn pool<T: Element, R: Reducer<T, Output = T>>(
        &self,
        x: &[T],
        depth: usize,
        out: &mut [T],
    ) -> Result<()> {
        let ((height, output_rows), (width, output_columns)) =
            (self.rows.sizes(), self.columns.sizes());
        let (row_len, image_len) = (output_columns * depth, height * width * depth);
        let row_cost = row_len * self.rows.at(0).len() * self.columns.at(0).len();
        parallel::try_for_each_rows(out, row_len, row_cost, |first, out| {
            let mut totals = try_collect(repeat_n(R::identity(), depth))?;
            for (row, out) in zip(first.., out.chunks_mut(row_len)) {
                let (image, rows) =
                    (&x[row / output_rows * image_len..], &self.rows.at(row % output_rows));
                vectorize(
                    #[inline(always)]
                    || self.pool_row::<T, R>(image, rows, &mut totals, out),
                );
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn pool_row<T: Element, R: Reducer<T, Output = T>>(
        &self,
        image: &[T],
        rows: &Range<usize>,
        totals: &mut [R::Total],
        out: &mut [T],
    ) {
        let (depth, (width, _)) = (totals.len(), self.columns.sizes());
        for (position, out) in out.chunks_mut(depth).enumerate() {
            let columns = self.columns.at(position);
            totals.fill(R::identity());
            for row in rows.clone() {
                for column in columns.clone() {
                    let pixel = &image[(row * width + column) * depth..][..depth];
                    zip(totals.iter_mut(), pixel)
                        .for_each(|(total, &value)| *total = R::combine(*total, R::lift(value)));
                }
            }
            let count = self.fixed_count.unwrap_or(rows.len() * columns.len());
            zip(out, totals.iter()).for_each(|(out, &total)| *out = R::finish(total, count));
        }
    }
}
