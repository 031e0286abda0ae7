//! The layers that are fused with what follows them. On the CPU they are the plain ops, which a graph joins as it does
//! any epilogue.

use opwright::ops;
use opwright::prelude::*;

#[function]
fn project_relu(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    ops::relu(&ops::linear(x, weight, bias)?)
}

#[function]
fn project_add(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    residual: &Tensor,
) -> Result<Tensor> {
    ops::add(&ops::linear(x, weight, bias)?, residual)
}

#[function]
fn convolve_relu(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Tensor> {
    let conv2d = ops::conv2d::with().strides(strides).padding(padding).dilations(dilations);
    ops::relu(&conv2d.groups(groups).call(x, weight, bias)?)
}

#[function]
fn convolve_add_relu(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    residual: &Tensor,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Tensor> {
    let conv2d = ops::conv2d::with().strides(strides).padding(padding).dilations(dilations);
    ops::relu(&ops::add(&conv2d.groups(groups).call(x, weight, bias)?, residual)?)
}
