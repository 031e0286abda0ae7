//! Floats whose polynomials use the fused multiply-add instruction.
//!
//! Without hardware for it, `mul_add` is a slow library call, and a function cannot ask which instruction set it was
//! inlined into. So the type carries the answer: an element-wise kernel is compiled with `Fused<f32>` for the
//! instruction sets that have it, and with `f32` for the rest.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use bytemuck::{Pod, Zeroable};

use super::polynomial::BranchFree;
use super::{Analytic, Equality, Float, Number, Order, Real, assign_operators};
use crate::dtype::Scalar;

/// An `f32` or `f64` in code that is compiled for fused multiply-add.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Fused<F>(F);

/// Implements methods of `$trait` by those of the float inside.
macro_rules! delegate {
    ($trait:ident: $($name:ident($($argument:ident),*))*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> Self {
            Self($trait::$name(self.0 $(, $argument.0)*))
        }
    )*};
}

macro_rules! compare {
    ($($name:ident($($argument:ident),*))*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> F::Mask {
            self.0.$name($($argument.0),*)
        }
    )*};
}

macro_rules! fused {
    ($($name:ident)*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            Self(BranchFree::$name::<true>(self.0))
        }
    )*};
}

macro_rules! operators {
    ($($trait:ident::$name:ident($($argument:ident)?)),*) => {$(
        impl<F: $trait<Output = F>> $trait for Fused<F> {
            type Output = Self;
            delegate!($trait: $name($($argument)?));
        }
    )*};
}

operators!(
    Add::add(other),
    Sub::sub(other),
    Mul::mul(other),
    Div::div(other),
    Rem::rem(other),
    Neg::neg()
);
assign_operators!(Fused);

impl<F: Equality> Equality for Fused<F> {
    type Mask = F::Mask;
    compare!(equals(other));
}

impl<F: Order> Order for Fused<F> {
    compare!(less(other) less_equal(other));
}

impl<F: Number<Mask = bool>> Number for Fused<F> {
    #[inline(always)]
    fn constant(value: impl Into<Scalar>) -> Self {
        Self(F::constant(value))
    }

    delegate!(Number: pow(exponent));
}

impl<F: Real<Mask = bool>> Real for Fused<F> {
    delegate!(Real: abs() max(other) min(other));
}

impl<F: Analytic<Mask = bool> + BranchFree> Analytic for Fused<F> {
    fused!(exp ln tanh);
    delegate!(Analytic: sqrt() sin() cos() tan() sinh() cosh());

    #[inline(always)]
    fn powi(self, exponent: i32) -> Self {
        Self(self.0.powi(exponent))
    }
}

impl<F: Float<Mask = bool> + BranchFree> Float for Fused<F> {
    fused!(exp_m1 erf);
    compare!(is_finite() is_infinite() is_sign_negative() is_sign_positive());
    delegate!(Float:
        exp2() ln_1p() log2() log10() cbrt() powf(exponent) hypot(other)
        asin() acos() atan() atan2(other) asinh() acosh() atanh()
        floor() ceil() round() round_ties_even() trunc() fract() signum() copysign(sign)
        log(base) to_degrees() to_radians() div_euclid(divisor) rem_euclid(divisor)
        mul_add(factor, addend)
    );
}
