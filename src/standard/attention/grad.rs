//! The backward op of attention.

use opwright::autograd::{if_wanted, is_followed};
use opwright::ops;
use opwright::prelude::*;

use super::Shape;
use crate::standard::shared::grad::{masked, number_like, positions, sum_along, widened};

#[function]
#[expect(clippy::type_complexity, reason = "the op has four outputs")]
fn attention_grad(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    out: &Tensor,
    logsumexp: &Tensor,
    out_grad: &Tensor,
    causal: bool,
    scale: f64,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let has_float_mask = mask.is_some_and(|mask| mask.dtype() != DType::Bool);
    let wants_mask_grad = if_wanted(3, || Ok(has_float_mask))? == Some(true);
    let is_differentiated =
        [q, k, v, out, logsumexp, out_grad].into_iter().chain(mask).any(is_followed);
    if wants_mask_grad || is_differentiated {
        return composed([q, k, v], mask, out_grad, causal, scale).map(Into::into);
    }
    let (q_grad, k_grad, v_grad) =
        ops::attention_qkv_grad(q, k, v, mask, out, logsumexp, out_grad, causal, scale)?;
    Ok((Some(q_grad), Some(k_grad), Some(v_grad), None))
}

/// The four gradients, made of ops that can be differentiated in turn. It holds all the scores at once.
fn composed(
    [q, k, v]: [&Tensor; 3],
    mask: Option<&Tensor>,
    out_grad: &Tensor,
    causal: bool,
    scale: f64,
) -> Result<[Option<Tensor>; 4]> {
    let shape = Shape::new(q.dims(), k.dims(), v.dims())?;
    // The heads of a group are stacked as rows, so that the products sum over them.
    let by_group = |x: &Tensor| {
        x.reshape(&[&k.dims()[..k.rank() - 2], &[shape.group_rows, x.dim(-1)?]].concat())
    };
    let scale = shape.scale(scale);
    let (queries, keys) = (by_group(&(widened(q)? * scale)?)?, widened(k)?);
    let scores = ops::matmul(&queries, &keys.t()?)?.reshape(&shape.score_dims)?;
    let shares = by_group(&probabilities(scores, mask, causal)?)?;

    let gradient = by_group(&widened(out_grad)?)?;
    let shares_grad = ops::matmul(&gradient, &v.t()?)?;
    let scores_grad = (&shares * (&shares_grad - sum_along(&(&shares_grad * &shares)?, -1)?)?)?;
    Ok([
        if_wanted(0, || (ops::matmul(&scores_grad, &keys)? * scale)?.reshape(q.dims()))?,
        if_wanted(1, || ops::matmul(&scores_grad.t()?, &queries))?,
        if_wanted(2, || ops::matmul(&shares.t()?, &gradient))?,
        if_wanted(3, || scores_grad.reshape(&shape.score_dims))?,
    ])
}

fn probabilities(mut scores: Tensor, mask: Option<&Tensor>, causal: bool) -> Result<Tensor> {
    let never = number_like(&scores, f64::NEG_INFINITY)?;
    match mask {
        Some(mask) if mask.dtype() == DType::Bool => scores = ops::r#where(mask, &scores, &never)?,
        Some(mask) => scores = (&scores + mask.to_dtype(scores.dtype())?)?,
        None => {}
    }
    if causal {
        let (queries, keys) =
            (positions(&scores, scores.dim(-2)?)?, positions(&scores, scores.dim(-1)?)?);
        scores = ops::r#where(&ops::less_equal(&keys, &queries.unsqueeze(1)?)?, &scores, &never)?;
    }
    if mask.is_none() {
        return ops::softmax(&scores);
    }
    let sees_any = sum_along(&ops::not_equal(&scores, &never)?, -1)?.to_dtype(DType::Bool)?;
    masked(&sees_any, &ops::softmax(&masked(&sees_any, &scores)?)?)
}
