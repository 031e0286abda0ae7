//! Working along one axis of a contiguous tensor.

use std::hint::black_box;

use opwright::cpu::prefetch;
use opwright::prelude::*;

/// A row-major tensor seen as `[outer, len, inner]`. A *lane* is the `len` elements that share an
/// outer and an inner index; lanes are numbered in that order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes {
    pub(crate) len: usize,
    pub(crate) inner: usize,
}

impl Lanes {
    /// A tensor of rank 0 is one lane of one element.
    pub(crate) fn along(dims: &[usize], axis: i32) -> Result<Self> {
        let axis = axis.resolve(dims.len().max(1))?;
        let inner = dims.iter().skip(axis + 1).product();
        Ok(Self { len: dims.get(axis).copied().unwrap_or(1), inner })
    }

    /// The elements with one outer index.
    pub(crate) fn block_len(self) -> usize {
        self.len * self.inner
    }

    /// Where the elements of a lane are.
    pub(crate) fn offsets(self, lane: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        let start = lane / self.inner * self.block_len() + lane % self.inner;
        (0..self.len).map(move |index| start + index * self.inner)
    }
}

/// Folds `values` in many independent accumulators, which the compiler keeps in vectors. Their number is fixed, so the
/// result does not depend on the instruction set. Meanwhile it prefetches the values that follow.
#[inline(always)]
pub(crate) fn fold<T: Copy, A: Copy>(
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

/// Calls `step(start, x, out)` on the pieces of a row, and meanwhile prefetches the rows that follow `x` and `out` in
/// memory. The passes over a row would otherwise take turns with the waits for the next.
#[inline(always)]
pub(crate) fn map_prefetching<C: Copy>(
    x: &[C],
    out: &mut [C],
    step: impl Fn(usize, &[C], &mut [C]),
) {
    const PIECE: usize = 64;
    let len = x.len();
    let ((pieces, rest), (out_pieces, out_rest)) =
        (x.as_chunks::<PIECE>(), out.as_chunks_mut::<PIECE>());
    for (index, (x, out)) in pieces.iter().zip(out_pieces).enumerate() {
        prefetch(x, len);
        prefetch(out, len);
        step(index * PIECE, x, out);
    }
    step(len - rest.len(), rest, out_rest);
}

/// The sum of `term` over `values`. Blocks are added in `f64`, so a long row does not stall.
#[inline(always)]
pub(crate) fn sum_of<C: Float + Element>(values: &[C], term: impl Fn(C) -> C) -> f64 {
    const BLOCK: usize = 4096;
    let mut total = 0.0;
    for block in values.chunks(BLOCK) {
        total += fold(block, C::constant(0.0), &term, |a, b| a + b).cast::<f64>();
    }
    total
}
