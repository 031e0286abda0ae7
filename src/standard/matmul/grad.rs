//! The backward ops of `matmul` and `linear`.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::sum_but;

/// Flattens all axes of `x` but the last into one.
fn as_rows(x: &Tensor) -> Result<Tensor> {
    x.unsqueeze(0)?.flatten(0, -2)
}

#[function]
fn matmul_grad(
    x: &Tensor,
    y: &Tensor,
    out_grad: &Tensor,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    // A vector is one row on the left, and one column on the right.
    let with_axis = |tensor: &Tensor, vector: &Tensor, axis: i32| {
        if vector.rank() == 1 { tensor.unsqueeze(axis) } else { Ok(tensor.clone()) }
    };
    let gradient = with_axis(&with_axis(out_grad, y, -1)?, x, -2)?;
    let x_grad = if_wanted(0, || ops::matmul(&gradient, &with_axis(y, y, -1)?.t()?))?;
    let y_grad = if_wanted(1, || {
        let left = if x.kind() == Kind::Dense { with_axis(x, x, 0) } else { ops::to_dense(x) }?;
        // With one right matrix, the sum over the batch is a part of the product.
        let product = match y.rank() {
            1 | 2 => ops::matmul(&as_rows(&left)?.t()?, &as_rows(&gradient)?),
            _ => ops::matmul(&left.t()?, &gradient),
        }?;
        if y.rank() == 1 { product.squeeze(-1) } else { Ok(product) }
    })?;
    Ok((x_grad, y_grad))
}

#[function]
fn linear_grad(
    x: &Tensor,
    weight: &Tensor,
    out_grad: &Tensor,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let gradient = as_rows(out_grad)?;
    Ok((
        if_wanted(0, || ops::matmul(&gradient, weight)?.reshape(x.dims()))?,
        if_wanted(1, || ops::matmul(&gradient.t()?, &as_rows(x)?))?,
        if_wanted(2, || sum_but(&gradient, 1))?,
    ))
}
