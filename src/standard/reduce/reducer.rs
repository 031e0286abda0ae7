//! The ways to fold many elements into one. Pooling, scans and sparse sums share them.

use opwright::prelude::*;

/// An associative fold of elements of type `T`.
pub(crate) trait Reducer<T: Element> {
    /// The running result.
    type Total: Copy + Send + Sync;
    type Output: Element;

    fn identity() -> Self::Total;
    fn lift(value: T) -> Self::Total;
    fn combine(a: Self::Total, b: Self::Total) -> Self::Total;
    /// `count` elements went into `total`.
    fn finish(total: Self::Total, count: usize) -> Self::Output;
}

/// An element that can be added up.
pub(crate) trait Summand: Element {
    /// The widest type of its family, in which a long sum neither stalls nor overflows.
    type Wide: Element;
    /// The type of a finished sum.
    type Sum: Element;
}

macro_rules! summands {
    ($($type:ty => $wide:ty, $sum:ty;)*) => {$(
        impl Summand for $type {
            type Wide = $wide;
            type Sum = $sum;
        }
    )*};
}

summands! {
    Bool => i64, i64; u8 => i64, i64; i8 => i64, i64; i16 => i64, i64; i32 => i64, i64; i64 => i64, i64;
    f16 => f64, f16; bf16 => f64, bf16; f32 => f64, f32; f64 => f64, f64;
    c64 => c128, c64; c128 => c128, c128;
}

/// The sum, or with `MEAN` the mean.
pub(crate) struct Total<const MEAN: bool>;
pub(crate) type Sum = Total<false>;
pub(crate) type Mean = Total<true>;

impl<T: Summand, const MEAN: bool> Reducer<T> for Total<MEAN> {
    type Total = <T::Wide as Element>::Compute;
    type Output = T::Sum;

    #[inline(always)]
    fn identity() -> Self::Total {
        Number::constant(0.0)
    }

    #[inline(always)]
    fn lift(value: T) -> Self::Total {
        value.cast::<T::Wide>().widen()
    }

    #[inline(always)]
    fn combine(a: Self::Total, b: Self::Total) -> Self::Total {
        a + b
    }

    #[inline(always)]
    fn finish(total: Self::Total, count: usize) -> T::Sum {
        T::Wide::narrow(if MEAN { total / Number::constant(count as i64) } else { total }).cast()
    }
}

/// The largest element, or NaN if there is one.
pub(crate) struct Max;

impl<T: RealElement> Reducer<T> for Max {
    type Total = T::Compute;
    type Output = T;

    /// For an integer, the cast saturates.
    #[inline(always)]
    fn identity() -> T::Compute {
        Number::constant(f64::NEG_INFINITY)
    }

    #[inline(always)]
    fn lift(value: T) -> T::Compute {
        value.widen()
    }

    #[inline(always)]
    fn combine(a: T::Compute, b: T::Compute) -> T::Compute {
        a.max(b)
    }

    #[inline(always)]
    fn finish(total: T::Compute, _: usize) -> T {
        T::narrow(total)
    }
}
