//! Reductions of a slice that the compiler can vectorise, which it may not do to a plain sum of floats.
//!
//! Call them inside [`vectorize`](super::simd::vectorize).

use std::hint::black_box;

use super::prefetch;
use crate::dtype::Element;
use crate::math::Float;

/// Folds `lift` of each of `values` in many independent accumulators, which the compiler keeps in vectors. Their number is fixed, so the
/// result does not depend on the instruction set. Meanwhile it prefetches the values that follow.
#[inline(always)]
pub fn fold<T: Copy, A: Copy>(
    values: &[T],
    identity: A,
    lift: impl Fn(T) -> A,
    combine: impl Fn(A, A) -> A,
) -> A {
    const WIDTH: usize = 32;
    let (chunks, rest) = values.as_chunks::<WIDTH>();
    let mut total = identity;
    if !chunks.is_empty() {
        let mut partials = [identity; WIDTH];
        for chunk in chunks {
            prefetch(chunk, values.len());
            for index in 0..WIDTH {
                partials[index] = combine(partials[index], lift(chunk[index]));
            }
        }
        // If the compiler saw how they are combined, it would vectorise the loop above to suit that.
        let (quarters, _) = black_box(&partials).as_chunks::<{ WIDTH / 4 }>();
        let mut eighths = [identity; WIDTH / 4];
        for (index, eighth) in eighths.iter_mut().enumerate() {
            let at = |quarter: usize| quarters[quarter][index];
            *eighth = combine(combine(at(0), at(1)), combine(at(2), at(3)));
        }
        let [a, b, c, d, e, f, g, h] = *black_box(&eighths);
        total =
            combine(combine(combine(a, b), combine(c, d)), combine(combine(e, f), combine(g, h)));
    }
    rest.iter().fold(total, |total, &value| combine(total, lift(value)))
}

/// The sum of `term` over `values`. Blocks are added in `f64`, so a long row does not stall.
#[inline(always)]
pub fn sum_of<C: Float + Element>(values: &[C], term: impl Fn(C) -> C) -> f64 {
    const BLOCK: usize = 4096;
    let mut total = 0.0;
    for block in values.chunks(BLOCK) {
        total += fold(block, C::constant(0.0), &term, |a, b| a + b).cast::<f64>();
    }
    total
}
