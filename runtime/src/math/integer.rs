//! Integer arithmetic that cannot panic.

use bytemuck::{Pod, Zeroable};

use super::{Bits, Integral, Number, Real};
use crate::dtype::Scalar;

/// The type in which kernels do integer arithmetic. It wraps on overflow, and its division by zero gives zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Int<T>(pub T);

/// A count that is negative or too large for a `u32` becomes one that moves every bit out.
#[inline(always)]
fn shift_count(count: i64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        operators! { impl[] Int<$type>:
            Neg::neg: |a| Self(a.0.wrapping_neg());
            Add::add: |a, b| Self(a.0.wrapping_add(b.0));
            Sub::sub: |a, b| Self(a.0.wrapping_sub(b.0));
            Mul::mul: |a, b| Self(a.0.wrapping_mul(b.0));
            Div::div: |a, b| Self(if b.0 == 0 { 0 } else { a.0.wrapping_div(b.0) });
            Rem::rem: |a, b| Self(if b.0 == 0 { 0 } else { a.0.wrapping_rem(b.0) });
            Not::not: |a| Self(!a.0);
            BitAnd::bitand: |a, b| Self(a.0 & b.0);
            BitOr::bitor: |a, b| Self(a.0 | b.0);
            BitXor::bitxor: |a, b| Self(a.0 ^ b.0);
            Shl::shl: |a, b| Self(a.0.unbounded_shl(shift_count(b.0.into())));
            Shr::shr: |a, b| Self(a.0.unbounded_shr(shift_count(b.0.into())));
        }

        impl Bits for Int<$type> {}

        impl Number for Int<$type> {
            #[inline(always)]
            fn constant(value: impl Into<Scalar>) -> Self {
                Self(value.into().to())
            }

            #[inline(always)]
            fn from_integer(value: Int<i64>) -> Self {
                Self(value.0 as $type)
            }

            #[inline(always)]
            fn to_integer(self) -> Int<i64> {
                Int(self.0.into())
            }

            #[inline]
            fn checked(value: Scalar) -> Option<Self> {
                let constant = Self::constant(value);
                (constant.0 as i64 == value.to::<i64>() && constant.0 as f64 == value.to::<f64>()).then_some(constant)
            }

            #[inline]
            fn pow(self, exponent: Self) -> Self {
                let mut bits = i64::from(exponent.0);
                if bits < 0 {
                    // A negative power truncates to 0 unless the base is ±1. Then only the exponent's parity matters.
                    if i64::from(self.0).unsigned_abs() != 1 {
                        return Self(0);
                    }
                    bits &= 1;
                }
                let (mut power, mut square) = (Self(1), self);
                while bits > 0 {
                    power = if bits & 1 == 1 { power * square } else { power };
                    (square, bits) = (square * square, bits >> 1);
                }
                power
            }
        }

        impl Real for Int<$type> {
            #[inline(always)]
            fn abs(self) -> Self {
                if self < Self(0) { -self } else { self }
            }

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                Ord::max(self, other)
            }

            #[inline(always)]
            fn min(self, other: Self) -> Self {
                Ord::min(self, other)
            }
        }
    )*};
}

integers!(u8, i8, i16, i32, i64);
assign_operators!(Int);
integral!(Int<i64>);
