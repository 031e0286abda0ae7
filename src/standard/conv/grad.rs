//! The backward ops of `conv2d` and of its two gradients. All three are linear in each of the tensors that they read,
//! so the gradients of each are the other two.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::{broadcast_zeros, sum_but};

#[function]
fn conv2d_grad(
    x: &Tensor,
    weight: &Tensor,
    out_grad: &Tensor,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let (x_grad, weight_grad) = (ops::conv2d_x_grad, ops::conv2d_weight_grad);
    Ok((
        if_wanted(0, || x_grad(x, weight, out_grad, strides, padding, dilations, groups))?,
        if_wanted(1, || weight_grad(x, weight, out_grad, strides, padding, dilations, groups))?,
        if_wanted(2, || sum_but(out_grad, 1))?,
    ))
}

#[function]
fn conv2d_x_grad_grad(
    weight: &Tensor,
    seed: &Tensor,
    out_grad: &Tensor,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let forward = ops::conv2d::with().strides(strides).padding(padding).dilations(dilations);
    let weight_grad = ops::conv2d_weight_grad;
    Ok((
        if_wanted(0, || broadcast_zeros(out_grad, out_grad.dims()))?,
        if_wanted(1, || weight_grad(out_grad, weight, seed, strides, padding, dilations, groups))?,
        if_wanted(2, || forward.groups(groups).call(out_grad, weight, None))?,
    ))
}

#[function]
fn conv2d_weight_grad_grad(
    x: &Tensor,
    seed: &Tensor,
    out_grad: &Tensor,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let forward = ops::conv2d::with().strides(strides).padding(padding).dilations(dilations);
    let x_grad = ops::conv2d_x_grad;
    Ok((
        if_wanted(0, || x_grad(x, out_grad, seed, strides, padding, dilations, groups))?,
        if_wanted(1, || broadcast_zeros(out_grad, out_grad.dims()))?,
        if_wanted(2, || forward.groups(groups).call(x, out_grad, None))?,
    ))
}
