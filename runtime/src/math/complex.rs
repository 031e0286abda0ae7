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
        }

        impl Analytic for Complex<$part> {
            inherit!(exp() ln() sqrt() sin() cos() sinh() cosh() -> Self);

            fn tan(self) -> Self {
                Analytic::tanh(self * Self::I) * -Self::I
            }

            fn tanh(self) -> Self {
                // Out here the value is ±1 to the last bit, and the usual quotient overflows.
                if self.re.abs() > 20.0 { Self::new(self.re.signum(), 0.0) } else { Self::tanh(self) }
            }

            fn powi(self, exponent: i32) -> Self {
                Self::powi(&self, exponent)
            }
        }
    )*};
}

complex!(f32, f64);
