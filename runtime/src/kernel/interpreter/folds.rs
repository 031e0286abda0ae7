//! The vector loops that reduce a block, along its lines or across them.
//!
//! A block's values are combined in their own type, and the result goes into an accumulator, which for a long sum is an
//! `f64`. So a sum of any length loses little more than one of a few hundred terms does.

use bytemuck::{Pod, cast_slice_mut};

use super::loops::{LANES, Lines, Pass, Vector};
use crate::math::{Number, Real};

/// Independent accumulators hide the latency of an addition.
const WAYS: usize = 4;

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
fn combined<T: Copy, R: Combine<T>>(mut a: Vector<T>, b: Vector<T>) -> Vector<T> {
    for lane in 0..LANES {
        a[lane] = R::combine(a[lane], b[lane]);
    }
    a
}

/// Combines each line into the accumulator of its index, which is an `A`.
#[inline(always)]
pub(super) fn along<T: Pod, A: Pod + From<T>, R: Combine<T> + Combine<A>>(pass: &mut Pass<'_>) {
    let (accumulators, terms) =
        (cast_slice_mut::<_, A>(pass.out), Lines::<T>::of(pass.arguments[0]));
    let (whole, rest, ahead) = (pass.len / LANES, (pass.len % LANES) as u32, pass.ahead);
    let identity = [<R as Combine<T>>::identity(); LANES];
    let mut spare = identity;
    for (line, accumulator) in accumulators[..pass.lines].iter_mut().enumerate() {
        let (terms, mut total) = (terms.line(line, pass.len.div_ceil(LANES), &mut spare), identity);
        for index in 0..whole {
            ahead.fetch(line, index);
            total = combined::<T, R>(total, terms.at(index));
        }
        if rest > 0 {
            let mut last = terms.at(whole);
            for lane in 0..LANES {
                last[lane] = if (lane as u32) < rest { last[lane] } else { identity[lane] };
            }
            total = combined::<T, R>(total, last);
        }
        // Without this barrier, the compiler sizes the vectors of the loop above to suit the halves.
        let mut total = std::hint::black_box(total);
        for half in [LANES / 2, LANES / 4, LANES / 8, LANES / 16] {
            for lane in 0..half {
                total[lane] = R::combine(total[lane], total[lane + half]);
            }
        }
        *accumulator = R::combine(*accumulator, A::from(total[0]));
    }
}

/// Combines the elements of each index, from all lines, into the accumulator of that index, which is an `A`.
#[inline(always)]
pub(super) fn across<T: Pod, A: Pod + From<T>, R: Combine<T> + Combine<A>>(pass: &mut Pass<'_>) {
    let accumulators = cast_slice_mut::<_, A>(pass.out).as_chunks_mut::<LANES>().0;
    let (groups, others) = accumulators[..pass.len.div_ceil(LANES)].as_chunks_mut::<WAYS>();
    let (terms, first_other) = (Lines::<T>::of(pass.arguments[0]), groups.len() * WAYS);
    for (group, accumulators) in groups.iter_mut().enumerate() {
        across_vectors::<T, A, R, WAYS>(accumulators, terms, group * WAYS, pass.lines, pass.ahead);
    }
    for (index, accumulator) in (first_other..).zip(others) {
        across_vectors::<T, A, R, 1>(
            std::array::from_mut(accumulator),
            terms,
            index,
            pass.lines,
            pass.ahead,
        );
    }
}

#[inline(always)]
fn across_vectors<T: Pod, A: Pod + From<T>, R: Combine<T> + Combine<A>, const N: usize>(
    accumulators: &mut [Vector<A>; N],
    terms: Lines<'_, T>,
    first: usize,
    lines: usize,
    ahead: super::loops::Ahead,
) {
    let mut totals = [[<R as Combine<T>>::identity(); LANES]; N];
    for line in 0..lines {
        let vectors = terms.vectors::<N>(line, first);
        for way in 0..N {
            ahead.fetch(line, first + way);
            totals[way] = combined::<T, R>(totals[way], vectors[way]);
        }
    }
    for (accumulator, total) in accumulators.iter_mut().zip(totals) {
        let mut widened = [A::zeroed(); LANES];
        for lane in 0..LANES {
            widened[lane] = A::from(total[lane]);
        }
        *accumulator = combined::<A, R>(*accumulator, widened);
    }
}
