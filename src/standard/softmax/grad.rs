//! The backward ops of softmax and its logarithm.

use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::{sum_along, widened};

#[function]
fn softmax_grad(out: &Tensor, out_grad: &Tensor, axis: i32) -> Result<Tensor> {
    let out_grad = widened(out_grad)?;
    out * (&out_grad - sum_along(&(&out_grad * out)?, axis)?)?
}

#[function]
fn log_softmax_grad(out: &Tensor, out_grad: &Tensor, axis: i32) -> Result<Tensor> {
    let out_grad = widened(out_grad)?;
    &out_grad - (ops::exp(&widened(out)?)? * sum_along(&out_grad, axis)?)?
}
