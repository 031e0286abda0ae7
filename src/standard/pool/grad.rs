//! The backward ops of pooling, and theirs in turn.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;

use super::grid::{Grid, filled_image};
use super::pool2d_meta;
use super::spread::Heirs;
use crate::standard::shared::check_dims;
use crate::standard::shared::grad::broadcast_zeros;
use crate::standard::shared::window::four_dims;

#[infer_meta]
fn max_pool2d_grad_meta(
    x: &Meta,
    out: &Meta,
    out_grad: &Meta,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<Meta> {
    let pooled = pool2d_meta(x, kernel_size, strides, padding)?;
    check_dims("out", Some(out), pooled.dims())?;
    check_dims("out_grad", Some(out_grad), pooled.dims())?;
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn max_pool2d_grad<T: FloatElement>(
    x: In<T>,
    out: In<T>,
    out_grad: In<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    mut x_grad: Out<T>,
) -> Result<()> {
    let grid = Grid::sliding(x.dims(), kernel_size, strides, padding, false)?;
    grid.spread(Heirs::FirstLargest { x: &x, out: &out }, &out_grad, 1, &mut x_grad)
}

#[kernel(implements = max_pool2d_grad, tier = tuned, dtypes = [floats])]
fn max_pool2d_grad_channels_last<T: FloatElement>(
    x: ChannelsLast<T>,
    out: ChannelsLast<T>,
    out_grad: ChannelsLast<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    mut x_grad: OutChannelsLast<T>,
) -> Result<()> {
    let grid = Grid::sliding(x.dims(), kernel_size, strides, padding, false)?;
    grid.spread(Heirs::FirstLargest { x: &x, out: &out }, &out_grad, x.dims()[1], &mut x_grad)
}

#[infer_meta]
fn avg_pool2d_grad_meta(
    x: &Meta,
    out_grad: &Meta,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<Meta> {
    check_dims("out_grad", Some(out_grad), pool2d_meta(x, kernel_size, strides, padding)?.dims())?;
    x.with_dtype(out_grad.dtype())
}

#[kernel(dtypes = [floats])]
fn avg_pool2d_grad<T: FloatElement>(
    out_grad: In<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    mut x_grad: Out<T>,
) -> Result<()> {
    let grid = Grid::sliding(x_grad.dims(), kernel_size, strides, padding, count_include_pad)?;
    grid.spread(Heirs::All, &out_grad, 1, &mut x_grad)
}

#[kernel(implements = avg_pool2d_grad, tier = tuned, dtypes = [floats])]
fn avg_pool2d_grad_channels_last<T: FloatElement>(
    out_grad: ChannelsLast<T>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    mut x_grad: OutChannelsLast<T>,
) -> Result<()> {
    let grid = Grid::sliding(x_grad.dims(), kernel_size, strides, padding, count_include_pad)?;
    grid.spread(Heirs::All, &out_grad, out_grad.dims()[1], &mut x_grad)
}

#[infer_meta]
fn adaptive_avg_pool2d_grad_meta(x: &Meta, out_grad: &Meta) -> Result<Meta> {
    let [images, channels, ..] = filled_image(x.dims())?;
    let [.., height, width] = four_dims("out_grad", "N, C, H, W", out_grad.dims())?;
    check_dims("out_grad", Some(out_grad), &[images, channels, height, width])?;
    x.with_dtype(out_grad.dtype())
}

#[kernel(dtypes = [floats])]
fn adaptive_avg_pool2d_grad<T: FloatElement>(out_grad: In<T>, mut x_grad: Out<T>) -> Result<()> {
    Grid::adaptive(x_grad.dims(), out_grad.dims()).spread(Heirs::All, &out_grad, 1, &mut x_grad)
}

#[kernel(implements = adaptive_avg_pool2d_grad, tier = tuned, dtypes = [floats])]
fn adaptive_avg_pool2d_grad_channels_last<T: FloatElement>(
    out_grad: ChannelsLast<T>,
    mut x_grad: OutChannelsLast<T>,
) -> Result<()> {
    let grid = Grid::adaptive(x_grad.dims(), out_grad.dims());
    grid.spread(Heirs::All, &out_grad, out_grad.dims()[1], &mut x_grad)
}

#[function]
fn max_pool2d_double_grad(
    x: &Tensor,
    out: &Tensor,
    grad_x_grad: &Tensor,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let chosen = || {
        let call = ops::max_pool2d_indices::with().strides(strides).padding(padding);
        let indices = call.call(x, kernel_size)?.flatten(2, 3)?;
        ops::gather::with().axis(2).call(&grad_x_grad.flatten(2, 3)?, &indices)?.reshape(out.dims())
    };
    Ok((flat(0, x, grad_x_grad)?, flat(1, out, grad_x_grad)?, if_wanted(2, chosen)?))
}

#[function]
fn avg_pool2d_double_grad(
    x: &Tensor,
    grad_x_grad: &Tensor,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    let call = ops::avg_pool2d::with().strides(strides).padding(padding);
    let means = || call.count_include_pad(count_include_pad).call(grad_x_grad, kernel_size);
    Ok((flat(0, x, grad_x_grad)?, if_wanted(1, means)?))
}

#[function]
fn adaptive_avg_pool2d_double_grad(
    x: &Tensor,
    grad_out: &Tensor,
    grad_x_grad: &Tensor,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    let [.., height, width] = four_dims("grad_out", "N, C, H, W", grad_out.dims())?;
    let size = [height, width].map(|size| i32::try_from(size).unwrap_or(i32::MAX));
    Ok((flat(0, x, grad_x_grad)?, if_wanted(1, || ops::adaptive_avg_pool2d(grad_x_grad, &size))?))
}

/// The zeros that are gradient number `output`, for an `input` on which the result does not depend smoothly.
fn flat(output: u32, input: &Tensor, model: &Tensor) -> Result<Option<Tensor>> {
    if_wanted(output, || broadcast_zeros(model, input.dims()))
}
