//! The backward ops of ops that only move elements.

use opwright::memory::{try_collect, try_extend};
use opwright::ops;
use opwright::prelude::*;

use super::pad::Border;
use crate::standard::shared::grad::{Link, transposed};

#[function]
fn concat_grad(xs: Vec<&Tensor>, out_grad: &Tensor, axis: i32) -> Result<Vec<Tensor>> {
    let mut end = 0usize;
    let part = |x: &Tensor| {
        let start = end;
        end = end.saturating_add(x.dim(axis)?);
        out_grad.narrow(axis, start, end - start)
    };
    xs.into_iter().map(part).collect()
}

#[function]
fn stack_grad(out_grad: &Tensor, axis: i32) -> Result<Vec<Tensor>> {
    let mut parts = Vec::new();
    for index in 0..out_grad.dim(axis)? {
        try_extend(&mut parts, [out_grad.select(axis, index)?])?;
    }
    Ok(parts)
}

#[function]
fn pad_grad(x: &Tensor, out_grad: &Tensor, padding: &[i32], mode: &str) -> Result<Tensor> {
    if mode == "constant" {
        let negated: Vec<_> = padding.iter().map(|side| side.saturating_neg()).collect();
        return ops::pad(out_grad, &negated);
    }
    let borders = Border::all(x.dims(), padding, mode)?.into_iter().enumerate().rev();
    borders.take(padding.len() / 2).try_fold(out_grad.clone(), |gradient, (axis, border)| {
        let links = (0..border.padded())
            .filter_map(|to| Some(Link { from: border.source(to)?, to, weight: 1.0 }));
        transposed(&try_collect(links)?, &gradient, axis, x.dims()[axis])
    })
}
