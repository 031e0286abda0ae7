//! The backward ops of sums. That of `sum` is a view of the output's gradient, so unlike a derived one it neither keeps
//! the input nor writes anything.

use opwright::ops;
use opwright::prelude::*;

use super::reduced_axes;

/// The result of reducing `x`, with an axis of size 1 for each that was reduced.
fn with_all_axes(result: &Tensor, x: &Tensor, axes: &[i32]) -> Result<Tensor> {
    let mut dims = x.dims().to_vec();
    reduced_axes(x.rank(), axes)?.into_iter().for_each(|axis| dims[axis] = 1);
    result.reshape(&dims)
}

#[function]
fn sum_grad(x: &Tensor, out_grad: &Tensor, axes: &[i32]) -> Result<Tensor> {
    with_all_axes(out_grad, x, axes)?.expand(x.dims())
}

#[function]
fn mean_grad(x: &Tensor, out_grad: &Tensor, axes: &[i32]) -> Result<Tensor> {
    sum_grad(x, &(out_grad * (out_grad.numel() as f64 / x.numel() as f64))?, axes)
}

#[function]
fn cumsum_grad(out_grad: &Tensor, axis: i32) -> Result<Tensor> {
    if out_grad.rank() == 0 {
        return Ok(out_grad.clone());
    }
    ops::cumsum::with().axis(axis).call(&out_grad.flip(axis)?)?.flip(axis)
}
