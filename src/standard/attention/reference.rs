//! The definitions of `attention` and of its gradients, a query at a time and in `f64`.

use std::iter::zip;

use opwright::memory::{try_collect, try_resize};
use opwright::prelude::*;

use super::{MaskRow, Masking, Shape, is_coarse};

/// What the scores of a call are made of.
struct Scores<'a, T> {
    shape: &'a Shape,
    q: &'a [T],
    k: &'a [T],
    masking: Option<Masking<'a>>,
    causal: bool,
    scale: f64,
}

impl<T: FloatElement> Scores<'_, T> {
    /// The scores of the query `row`, beside the row of `k` and `v` that each is for. A hidden key's is minus infinity.
    fn of(&self, row: usize) -> Result<impl Iterator<Item = (usize, f64)>> {
        let Shape { group_rows, keys, depth, .. } = *self.shape;
        let (first, visible) = (row / group_rows * keys, self.shape.visible(row, self.causal));
        let mut scores = try_collect((0..keys).map(|key| {
            dot(row_of(self.q, row, depth), row_of(self.k, first + key, depth)) * self.scale
        }))?;
        if let Some(masking) = self.masking.as_ref().filter(|_| keys > 0) {
            let origin = masking.origins([row, 0]).next().expect("the row exists");
            masking.apply(origin, &mut scores, &mut MaskRow::default())?;
        }
        scores[visible..].fill(f64::NEG_INFINITY);
        Ok(zip(first.., scores))
    }
}

#[kernel(dtypes = [floats])]
fn attention<T: FloatElement>(
    q: In<T>,
    k: In<T>,
    v: In<T>,
    mask: Option<View>,
    causal: bool,
    scale: f64,
    mut out: Out<T>,
    mut logsumexp: Out<T::Compute>,
) -> Result<()> {
    let shape = &Shape::new(q.dims(), k.dims(), v.dims())?;
    let masking = mask.map(|mask| Masking::new(mask, shape)).transpose()?;
    let all = Scores { shape, q: &q, k: &k, masking, causal, scale: shape.scale(scale) };
    for (row, logsumexp) in logsumexp.iter_mut().enumerate() {
        let scores = try_collect(all.of(row)?)?;
        let (largest, total) = largest_and_total(&scores);
        *logsumexp = (largest + total.ln()).cast();
        for column in 0..shape.width {
            let value = |key: usize| v[key * shape.width + column].cast::<f64>();
            let sum: f64 = scores.iter().map(|&(key, it)| weight(it, largest) * value(key)).sum();
            out[row * shape.width + column] = if total == 0.0 { sum } else { sum / total }.cast();
        }
    }
    Ok(())
}

#[kernel(dtypes = [floats])]
fn attention_qkv_grad<T: FloatElement>(
    q: In<T>,
    k: In<T>,
    v: In<T>,
    mask: Option<View>,
    out: In<T>,
    logsumexp: In<T::Compute>,
    out_grad: In<T>,
    causal: bool,
    scale: f64,
    mut q_grad: Out<T>,
    mut k_grad: Out<T>,
    mut v_grad: Out<T>,
) -> Result<()> {
    let shape = &Shape::new(q.dims(), k.dims(), v.dims())?;
    let (Shape { depth, width, .. }, scale) = (shape, shape.scale(scale));
    let masking = mask.map(|mask| Masking::new(mask, shape)).transpose()?;
    let all = Scores { shape, q: &q, k: &k, masking, causal, scale };

    let mut sums = [const { Vec::new() }; 3];
    zip(&mut sums, [q.len(), k.len(), v.len()]).try_for_each(|(it, len)| try_resize(it, len))?;
    let [q_sums, k_sums, v_sums] = &mut sums;
    for (row, logsumexp) in logsumexp.iter().enumerate() {
        let gradient = row_of(&out_grad, row, *width);
        let mean = dot(gradient, row_of(&out, row, *width));
        let (scores, logsumexp) = (try_collect(all.of(row)?)?, logsumexp.cast());
        let (shift, total) =
            if is_coarse(logsumexp) { largest_and_total(&scores) } else { (logsumexp, 1.0) };
        for (key, score) in scores {
            let weight = if total == 0.0 { total } else { weight(score, shift) / total };
            let product_grad = weight * (dot(gradient, row_of(&v, key, *width)) - mean) * scale;
            add_scaled(&mut q_sums[row * depth..], product_grad, row_of(&k, key, *depth));
            add_scaled(&mut k_sums[key * depth..], product_grad, row_of(&q, row, *depth));
            add_scaled(&mut v_sums[key * width..], weight, gradient);
        }
    }
    for (gradient, sums) in zip([&mut *q_grad, &mut *k_grad, &mut *v_grad], sums) {
        zip(gradient.iter_mut(), sums).for_each(|(element, sum)| *element = sum.cast());
    }
    Ok(())
}

/// The largest of `scores`, and the sum of their weights under that shift.
fn largest_and_total(scores: &[(usize, f64)]) -> (f64, f64) {
    let largest = scores.iter().map(|it| it.1).fold(f64::NEG_INFINITY, Real::max);
    (largest, scores.iter().map(|it| weight(it.1, largest)).sum())
}

/// The exponential of `score` less `shift`. A query that may look nowhere has a shift of minus infinity, and no weights.
fn weight(score: f64, shift: f64) -> f64 {
    (score - if shift == f64::NEG_INFINITY { f64::INFINITY } else { shift }).exp()
}

fn row_of<T>(matrix: &[T], row: usize, len: usize) -> &[T] {
    &matrix[row * len..][..len]
}

fn dot<T: FloatElement>(x: &[T], y: &[T]) -> f64 {
    zip(x, y).map(|(x, y)| x.cast::<f64>() * y.cast::<f64>()).sum()
}

fn add_scaled<T: FloatElement>(sums: &mut [f64], factor: f64, terms: &[T]) {
    zip(sums, terms).for_each(|(sum, term)| *sum += factor * term.cast::<f64>());
}
