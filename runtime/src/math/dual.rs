//! Dual numbers, for forward-mode differentiation. Calling an element-wise kernel on such numbers differentiates it.

use std::convert::identity;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use super::symbol::{Condition, Symbol};
use super::{Analytic, Equality, Float, Fused, Mask, Number, Order, Real, Select};
use crate::dtype::Scalar;

/// A dual number: a value, and its derivative (`tangent`) with respect to one chosen input of the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Dual<T> {
    value: T,
    tangent: T,
}

/// The type of a [`Dual`]'s value and derivative: a float or a traced symbol, whose comparisons can select a dual.
pub trait Primal: Float<Mask: Select<Dual<Self>>> {}

impl Primal for f32 {}
impl Primal for f64 {}
impl Primal for Fused<f32> {}
impl Primal for Fused<f64> {}
impl Primal for Symbol {}

impl Select<Dual<Symbol>> for Condition {
    fn select(
        self,
        then: impl FnOnce() -> Dual<Symbol>,
        otherwise: impl FnOnce() -> Dual<Symbol>,
    ) -> Dual<Symbol> {
        if let Self::Known(holds) = self {
            return holds.select(then, otherwise);
        }
        let (a, b) = (then(), otherwise());
        let value = self.select(|| a.value, || b.value);
        Dual { value, tangent: self.select(|| a.tangent, || b.tangent) }
    }
}

#[inline(always)]
fn number<T: Number>(value: f64) -> T {
    T::constant(value)
}

#[inline(always)]
fn choose<T: Number>(condition: Mask<T>, then: T, otherwise: T) -> T {
    Select::<T>::select(
        condition,
        #[inline(always)]
        || then,
        #[inline(always)]
        || otherwise,
    )
}

/// Multiplies, but gives exactly zero if either factor is zero, even beside an infinity or NaN. So a constant adds
/// nothing to a derivative: in `x.powf(2.0)`, the exponent's term is 0 times `ln(x)`, which is NaN for negative `x`.
#[inline(always)]
fn times<T: Number>(a: T, b: T) -> T {
    let zero = number(0.0);
    choose(a.equals(zero) | b.equals(zero), zero, a * b)
}

impl<T: Primal> Dual<T> {
    /// Makes a dual number from a value and its derivative, `tangent`.
    #[inline(always)]
    pub fn new(value: T, tangent: T) -> Self {
        Self { value, tangent }
    }

    /// Makes a constant: a dual number whose derivative is zero.
    #[inline(always)]
    pub fn fixed(value: T) -> Self {
        Self::new(value, number(0.0))
    }

    /// Returns what this output of a kernel adds to the gradient of the input that the derivative is taken by. By the
    /// chain rule, that is the output's derivative times `gradient`, the gradient of the output.
    #[inline(always)]
    pub fn share(self, gradient: T) -> T {
        times(self.tangent, gradient)
    }

    /// Applies the chain rule to a function of `self` and `other`, given its `value` and its two partial derivatives.
    #[inline(always)]
    fn chain_rule(self, other: Self, value: T, slopes: [T; 2]) -> Self {
        Self::new(value, times(self.tangent, slopes[0]) + times(other.tangent, slopes[1]))
    }

    /// Differentiates a `max` or `min` whose result is `value`. A tie gets the mean of the two arguments' derivatives.
    #[inline(always)]
    fn extreme(self, other: Self, value: T) -> Self {
        let tie = (self.tangent + other.tangent) * number(0.5);
        let winner = choose(value.equals(other.value), other.tangent, self.tangent);
        Self::new(value, choose(self.value.equals(other.value), tie, winner))
    }
}

/// Implements unary functions on dual numbers. Each entry is `name: |argument, result| derivative`.
macro_rules! slopes {
    ($($name:ident: |$x:pat_param, $y:pat_param| $slope:expr;)*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            let value = self.value.$name();
            let ($x, $y) = (self.value, value);
            Self::new(value, times(self.tangent, $slope))
        }
    )*};
}

operators! { impl[T: Primal] Dual<T>:
    Neg::neg: |a| Self::new(-a.value, -a.tangent);
    Add::add: |a, b| Self::new(a.value + b.value, a.tangent + b.tangent);
    Sub::sub: |a, b| Self::new(a.value - b.value, a.tangent - b.tangent);
    Mul::mul: |a, b| a.chain_rule(b, a.value * b.value, [b.value, a.value]);
    Div::div: |a, b| {
        let quotient = a.value / b.value;
        Self::new(quotient, times(a.tangent - times(b.tangent, quotient), b.value.recip()))
    };
    Rem::rem: |a, b| a.chain_rule(b, a.value % b.value, [number(1.0), -(a.value / b.value).trunc()]);
}
assign_operators!(Dual);

impl<T: Primal> Equality for Dual<T> {
    type Mask = T::Mask;
    forward!(identity, value -> T::Mask: equals(other));
}

impl<T: Primal> Order for Dual<T> {
    forward!(identity, value -> T::Mask: less(other) less_equal(other));
}

impl<T: Primal> Number for Dual<T> {
    #[inline(always)]
    fn constant(value: impl Into<Scalar>) -> Self {
        Self::fixed(T::constant(value))
    }

    #[inline(always)]
    fn pow(self, exponent: Self) -> Self {
        let (x, n) = (self.value, exponent.value);
        let power = x.pow(n);
        let by_exponent = choose(x.equals(number(0.0)), number(0.0), times(power, x.ln()));
        self.chain_rule(exponent, power, [times(n, x.pow(n - number(1.0))), by_exponent])
    }
}

impl<T: Primal> Real for Dual<T> {
    slopes!(abs: |x, _| choose(x.equals(number(0.0)), number(0.0), x.signum()););

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.extreme(other, self.value.max(other.value))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.extreme(other, self.value.min(other.value))
    }

    /// The result has the derivative of `self` if `low <= self <= high`, and else that of the bound that it is set to.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        let value = self.value.clamp(low.value, high.value);
        let bound = choose(value.equals(high.value), high.tangent, low.tangent);
        Self::new(value, choose(value.equals(self.value), self.tangent, bound))
    }
}

impl<T: Primal> Analytic for Dual<T> {
    slopes! {
        exp: |_, y| y;
        ln: |x, _| x.recip();
        sqrt: |_, y| number::<T>(0.5) / y;
        sin: |x, _| x.cos();
        cos: |x, _| -x.sin();
        tan: |_, y| y * y + number(1.0);
        sinh: |x, _| x.cosh();
        cosh: |x, _| x.sinh();
        tanh: |_, y| number::<T>(1.0) - y * y;
    }

    #[inline(always)]
    fn powi(self, exponent: i32) -> Self {
        let slope = times(T::constant(exponent), self.value.powi(exponent.saturating_sub(1)));
        Self::new(self.value.powi(exponent), times(self.tangent, slope))
    }
}

impl<T: Primal> Float for Dual<T> {
    slopes! {
        exp2: |_, y| y * number(LN_2);
        exp_m1: |x, _| x.exp();
        ln_1p: |x, _| (x + number(1.0)).recip();
        log2: |x, _| (x * number(LN_2)).recip();
        log10: |x, _| (x * number(LN_10)).recip();
        cbrt: |_, y| (y * y * number(3.0)).recip();
        asin: |x, _| (number::<T>(1.0) - x * x).sqrt().recip();
        acos: |x, _| -(number::<T>(1.0) - x * x).sqrt().recip();
        atan: |x, _| (x * x + number(1.0)).recip();
        asinh: |x, _| x.hypot(number(1.0)).recip();
        acosh: |x, _| (x * x - number(1.0)).sqrt().recip();
        atanh: |x, _| (number::<T>(1.0) - x * x).recip();
        erf: |x, _| (-x * x).exp() * number(FRAC_2_SQRT_PI);
        fract: |_, _| number(1.0);
        to_degrees: |_, _| number(1f64.to_degrees());
        to_radians: |_, _| number(1f64.to_radians());
    }
    forward!(Self::fixed, value -> Self: floor() ceil() round() round_ties_even() trunc() signum());
    forward!(Self::fixed, value -> Self: div_euclid(divisor));
    forward!(identity, value -> T::Mask:
        is_finite() is_infinite() is_sign_negative() is_sign_positive());

    #[inline(always)]
    fn powf(self, exponent: Self) -> Self {
        self.pow(exponent)
    }

    #[inline(always)]
    fn hypot(self, other: Self) -> Self {
        let length = self.value.hypot(other.value);
        let inverse = length.recip();
        self.chain_rule(other, length, [times(self.value, inverse), times(other.value, inverse)])
    }

    #[inline(always)]
    fn atan2(self, other: Self) -> Self {
        let (y, x) = (self.value, other.value);
        let inverse = (x * x + y * y).recip();
        self.chain_rule(other, y.atan2(x), [times(x, inverse), times(-y, inverse)])
    }

    #[inline(always)]
    fn log(self, base: Self) -> Self {
        self.ln() / base.ln()
    }

    #[inline(always)]
    fn rem_euclid(self, divisor: Self) -> Self {
        let (x, n) = (self.value, divisor.value);
        self.chain_rule(divisor, x.rem_euclid(n), [number(1.0), -x.div_euclid(n)])
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        let value = self.value.copysign(sign.value);
        Self::new(value, times(self.tangent, self.value.signum() * value.signum()))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::new(self.value.mul_add(factor.value, addend.value), (self * factor + addend).tangent)
    }
}
