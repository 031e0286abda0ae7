//! The backward ops of normalisations. The statistics are computed again, which costs less than keeping them would save.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::{sum_but, widened};

fn row_mean(x: &Tensor) -> Result<Tensor> {
    ops::mean::with().axes(&[-1]).keepdim(true).call(x)
}

fn centred(x: &Tensor) -> Result<Tensor> {
    x - row_mean(x)?
}

fn inverse_root(x: &Tensor, epsilon: f64) -> Result<Tensor> {
    ops::rsqrt(&(x + epsilon)?)
}

fn scaled(x: &Tensor, weight: Option<&Tensor>) -> Result<Tensor> {
    weight.map_or_else(|| Ok(x.clone()), |weight| x * weight)
}

#[function]
fn rms_norm_grad(
    x: &Tensor,
    weight: Option<&Tensor>,
    out_grad: &Tensor,
    epsilon: f64,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    ensure!(x.rank() > 0, "x", "expected at least one axis, found shape []");
    let (x, out_grad) = (&widened(x)?, &widened(out_grad)?);
    let scale = inverse_root(&row_mean(&(x * x)?)?, epsilon)?;
    let normal = (x * &scale)?;
    let x_grad = if_wanted(0, || {
        let normal_grad = scaled(out_grad, weight)?;
        (&normal_grad - (&normal * row_mean(&(&normal_grad * &normal)?)?)?)? * &scale
    })?;
    Ok((x_grad, if_wanted(1, || sum_but(&(out_grad * &normal)?, x.rank() - 1))?))
}

/// Layer norm is RMS norm of the centred rows.
#[function]
fn layer_norm_grad(
    x: &Tensor,
    weight: Option<&Tensor>,
    out_grad: &Tensor,
    epsilon: f64,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let out_grad = widened(out_grad)?;
    let (centred_grad, weight_grad) =
        rms_norm_grad(&centred(&widened(x)?)?, weight, &out_grad, epsilon)?;
    let x_grad = centred_grad.as_ref().map(centred).transpose()?;
    Ok((x_grad, weight_grad, if_wanted(2, || sum_but(&out_grad, x.rank() - 1))?))
}

#[function]
#[expect(clippy::type_complexity, reason = "the op has five outputs")]
fn batch_norm_grad(
    x: &Tensor,
    mean: &Tensor,
    variance: &Tensor,
    weight: Option<&Tensor>,
    out_grad: &Tensor,
    epsilon: f64,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let (out_grad, inverse) = (widened(out_grad)?, inverse_root(variance, epsilon)?);
    let gain = scaled(&inverse, weight)?;
    let per_channel =
        |vector: &Tensor| vector.reshape(&[&[x.dim(1)?][..], &vec![1; x.rank() - 2]].concat());
    let total = || sum_but(&out_grad, 1);
    let weight_grad = || sum_but(&(&out_grad * (x - per_channel(mean)?)?)?, 1)? * &inverse;
    Ok((
        if_wanted(0, || &out_grad * per_channel(&gain)?)?,
        if_wanted(1, || ops::neg(&(total()? * &gain)?))?,
        if_wanted(2, || ((weight_grad()? * &gain)? * &inverse)? * -0.5)?,
        if_wanted(3, weight_grad)?,
        if_wanted(4, total)?,
    ))
}
