//! Complex arithmetic that neither overflows nor cancels on the way to a representable result.

use bytemuck::{Pod, Zeroable};

use super::{Analytic, Int, Number};
use crate::dtype::Scalar;

/// The type in which kernels do complex arithmetic. Unlike `num_complex::Complex`, it divides without squaring the
/// divisor, which could overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Complex<F>(pub num_complex::Complex<F>);

macro_rules! complex {
    ($($part:ty),*) => {$(
        impl Complex<$part> {
            #[inline(always)]
            fn of(re: $part, im: $part) -> Self {
                Self(num_complex::Complex::new(re, im))
            }
        }

        operators! { impl[] Complex<$part>:
            Neg::neg: |a| Self(-a.0);
            Add::add: |a, b| Self(a.0 + b.0);
            Sub::sub: |a, b| Self(a.0 - b.0);
            Mul::mul: |a, b| Self(a.0 * b.0);
            // Smith's method of division, which scales by the divisor's larger part, so that no square overflows.
            Div::div: |x, y| {
                let ((a, b), (c, d)) = ((x.0.re, x.0.im), (y.0.re, y.0.im));
                if d == 0.0 {
                    Self::of(a / c, b / c)
                } else if c.abs() >= d.abs() {
                    let (ratio, scale) = (d / c, c + d * (d / c));
                    Self::of((a + b * ratio) / scale, (b - a * ratio) / scale)
                } else {
                    let (ratio, scale) = (c / d, c * (c / d) + d);
                    Self::of((a * ratio + b) / scale, (b * ratio - a) / scale)
                }
            };
        }

        impl Number for Complex<$part> {
            #[inline(always)]
            fn constant(value: impl Into<Scalar>) -> Self {
                Self(value.into().to())
            }

            fn from_integer(value: Int<i64>) -> Self {
                Self::constant(value.0)
            }

            fn to_integer(self) -> Int<i64> {
                Int(self.0.re as i64)
            }

            fn pow(self, exponent: Self) -> Self {
                // `powc` goes by way of the logarithm, and so would give NaN for zero to a positive power.
                let stays_zero = self == Self::default() && exponent.0.re > 0.0;
                if stays_zero { self } else { Self(self.0.powc(exponent.0)) }
            }
        }

        impl Analytic for Complex<$part> {
            forward!(Self, 0 -> Self: ln() sqrt() sin() cos() sinh() cosh());

            fn exp(self) -> Self {
                // For a large real input, `e^re * (cos im + i sin im)` would multiply infinity by 0, and give NaN.
                if self.0.im == 0.0 { Self::of(self.0.re.exp(), self.0.im) } else { Self(self.0.exp()) }
            }

            fn tan(self) -> Self {
                let turned = Self::of(-self.0.im, self.0.re).tanh().0;
                Self::of(turned.im, -turned.re)
            }

            /// Kahan's formula for the complex `tanh`, which neither cancels near a pole nor overflows far from one.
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
