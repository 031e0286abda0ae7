//! Complex numbers as [`Number`] and [`Analytic`].

use num_complex::Complex;

use super::{Analytic, Number, inherit};
use crate::dtype::Scalar;

macro_rules! complex {
    ($($part:ty),*) => {$(
        impl Number for Complex<$part> {
            #[inline(always)]
            fn constant(value: impl Into<Scalar>) -> Self {
                value.into().to()
            }

            #[inline]
            fn pow(self, exponent: Self) -> Self {
                // By way of the logarithm, zero to any power would be NaN.
                if self == Self::ZERO && exponent.re > 0.0 { self } else { self.powc(exponent) }
            }
        }

        impl Analytic for Complex<$part> {
            inherit!(exp() ln() sqrt() sin() cos() sinh() cosh() -> Self);

            fn tan(self) -> Self {
                Analytic::tanh(self * Self::I) * -Self::I
            }

            /// Kahan's form, which neither cancels near a pole nor overflows far from one.
            fn tanh(self) -> Self {
                if self.re.abs() > 20.0 {
                    return Self::new(self.re.signum(), 0.0);
                }
                let (tan, sinh) = (self.im.tan(), self.re.sinh());
                let secant_squared = 1.0 + tan * tan;
                Self::new(secant_squared * self.re.cosh() * sinh, tan) / (1.0 + secant_squared * sinh * sinh)
            }

            fn powi(self, exponent: i32) -> Self {
                Self::powi(&self, exponent)
            }
        }
    )*};
}

complex!(f32, f64);
