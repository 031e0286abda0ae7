//! The layers that are fused with what follows them. On a GPU each is one call of a library. Elsewhere they are the
//! plain ops, which a graph on the CPU joins as it does any epilogue.

mod kernels;
mod project;

use opwright::autograd::is_followed;
use opwright::prelude::*;
use opwright::{Family, ops};

use crate::standard::conv::Convolution;

#[function]
fn project_relu(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    if can_fuse(x, &[Some(weight), bias]) {
        return ops::fused::linear::with().relu(true).call(x, weight, bias, None);
    }
    ops::relu(&ops::linear(x, weight, bias)?)
}

#[function]
fn project_add(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    residual: &Tensor,
) -> Result<Tensor> {
    let out_dims = x.dims().iter().take(x.rank().saturating_sub(1)).chain(weight.dims().first());
    if can_fuse(x, &[Some(weight), bias, Some(residual)]) && out_dims.eq(residual.dims()) {
        return ops::fused::linear(x, weight, bias, Some(residual));
    }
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
    if can_fuse(x, &[Some(weight), bias]) {
        return ops::fused::conv2d_relu(x, weight, bias, None, strides, padding, dilations, groups);
    }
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
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups);
    if can_fuse(x, &[Some(weight), bias, Some(residual)])
        && conv.is_ok_and(|it| it.out_dims() == residual.dims())
    {
        return ops::fused::conv2d_relu(
            x,
            weight,
            bias,
            Some(residual),
            strides,
            padding,
            dilations,
            groups,
        );
    }
    let conv2d = ops::conv2d::with().strides(strides).padding(padding).dilations(dilations);
    ops::relu(&ops::add(&conv2d.groups(groups).call(x, weight, bias)?, residual)?)
}

/// Whether the fused kernels can take the place of the plain ops. They promote nothing, have no gradient, and keep only
/// the LoD of `x`.
fn can_fuse(x: &Tensor, others: &[Option<&Tensor>]) -> bool {
    let is_plain =
        |it: &Tensor| it.kind() == Kind::Dense && it.dtype() == x.dtype() && !is_followed(it);
    x.place().is_ok_and(|place| place.kind() == "cuda")
        && x.dtype().family() == Family::Float
        && is_plain(x)
        && others.iter().flatten().all(|it| is_plain(it) && it.lod().rows().is_none())
}
