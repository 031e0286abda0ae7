//! The backward op of batch normalisation.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::{sum_but, widened};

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
    let (out_grad, inverse) = (widened(out_grad)?, ops::rsqrt(&(variance + epsilon)?)?);
    let gain = weight.map_or_else(|| Ok(inverse.clone()), |weight| &inverse * weight)?;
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
