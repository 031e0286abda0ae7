//! The backward ops that are written by hand, because `derive` would compute the result again or keep inputs
//! that are not needed.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::masked;

#[function]
fn pass_on(out_grad: &Tensor) -> Result<Tensor> {
    Ok(out_grad.clone())
}

#[function]
fn add_grad(out_grad: &Tensor) -> Result<(Tensor, Tensor)> {
    Ok((out_grad.clone(), out_grad.clone()))
}

#[function]
fn subtract_grad(out_grad: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
    Ok((out_grad.clone(), if_wanted(1, || ops::neg(out_grad))?))
}

#[function]
fn multiply_grad(
    x: &Tensor,
    y: &Tensor,
    out_grad: &Tensor,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    Ok((if_wanted(0, || out_grad * y)?, if_wanted(1, || out_grad * x)?))
}

#[function]
fn divide_grad(y: &Tensor, out: &Tensor, out_grad: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
    let x_grad = (out_grad / y)?;
    let y_grad = if_wanted(1, || ops::neg(&(&x_grad * out)?))?;
    Ok((x_grad, y_grad))
}

#[function]
fn where_grad(condition: &Tensor, out_grad: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
    Ok((
        if_wanted(0, || masked(condition, out_grad))?,
        if_wanted(1, || masked(&ops::logical_not(condition)?, out_grad))?,
    ))
}

#[kernel(elementwise, dtypes = [floats])]
fn relu_grad<T: Float>(out: T, out_grad: T) -> T {
    if out <= 0.0 { 0.0 } else { out_grad }
}

#[kernel(elementwise, dtypes = [floats])]
fn tanh_grad<T: Float>(out: T, out_grad: T) -> T {
    out_grad * (1.0 - out * out)
}

#[kernel(elementwise, dtypes = [floats])]
fn sigmoid_grad<T: Float>(out: T, out_grad: T) -> T {
    out_grad * out * (1.0 - out)
}
