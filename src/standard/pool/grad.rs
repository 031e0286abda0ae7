//! The backward ops of pooling.

use opwright::memory::try_collect;
use opwright::ops;
use opwright::prelude::*;

use super::{Grid, windows};
use crate::standard::shared::grad::{Link, is_chosen, masked, transposed, widened, zeros_like};
use crate::standard::shared::taps::Tap;
use crate::standard::shared::window::image_dims;

/// If several elements of a window are the largest, the first gets the gradient.
#[function]
fn max_pool2d_grad(
    x: &Tensor,
    out: &Tensor,
    out_grad: &Tensor,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<Tensor> {
    let unclaimed = widened(out_grad)?.copy()?;
    let total = zeros_like(&unclaimed, x.dims())?;
    for tap in Tap::all(windows(x.dims(), kernel_size, strides, padding)?)? {
        let (hits, left) =
            (is_chosen(&tap.of_image(x)?, &tap.of_output(out)?)?, tap.of_output(&unclaimed)?);
        ops::add_(&tap.of_image(&total)?, &masked(&hits, &left)?)?;
        left.copy_from(&masked(&ops::logical_not(&hits)?, &left)?)?;
    }
    Ok(total)
}

#[function]
fn avg_pool2d_grad(
    x: &Tensor,
    out_grad: &Tensor,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
) -> Result<Tensor> {
    mean_grad(&Grid::sliding(x.dims(), kernel_size, strides, padding, count_include_pad)?, out_grad)
}

#[function]
fn adaptive_avg_pool2d_grad(x: &Tensor, out_grad: &Tensor) -> Result<Tensor> {
    mean_grad(&Grid::adaptive(&image_dims(x.dims())?, &image_dims(out_grad.dims())?), out_grad)
}

/// A window's mean is the mean of the means of its rows.
fn mean_grad(grid: &Grid, out_grad: &Tensor) -> Result<Tensor> {
    let axes = [(2, grid.rows), (3, grid.columns)];
    axes.into_iter().try_fold(out_grad.clone(), |gradient, (axis, windows)| {
        let (input, output) = windows.sizes();
        let fixed_count = windows.taps().filter(|_| grid.fixed_count.is_some());
        let links = (0..output).flat_map(|to| {
            let weight = (fixed_count.unwrap_or(windows.at(to).len()) as f64).recip();
            windows.at(to).map(move |from| Link { from, to, weight })
        });
        transposed(&try_collect(links)?, &gradient, axis, input)
    })
}
