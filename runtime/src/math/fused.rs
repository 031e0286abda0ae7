//! Floats whose `exp`, `ln`, `sin` and the like evaluate their polynomials with the fused multiply-add instruction.
//!
//! Without hardware for it, `mul_add` is a slow library call, and a function cannot ask which instruction set it was
//! inlined into. So the type carries the answer: an element-wise kernel is compiled with `Fused<f32>` for the
//! instruction sets that have it, and with `f32` for the rest.

use std::convert::identity;

use bytemuck::{Pod, Zeroable};

use super::polynomial::BranchFree;
use super::{Analytic, Equality, Float, Number, Order, Real};
use crate::dtype::Scalar;

/// An `f32` or `f64` in code that is compiled for fused multiply-add.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Fused<F>(F);

macro_rules! fused {
    ($($name:ident)*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            Self(BranchFree::$name::<true>(self.0))
        }
    )*};
}

operators! { impl[F: Number] Fused<F>:
    Neg::neg: |a| Self(-a.0);
    Add::add: |a, b| Self(a.0 + b.0);
    Sub::sub: |a, b| Self(a.0 - b.0);
    Mul::mul: |a, b| Self(a.0 * b.0);
    Div::div: |a, b| Self(a.0 / b.0);
}
operators!(impl[F: Float] Fused<F>: Rem::rem: |a, b| Self(a.0 % b.0););
assign_operators!(Fused);

impl<F: Equality> Equality for Fused<F> {
    type Mask = F::Mask;
    type Integer = F::Integer;
    forward!(identity, 0 -> F::Mask: equals(other));
}

impl<F: Order> Order for Fused<F> {
    forward!(identity, 0 -> F::Mask: less(other) less_equal(other));
}

impl<F: Number<Mask = bool> + BranchFree> Number for Fused<F> {
    #[inline(always)]
    fn constant(value: impl Into<Scalar>) -> Self {
        Self(F::constant(value))
    }

    #[inline(always)]
    fn from_integer(value: F::Integer) -> Self {
        Self(F::from_integer(value))
    }

    #[inline(always)]
    fn to_integer(self) -> F::Integer {
        self.0.to_integer()
    }

    #[inline(always)]
    fn pow(self, exponent: Self) -> Self {
        Self(BranchFree::pow::<true>(self.0, exponent.0))
    }
}

impl<F: Real<Mask = bool> + BranchFree> Real for Fused<F> {
    forward!(Self, 0 -> Self: abs() max(other) min(other));
}

impl<F: Analytic<Mask = bool> + BranchFree> Analytic for Fused<F> {
    fused!(exp ln tanh sin cos);
    forward!(Self, 0 -> Self: sqrt() tan() sinh() cosh());

    #[inline(always)]
    fn powi(self, exponent: i32) -> Self {
        Self(self.0.powi(exponent))
    }
}

impl<F: Float<Mask = bool> + BranchFree> Float for Fused<F> {
    fused!(exp_m1 erf);

    #[inline(always)]
    fn powf(self, exponent: Self) -> Self {
        self.pow(exponent)
    }

    forward!(identity, 0 -> F::Mask: is_finite() is_infinite() is_sign_negative() is_sign_positive());
    forward!(Self, 0 -> Self:
        exp2() ln_1p() log2() log10() cbrt() hypot(other)
        asin() acos() atan() atan2(other) asinh() acosh() atanh()
        floor() ceil() round() round_ties_even() trunc() fract() signum() copysign(sign)
        log(base) to_degrees() to_radians() div_euclid(divisor) rem_euclid(divisor)
        mul_add(factor, addend)
    );
}
