//! Pooling. Each kind is a reducer and a set of windows, and one loop serves both layouts: it sees a stack of images whose
//! pixels have `depth` elements, which is 1 if they are row-major, and else C.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;
mod grid;
mod reduce;
mod spread;
mod strips;

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::kernel::Matrix;
use opwright::memory::Scratch;
use opwright::prelude::*;

use crate::standard::reduce::{Ranked, Summand};
use crate::standard::shared::window::pair;
use grid::{Grid, filled_image, windows};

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
    Grid::sliding(x.dims(), kernel_size, strides, padding, false)?.maxima(&x, 1, &mut out);
    Ok(())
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
    grid.maxima(&x, x.dims()[1], &mut out);
    Ok(())
}

#[infer_meta]
fn pool2d_indices_meta(
    x: &Meta,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<Meta> {
    pool2d_meta(x, kernel_size, strides, padding)?.with_dtype(DType::I64)
}

#[kernel(dtypes = [integers, floats])]
fn max_pool2d_indices<T: Ranked>(
    x: In<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    mut out: Out<i64>,
) -> Result<()> {
    let Grid { rows, columns, .. } = Grid::sliding(x.dims(), kernel_size, strides, padding, false)?;
    let ((height, output_rows), (width, row_len)) = (rows.sizes(), columns.sizes());
    let row_cost = row_len * rows.at(0).len() * columns.at(0).len();
    parallel::for_each_rows(&mut out, row_len, row_cost, |first, out| {
        for (row, out) in zip(first.., out.chunks_mut(row_len)) {
            let (plane, rows) =
                (&x[row / output_rows * height * width..], rows.at(row % output_rows));
            for (position, out) in out.iter_mut().enumerate() {
                let columns = columns.at(position);
                let taps =
                    rows.clone().flat_map(|row| columns.clone().map(move |it| row * width + it));
                *out = taps.min_by_key(|&at| !plane[at].key()).expect("no window is empty") as i64;
            }
        }
    });
    Ok(())
}

#[kernel(dtypes = [floats])]
fn avg_pool2d<T: FloatElement + Summand<Sum = T, Wide = f64>>(
    x: In<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    mut out: Out<T>,
) -> Result<()> {
    Grid::sliding(x.dims(), kernel_size, strides, padding, count_include_pad)?
        .means(&x, 1, &mut out)
}

#[kernel(implements = avg_pool2d, tier = tuned, dtypes = [floats])]
fn avg_pool2d_channels_last<T: FloatElement + Summand<Sum = T, Wide = f64>>(
    x: ChannelsLast<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    mut out: OutChannelsLast<T>,
) -> Result<()> {
    let grid = Grid::sliding(x.dims(), kernel_size, strides, padding, count_include_pad)?;
    grid.means(&x, x.dims()[1], &mut out)
}

#[kernel(dtypes = [floats])]
fn adaptive_avg_pool2d<T: FloatElement + Summand<Sum = T, Wide = f64>>(
    x: In<T>,
    mut out: Out<T>,
) -> Result<()> {
    Grid::adaptive(x.dims(), out.dims()).means(&x, 1, &mut out)
}

/// It takes `x` as it lies, since a global average of row-major images needs no change of layout.
#[kernel(implements = adaptive_avg_pool2d, tier = tuned, dtypes = [floats])]
fn adaptive_avg_pool2d_tuned<T: FloatElement + Summand<Sum = T, Wide = f64>>(
    x: Widened<T>,
    mut out: OutChannelsLast<T>,
) -> Result<()> {
    let (grid, [_, channels, height, width]) =
        (Grid::adaptive(x.dims(), out.dims()), filled_image(x.dims())?);
    let lying = |layout: Layout| x.memory::<T>().filter(|_| layout.packs(x.dims(), x.strides()));
    if let Some(pixels) = lying(Layout::ChannelsLast) {
        return grid.means(pixels, channels, &mut out);
    }
    let mut copy;
    let planes = match lying(Layout::RowMajor) {
        Some(planes) => planes,
        None => {
            copy = Scratch::new(x.meta().numel())?;
            x.copy_to_slice(&mut copy)?;
            &copy
        }
    };
    if out.dims()[2..] == [1, 1] {
        reduce::means_of_planes(planes, &mut out);
        return Ok(());
    }
    let (mut pixels, image_len) = (Scratch::<T>::new(planes.len())?, channels * height * width);
    parallel::for_each(
        zip(planes.chunks(image_len), pixels.chunks_mut(image_len)),
        |(planes, pixels)| {
            Matrix::row_major(planes, height * width).transposed().copy_to(pixels, channels);
        },
    );
    grid.means(&pixels, channels, &mut out)
}
