//! The vector loops that reduce a block, along its lines or across them.
//!
//! A short run of values is combined in their own type, and the result goes into an accumulator, which for floats is an
//! `f64`. So a sum of any length loses little more than one of a few dozen terms does.

use bytemuck::{Pod, cast_slice_mut};

use super::loops::{LANES, Line, Lines, Pass, Vector};
use crate::math::{Complex, Int, Number, Real};

/// The elements of a line that are combined before they go into the accumulator. Long lines are cut at multiples of
/// this, so a sum does not depend on the size of the blocks.
pub(super) const PIECE: usize = 1024;

/// A type that can be reduced, with the type of its accumulator.
pub(super) trait Term: Number + Pod {
    type Accumulator: Number + Pod;

    fn widened(self) -> Self::Accumulator;
}

macro_rules! terms {
    ($($type:ty => $accumulator:ty),*) => {$(
        impl Term for $type {
            type Accumulator = $accumulator;

            #[inline(always)]
            fn widened(self) -> $accumulator {
                self.into()
            }
        }
    )*};
}

terms!(f32 => f64, f64 => f64, Int<i64> => Self, Complex<f64> => Self);

/// A [`Reducer`](crate::math::Reducer) as a type.
pub(super) trait Combine<T> {
    fn identity() -> T;
    fn combine(a: T, b: T) -> T;
}

pub(super) enum Sum {}
pub(super) enum Max {}
pub(super) enum Min {}

macro_rules! reducers {
    ($($reducer:ident, $bound:ident: $identity:expr, $combine:expr;)*) => {$(
        impl<T: $bound> Combine<T> for $reducer {
            #[inline(always)]
            fn identity() -> T {
                T::constant($identity)
            }

            #[inline(always)]
            fn combine(a: T, b: T) -> T {
                $combine(a, b)
            }
        }
    )*};
}

// An infinity saturates when it is cast to an integer.
reducers! {
    Sum, Number: 0.0, T::add;
    Max, Real: f64::NEG_INFINITY, T::max;
    Min, Real: f64::INFINITY, T::min;
}

#[inline(always)]
fn zipped<T: Copy>(mut a: Vector<T>, b: Vector<T>, function: impl Fn(T, T) -> T) -> Vector<T> {
    for lane in 0..LANES {
        a[lane] = function(a[lane], b[lane]);
    }
    a
}

/// Combines each line into the accumulator of its index. A term is `term` of the first `ARITY` arguments' elements.
#[inline(always)]
pub(super) fn along<const ARITY: usize, T: Term, R: Combine<T> + Combine<T::Accumulator>>(
    pass: &mut Pass<'_>,
    term: impl Fn(T, T) -> T + Copy,
) {
    /// Independent accumulators hide the latency of an addition.
    const WAYS: usize = 4;
    let accumulators = cast_slice_mut::<_, T::Accumulator>(pass.out);
    let (a, b) = (Lines::<T>::of(pass.arguments[0]), Lines::<T>::of(pass.arguments[ARITY - 1]));
    let (count, whole, ahead) = (pass.len.div_ceil(LANES), pass.len / LANES, pass.ahead);
    let (identity, combine) = ([<R as Combine<T>>::identity(); LANES], <R as Combine<T>>::combine);
    let rest = (pass.len % LANES) as u32;
    let mut spare = (identity, identity);
    for (line, accumulator) in accumulators[..pass.lines].iter_mut().enumerate() {
        let a = a.line(line, count, &mut spare.0);
        let b: Line<'_, T> = if ARITY > 1 { b.line(line, count, &mut spare.1) } else { a };
        let mut index = 0;
        while index < count {
            let end = whole.min(index + PIECE / LANES);
            let has_rest = end < count && end < index + PIECE / LANES;
            let mut total = identity;
            if index + WAYS <= end {
                let mut ways = [identity; WAYS];
                while index + WAYS <= end {
                    for way in &mut ways {
                        ahead.fetch(line, index);
                        *way = zipped(*way, zipped(a.at(index), b.at(index), term), combine);
                        index += 1;
                    }
                }
                let [first, second, third, fourth] = ways;
                let pairs = (zipped(first, second, combine), zipped(third, fourth, combine));
                total = zipped(pairs.0, pairs.1, combine);
            }
            while index < end {
                ahead.fetch(line, index);
                total = zipped(total, zipped(a.at(index), b.at(index), term), combine);
                index += 1;
            }
            if has_rest {
                let mut terms = zipped(a.at(index), b.at(index), term);
                for lane in 0..LANES {
                    terms[lane] = if (lane as u32) < rest { terms[lane] } else { identity[lane] };
                }
                total = zipped(total, terms, combine);
                index += 1;
            }
            *accumulator = R::combine(*accumulator, fold_lanes(total, combine).widened());
        }
    }
}

/// Combines the lanes of a vector by halves.
#[inline(always)]
fn fold_lanes<T: Copy>(vector: Vector<T>, combine: impl Fn(T, T) -> T) -> T {
    // Without this barrier, the compiler sizes the vectors of the loops before it to suit the halves.
    let mut vector = std::hint::black_box(vector);
    for half in [LANES / 2, LANES / 4, LANES / 8, LANES / 16] {
        for lane in 0..half {
            vector[lane] = combine(vector[lane], vector[lane + half]);
        }
    }
    vector[0]
}

/// Combines the elements of each index, from all lines, into the accumulator of that index.
#[inline(always)]
pub(super) fn across<const ARITY: usize, T: Term, R: Combine<T> + Combine<T::Accumulator>>(
    pass: &mut Pass<'_>,
    term: impl Fn(T, T) -> T + Copy,
) {
    let accumulators = cast_slice_mut::<_, T::Accumulator>(pass.out).as_chunks_mut::<LANES>().0;
    let (a, b) = (Lines::<T>::of(pass.arguments[0]), Lines::<T>::of(pass.arguments[ARITY - 1]));
    let (identity, ahead) = ([<R as Combine<T>>::identity(); LANES], pass.ahead);
    for (index, accumulators) in accumulators[..pass.len.div_ceil(LANES)].iter_mut().enumerate() {
        let mut total = identity;
        for line in 0..pass.lines {
            ahead.fetch(line, index);
            let a = a.vector(line, index);
            let terms = zipped(a, if ARITY > 1 { b.vector(line, index) } else { a }, term);
            total = zipped(total, terms, R::combine);
        }
        let mut results = *accumulators;
        for lane in 0..LANES {
            results[lane] = R::combine(results[lane], total[lane].widened());
        }
        *accumulators = results;
    }
}
