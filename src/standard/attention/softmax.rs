//! The softmax of one row of scores, and its gradient, inside a block of attention.

use std::iter::zip;

use opwright::cpu::simd::{vectorize, vectorize_or};
use opwright::cpu::{fold, sum_of};
use opwright::prelude::*;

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

/// Replaces `scores` by their softmax, and returns their log-sum-exp.
#[inline(never)]
pub(super) fn softmax_row<C: Float + Element>(scores: &mut [C]) -> C {
    with_exp!(scores, exp => {
        let largest = fold(scores, C::constant(f64::NEG_INFINITY), |value| value, C::max);
        for score in scores.iter_mut() {
            *score = exp(*score - largest);
        }
        let total = sum_of(scores, |value| value);
        let share = C::constant(total.recip());
        for score in scores.iter_mut() {
            *score *= share;
        }
        if largest == C::constant(f64::NEG_INFINITY) { largest } else { largest + C::constant(total.ln()) }
    })
}

/// Replaces `scores` by their weights, and the gradient of those by that of the unscaled scores. `mean` is the sum of the
/// weights times their gradients, over all the row's keys.
#[inline(never)]
pub(super) fn differentiate_row<C: Float + Element>(
    scores: &mut [C],
    gradient: &mut [C],
    [logsumexp, mean, scale]: [C; 3],
) {
    let pairs = zip(scores, gradient);
    with_exp!(pairs, exp => {
        for (score, gradient) in pairs {
            *score = exp(*score - logsumexp);
            *gradient = *score * (*gradient - mean) * scale;
        }
    });
}

pub(super) fn scale_all<C: Float>(values: &mut [C], scale: C) {
    vectorize(
        #[inline(always)]
        move || values.iter_mut().for_each(|value| *value *= scale),
    );
}
