//! Of reductions, scans and softmax.

use opwright::memory::try_collect;
use opwright::ops;
use opwright::prelude::*;

use super::{Link, masked, sum_along, transposed, widened};
use crate::standard::reduce::reduced_axes;
use crate::standard::sequence::{Pooling, sequences};

/// The result of reducing `x`, with an axis of size 1 for each that was reduced.
fn with_all_axes(result: &Tensor, x: &Tensor, axes: &[i32]) -> Result<Tensor> {
    let mut dims = x.dims().to_vec();
    reduced_axes(x.rank(), axes)?.into_iter().for_each(|axis| dims[axis] = 1);
    result.reshape(&dims)
}

#[function]
fn sum_grad(x: &Tensor, out_grad: &Tensor, axes: &[i32]) -> Result<Tensor> {
    with_all_axes(out_grad, x, axes)?.expand(x.dims())
}

#[function]
fn mean_grad(x: &Tensor, out_grad: &Tensor, axes: &[i32]) -> Result<Tensor> {
    sum_grad(x, &(out_grad * (out_grad.numel() as f64 / x.numel() as f64))?, axes)
}

/// Equal extremes share the gradient.
#[function]
fn extreme_grad(x: &Tensor, out: &Tensor, out_grad: &Tensor, axes: &[i32]) -> Result<Tensor> {
    let hits = is_chosen(x, &with_all_axes(out, x, axes)?)?;
    let count = ops::sum::with().axes(axes).keepdim(true).call(&hits)?;
    masked(&hits, &(widened(&with_all_axes(out_grad, x, axes)?)? / count)?)
}

/// Whether an element is the extreme that was found. NaN wins wherever it is.
pub(super) fn is_chosen(x: &Tensor, extreme: &Tensor) -> Result<Tensor> {
    ops::logical_or(&ops::equal(x, extreme)?, &ops::isnan(x)?)
}

#[function]
fn cumsum_grad(out_grad: &Tensor, axis: i32) -> Result<Tensor> {
    if out_grad.rank() == 0 {
        return Ok(out_grad.clone());
    }
    ops::cumsum::with().axis(axis).call(&out_grad.flip(axis)?)?.flip(axis)
}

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

#[function]
fn sequence_pool_grad(x: &Tensor, out: &Tensor, out_grad: &Tensor, mode: &str) -> Result<Tensor> {
    let (pooling, offsets) = (Pooling::named(mode)?, sequences(x.meta())?);
    let links = offsets.array_windows().enumerate().flat_map(|(to, &[start, end])| {
        let rows = match pooling {
            Pooling::First => start..end.min(start + 1),
            Pooling::Last => start.max(end.saturating_sub(1))..end,
            _ => start..end,
        };
        rows.map(move |from| Link { from, to, weight: pooling.divisor(end - start).recip() })
    });
    let links = try_collect(links)?;
    let to_rows = |per_sequence: &Tensor| transposed(&links, per_sequence, 0, x.dims()[0]);
    if !matches!(pooling, Pooling::Max | Pooling::Min) {
        return to_rows(out_grad);
    }
    let hits = is_chosen(x, &to_rows(out)?)?;
    let mut ones = hits.to_dtype(out.dtype().compute())?;
    ones.set_lod(x.lod().clone())?;
    masked(&hits, &to_rows(&(out_grad / ops::sequence_pool::with().pad_value(1.0).call(&ones)?)?)?)
}
