//! The softmax of one row of scores, inside a tile of attention.

use std::iter::zip;

use opwright::cpu::simd::{vectorize, vectorize_or};
use opwright::cpu::{fold, sum_of};
use opwright::prelude::*;

/// Writes the shifted exponentials, and gives the largest element and their sum.
#[inline(never)]
fn exponentials<C: Float + Element>(x: &[C], out: &mut [C]) -> (C, f64) {
    vectorize_or(
        out,
        #[inline(always)]
        |out| {
            exponentials_by(
                #[inline(always)]
                |x: C| x.exp_fused(),
                x,
                out,
            )
        },
        |out| exponentials_by(C::exp, x, out),
    )
}

#[inline(always)]
fn exponentials_by<C: Float + Element>(exp: impl Fn(C) -> C, x: &[C], out: &mut [C]) -> (C, f64) {
    let largest = fold(x, C::constant(f64::NEG_INFINITY), |value| value, C::max);
    zip(x, &mut *out).for_each(
        #[inline(always)]
        |(&x, out)| *out = exp(x - largest),
    );
    (largest, sum_of(out, |value| value))
}

/// Writes the softmax of `x` to `out`, and returns the log-sum-exp of `x`.
pub(super) fn softmax_row<C: Float + Element>(x: &[C], out: &mut [C]) -> C {
    let (largest, total) = exponentials(x, out);
    scale_all(out, C::constant(total.recip()));
    if largest == C::constant(f64::NEG_INFINITY) {
        largest
    } else {
        largest + C::constant(total.ln())
    }
}

pub(super) fn scale_all<C: Float>(values: &mut [C], scale: C) {
    vectorize(
        #[inline(always)]
        move || values.iter_mut().for_each(|value| *value *= scale),
    );
}
