//! Complex arithmetic that neither overflows nor cancels on the way to a representable result.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::{Pod, Zeroable};

use super::{Analytic, Number, assign_operators};
use crate::dtype::Scalar;

/// The compute type of the complex dtypes. Unlike `num_complex::Complex`, it divides without squaring the divisor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Complex<F>(pub num_complex::Complex<F>);

macro_rules! operators {
    ($part:ty: $($trait:ident::$name:ident($($argument:ident)?)),*) => {$(
        impl $trait for Complex<$part> {
            type Output = Self;

            #[inline(always)]
            fn $name(self $(, $argument: Self)?) -> Self {
                Self(self.0.$name($($argument.0)?))
            }
        }
    )*};
}

macro_rules! delegate {
    ($($name:ident)*) => {$(
        fn $name(self) -> Self {
            Self(self.0.$name())
        }
    )*};
}

macro_rules! complex {
    ($($part:ty),*) => {$(
        impl Complex<$part> {
            #[inline(always)]
            fn of(re: $part, im: $part) -> Self {
                Self(num_complex::Complex::new(re, im))
            }
        }

        operators!($part: Add::add(other), Sub::sub(other), Mul::mul(other), Neg::neg());

        /// Smith's method, which scales by the larger part of the divisor.
        impl Div for Complex<$part> {
            type Output = Self;

            #[inline(always)]
            fn div(self, other: Self) -> Self {
                let ((a, b), (c, d)) = ((self.0.re, self.0.im), (other.0.re, other.0.im));
                if d == 0.0 {
                    Self::of(a / c, b / c)
                } else if c.abs() >= d.abs() {
                    let (ratio, scale) = (d / c, c + d * (d / c));
                    Self::of((a + b * ratio) / scale, (b - a * ratio) / scale)
                } else {
                    let (ratio, scale) = (c / d, c * (c / d) + d);
                    Self::of((a * ratio + b) / scale, (b * ratio - a) / scale)
                }
            }
        }

        impl Number for Complex<$part> {
            #[inline(always)]
            fn constant(value: impl Into<Scalar>) -> Self {
                Self(value.into().to())
            }

            fn pow(self, exponent: Self) -> Self {
                // By way of the logarithm, zero to any power would be NaN.
                let stays_zero = self == Self::default() && exponent.0.re > 0.0;
                if stays_zero { self } else { Self(self.0.powc(exponent.0)) }
            }
        }

        impl Analytic for Complex<$part> {
            delegate!(ln sqrt sin cos sinh cosh);

            fn exp(self) -> Self {
                // The general formula would multiply an overflow by a sine of zero, and give NaN.
                if self.0.im == 0.0 { Self::of(self.0.re.exp(), self.0.im) } else { Self(self.0.exp()) }
            }

            fn tan(self) -> Self {
                let turned = Self::of(-self.0.im, self.0.re).tanh().0;
                Self::of(turned.im, -turned.re)
            }

            /// Kahan's form, which neither cancels near a pole nor overflows far from one.
            fn tanh(self) -> Self {
                let (re, im) = (self.0.re, self.0.im);
                if re.abs() > 20.0 {
                    return Self::of(re.signum(), 0.0);
                }
                let (tan, sinh) = (im.tan(), re.sinh());
                let secant_squared = 1.0 + tan * tan;
                let scale = 1.0 + secant_squared * sinh * sinh;
                Self::of(secant_squared * re.cosh() * sinh / scale, tan / scale)
            }

            fn powi(self, exponent: i32) -> Self {
                let power = Self(self.0.powu(exponent.unsigned_abs()));
                if exponent < 0 { power.recip() } else { power }
            }
        }
    )*};
}

complex!(f32, f64);
assign_operators!(Complex);
