//! The backward ops of ops that pick elements. The gradients of an element that is picked several times add up.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;
use opwright::shape::broadcast;

use crate::standard::shared::grad::{broadcast_zeros, masked, positions, zeros_like};

#[function]
fn index_select_grad(x: &Tensor, index: &Tensor, out_grad: &Tensor, axis: i32) -> Result<Tensor> {
    ops::index_add::with().axis(axis).call(&broadcast_zeros(out_grad, x.dims())?, index, out_grad)
}

#[function]
fn embedding_grad(
    ids: &Tensor,
    weight: &Tensor,
    out_grad: &Tensor,
    sparse: bool,
) -> Result<Tensor> {
    let (rows, terms) =
        (ids.reshape(&[ids.numel()])?, out_grad.reshape(&[ids.numel(), weight.dim(1)?])?);
    if sparse {
        let height = weight.dim(0)?;
        return Tensor::selected_rows(height, &rows.to_dtype(DType::I64)?.to_vec()?, &terms);
    }
    index_select_grad(weight, &rows, &terms, 0)
}

#[function]
fn gather_grad(x: &Tensor, index: &Tensor, out_grad: &Tensor, axis: i32) -> Result<Tensor> {
    if x.rank() == 0 {
        return ops::sum(out_grad);
    }
    ops::scatter_add::with().axis(axis).call(&broadcast_zeros(out_grad, x.dims())?, index, out_grad)
}

#[function]
fn index_add_grad(
    index: &Tensor,
    out_grad: &Tensor,
    axis: i32,
) -> Result<(Tensor, Option<Tensor>)> {
    let source_grad = if_wanted(1, || ops::index_select::with().axis(axis).call(out_grad, index))?;
    Ok((out_grad.clone(), source_grad))
}

#[function]
fn scatter_add_grad(
    index: &Tensor,
    out_grad: &Tensor,
    axis: i32,
) -> Result<(Tensor, Option<Tensor>)> {
    Ok((out_grad.clone(), if_wanted(1, || ops::gather::with().axis(axis).call(out_grad, index))?))
}

#[function]
fn index_copy_grad(
    index: &Tensor,
    out_grad: &Tensor,
    axis: i32,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    let picked = ops::index_select::with().axis(axis).call(out_grad, index)?;
    let x_grad = if_wanted(0, || {
        let (x_grad, zeros) = (out_grad.copy()?, broadcast_zeros(&picked, picked.dims())?);
        ops::index_copy_::with().axis(axis).call(&x_grad, index, &zeros)
    })?;
    // Of repeated indices, only the last has any effect.
    let source_grad = if_wanted(1, || {
        let own = positions(out_grad, index.numel())?;
        let last = ops::index_copy_(&zeros_like(&own, &[out_grad.dim(axis)?])?, index, &own)?;
        let mut dims = vec![1; picked.rank()];
        dims[axis.resolve(picked.rank())?] = index.numel();
        masked(&ops::equal(&ops::index_select(&last, index)?, &own)?.reshape(&dims)?, &picked)
    })?;
    Ok((x_grad, source_grad))
}

#[function]
fn masked_select_grad(x: &Tensor, mask: &Tensor, out_grad: &Tensor) -> Result<Tensor> {
    let dims = broadcast(x.dims(), mask.dims())?;
    let all = positions(out_grad, x.meta().with_dims(&dims)?.numel())?;
    index_select_grad(&all, &ops::masked_select(&all.reshape(&dims)?, mask)?, out_grad, 0)?
        .reshape(&dims)
}
