//! `f32` and `f64` as [`Float`].

use super::polynomial::{ALWAYS_FUSED, BranchFree};
use super::{Analytic, Float, Int, Number, Real};
use crate::dtype::Scalar;

/// Implements trait methods for `f32` or `f64` by calling the standard library's methods of the same names.
macro_rules! inherit {
    ($($name:ident($($argument:ident: $type:ty),*))* -> $output:ty) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: $type)*) -> $output {
            Self::$name(self $(, $argument)*)
        }
    )*};
}

macro_rules! branch_free {
    ($($name:ident)*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            BranchFree::$name::<ALWAYS_FUSED>(self)
        }
    )*};
}

macro_rules! float {
    ($type:ty) => {
        impl Number for $type {
            #[inline(always)]
            fn constant(value: impl Into<Scalar>) -> Self {
                value.into().to()
            }

            #[inline(always)]
            fn from_integer(value: Int<i64>) -> Self {
                value.0 as Self
            }

            #[inline(always)]
            fn to_integer(self) -> Int<i64> {
                Int(self as i64)
            }

            #[inline]
            fn pow(self, exponent: Self) -> Self {
                self.powf(exponent)
            }
        }

        impl Real for $type {
            inherit!(abs() -> Self);

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                if (self > other) | self.is_nan() { self } else { other }
            }

            #[inline(always)]
            fn min(self, other: Self) -> Self {
                if (self < other) | self.is_nan() { self } else { other }
            }
        }

        impl Analytic for $type {
            branch_free!(exp ln tanh sin cos);
            inherit!(sqrt() tan() sinh() cosh() powi(exponent: i32) -> Self);
        }

        impl Float for $type {
            branch_free!(exp_m1 erf);
            inherit!(
                exp2() ln_1p() log2() log10() cbrt() powf(exponent: Self) hypot(other: Self)
                asin() acos() atan() atan2(other: Self) asinh() acosh() atanh()
                floor() ceil() round() round_ties_even() trunc() fract() signum() copysign(sign: Self)
                log(base: Self) to_degrees() to_radians() div_euclid(divisor: Self) rem_euclid(divisor: Self)
                mul_add(factor: Self, addend: Self) -> Self
            );
            inherit!(is_finite() is_infinite() is_sign_negative() is_sign_positive() -> bool);

            #[inline(always)]
            fn exp_fused(self) -> Self {
                BranchFree::exp::<true>(self)
            }
        }
    };
}

float!(f32);
float!(f64);
