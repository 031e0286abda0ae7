//! The softmax of a block of attention's scores, and its gradient.

use std::iter::zip;
use std::ops::Add;

use opwright::cpu::simd::{Simd, SimdBase, dispatch, level, vectorize, vectorize_or};
use opwright::prelude::*;

use crate::standard::shared::gemm::Factor;

/// Evaluates `$body` in vector code, with `$exp` the exponential function that suits the CPU.
macro_rules! with_exp {
    ($values:ident, $exp:ident => $body:expr) => {
        vectorize_or(
            $values,
            #[inline(always)]
            |$values| {
                let $exp = C::exp_fused;
                $body
            },
            |$values| {
                let $exp = C::exp;
                $body
            },
        )
    };
}

/// Replaces each row of `scores` by its softmax, and writes its log-sum-exp. A row of minus infinity gives zeros.
///
/// Each pass goes over all the rows, so that the CPU can overlap the steps of one row with those of the next.
pub(crate) fn softmax_rows<C: Factor>(scores: &mut [C], logsumexp: &mut [C]) {
    let (len, never) = (scores.len() / logsumexp.len(), C::constant(f64::NEG_INFINITY));
    dispatch!(level(), simd => {
        for (row, shift) in zip(scores.chunks_exact_mut(len), &mut *logsumexp) {
            // A NaN need not win here, since it reaches the sum anyway.
            let largest = reduce(simd, row, never, SimdBase::max, SimdBase::reduce_max, Real::max);
            *shift = if largest == never { C::default() } else { largest };
            row.iter_mut().for_each(|score| *score -= *shift);
        }
    });
    let all = &mut *scores;
    with_exp!(all, exp => {
        for score in all {
            *score = exp(*score);
        }
    });
    dispatch!(level(), simd => {
        for (row, shift) in zip(scores.chunks_exact_mut(len), logsumexp) {
            let total = reduce(simd, row, C::default(), Add::add, SimdBase::reduce_sum, Add::add);
            let share = if total == C::default() { total } else { C::constant(1.0) / total };
            row.iter_mut().for_each(|weight| *weight *= share);
            *shift += Analytic::ln(total);
        }
    });
}

/// Combines `values`: whole vectors, then their lanes, and then the elements that are left.
#[inline(always)]
fn reduce<S: Simd, C: Factor>(
    simd: S,
    values: &[C],
    identity: C,
    vectors: impl Fn(C::Native<S>, C::Native<S>) -> C::Native<S>,
    lanes: impl Fn(C::Native<S>) -> C,
    elements: impl Fn(C, C) -> C,
) -> C {
    let whole = values.chunks_exact(<C::Native<S> as SimdBase<S>>::LEN);
    let (rest, mut total) = (whole.remainder(), SimdBase::splat(simd, identity));
    for vector in whole {
        total = vectors(total, SimdBase::from_slice(simd, vector));
    }
    rest.iter().fold(lanes(total), |total, &value| elements(total, value))
}

/// Replaces `scores` by their weights, and the gradient of those by that of the unscaled scores. `mean` is the sum of the
/// weights times their gradients, over all the row's keys, and `share` is a factor of each weight.
#[inline(never)]
pub(super) fn differentiate_row<C: Float + Element>(
    scores: &mut [C],
    gradient: &mut [C],
    [logsumexp, share, mean, scale]: [C; 4],
) {
    let pairs = zip(scores, gradient);
    with_exp!(pairs, exp => {
        for (score, gradient) in pairs {
            *score = exp(*score - logsumexp) * share;
            *gradient = *score * (*gradient - mean) * scale;
        }
    });
}

pub(crate) fn scale_all<C: Float>(values: &mut [C], scale: C) {
    vectorize(
        #[inline(always)]
        move || values.iter_mut().for_each(|value| *value *= scale),
    );
}
