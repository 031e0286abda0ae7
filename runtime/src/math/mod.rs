//! The arithmetic that kernels are written in.
//!
//! An element-wise or row kernel is generic over one of five traits. The narrower the trait, the more the
//! body may do, and the fewer dtypes it serves:
//!
//! | trait | adds | dtypes |
//! |---|---|---|
//! | [`Number`] | `+ - * /`, `==` | all |
//! | [`Real`] | `<`, `abs`, `max`, `min` | all but complex |
//! | [`Bits`] | those, and `%`, `&`, `^`, `!`, `<<`, ... | integer |
//! | [`Analytic`] | `exp`, `ln`, `sqrt`, `tanh`, ... | float and complex |
//! | [`Float`] | both, and `erf`, `powf`, `floor`, ... | float |
//!
//! A kernel cannot branch on an element: a comparison gives a [`Mask`], which can only choose between two results. So
//! the kernel can also be traced on symbols, for a device to compile, and the CPU's loop around it vectorises.

#[macro_use]
mod macros;

mod complex;
mod condition;
mod float;
pub(crate) mod formula;
mod fused;
mod integer;
pub(crate) mod polynomial;
pub mod row;
pub(crate) mod single;
pub(crate) mod symbol;

use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Not, Rem, Shl, Shr,
    Sub, SubAssign,
};

pub use complex::Complex;
pub use condition::{Chosen, Equality, Integer, Mask, Order, Select, both, either};
pub use formula::{Formula, Function, Operation, Reducer, Role, Stages, Step};
pub(crate) use fused::Fused;
pub use integer::Int;

use crate::dtype::Scalar;

/// Arithmetic on any dtype. Integers wrap, and their division by zero gives zero.
#[diagnostic::on_unimplemented(note = "`Number` is implemented by the compute types of the dtypes")]
pub trait Number:
    Equality<Mask: Select<Self>>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
    + 'static
{
    /// For a symbol, the conversions to and from the index of its step.
    #[doc(hidden)]
    const SYMBOLIC: Option<row::Conversions<Self>> = None;

    /// Converts `value` to this type as a cast would. `#[kernel]` wraps the body's float literals in calls of this.
    fn constant(value: impl Into<Scalar>) -> Self;

    /// Converts `value` as `constant` does, but gives `None` if `Self` is an integer type that cannot hold it exactly.
    #[inline(always)]
    fn checked(value: Scalar) -> Option<Self> {
        Some(Self::constant(value))
    }

    /// The value to the power of `exponent`. For integers, a negative power truncates towards zero.
    fn pow(self, exponent: Self) -> Self;

    /// Converts as a cast would. In a kernel's body, write `value as T`.
    fn from_integer(value: Integer<Self>) -> Self;

    /// Converts as a cast would, so a float loses its fraction. In a kernel's body, write `value as Integer<T>`.
    fn to_integer(self) -> Integer<Self>;

    /// The same value, which a derived gradient treats as a constant.
    #[inline(always)]
    fn detach(self) -> Self {
        self
    }
}

/// A [`Number`] with an order.
#[diagnostic::on_unimplemented(
    message = "this dtype is not `Real`",
    note = "complex numbers have no order: bound the kernel by `Number` or `Analytic`, or drop the dtype"
)]
pub trait Real: Number + Order {
    /// The absolute value.
    fn abs(self) -> Self;
    /// The larger value, or NaN if either is NaN.
    fn max(self, other: Self) -> Self;
    /// The smaller value, or NaN if either is NaN.
    fn min(self, other: Self) -> Self;

    /// The value limited to `low..=high`. NaN stays NaN.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        self.max(low).min(high)
    }

    /// Whether the value is NaN, which no integer is.
    #[inline(always)]
    fn is_nan(self) -> Mask<Self> {
        self.differs(self)
    }
}

/// An integer, with its remainder and its bit operations. The remainder by zero is zero. A shift by a negative count,
/// or by the dtype's width or more, moves every bit out.
#[diagnostic::on_unimplemented(
    message = "this dtype has no bit operations",
    note = "only the dtypes `integers` have; beside floats, take a tensor as `Integer<T>`"
)]
pub trait Bits:
    Real
    + Rem<Output = Self>
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<Output = Self>
    + Shr<Output = Self>
{
}

/// What an [`Integer`] can do: all that [`Bits`] has, also with a plain `i64` on the right.
pub trait Integral:
    Bits
    + From<i32>
    + From<i64>
    + Add<i64, Output = Self>
    + Sub<i64, Output = Self>
    + Mul<i64, Output = Self>
    + Div<i64, Output = Self>
    + Rem<i64, Output = Self>
    + BitAnd<i64, Output = Self>
    + BitOr<i64, Output = Self>
    + BitXor<i64, Output = Self>
    + Shl<i64, Output = Self>
    + Shr<i64, Output = Self>
{
}

/// Declares trait methods, each documented by a link to the method of `f32` that has its name and meaning.
macro_rules! as_on_f32 {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`f32::", stringify!($name), "`].")]
        fn $name(self $(, $argument: $type)*) -> $output;
    )*};
}

/// The functions that floats and complex numbers share.
#[diagnostic::on_unimplemented(
    message = "this dtype is not `Analytic`",
    note = "only floats and complex numbers are: bound the kernel by `Real` or `Number`, or drop the dtype"
)]
pub trait Analytic: Number {
    as_on_f32! {
        exp() -> Self; ln() -> Self; sqrt() -> Self;
        sin() -> Self; cos() -> Self; tan() -> Self;
        sinh() -> Self; cosh() -> Self; tanh() -> Self;
        powi(exponent: i32) -> Self;
    }

    /// One over the value.
    #[inline(always)]
    fn recip(self) -> Self {
        Self::constant(1.0) / self
    }
}

/// A real floating-point number.
///
/// `exp`, `exp_m1`, `ln`, `tanh` and, in `f32`, `erf` have no branches, so they vectorise. In an element-wise or row
/// kernel, so do `sin`, `cos` and `powf` in `f32`. All are within three units of the last place in `f32`.
#[diagnostic::on_unimplemented(
    message = "this dtype is not a `Float`",
    note = "in an element-wise kernel, only the dtypes `floats` are: bound it by `Real`, `Analytic` or `Number`, or drop the dtype",
    note = "a general kernel is bounded by `FloatElement`"
)]
pub trait Float: Real + Analytic + Rem<Output = Self> {
    as_on_f32! {
        exp2() -> Self; exp_m1() -> Self;
        ln_1p() -> Self; log2() -> Self; log10() -> Self;
        cbrt() -> Self; powf(exponent: Self) -> Self; hypot(other: Self) -> Self;
        asin() -> Self; acos() -> Self; atan() -> Self; atan2(other: Self) -> Self;
        asinh() -> Self; acosh() -> Self; atanh() -> Self;
        floor() -> Self; ceil() -> Self; round() -> Self; round_ties_even() -> Self;
        trunc() -> Self; fract() -> Self;
        log(base: Self) -> Self; to_degrees() -> Self; to_radians() -> Self;
        div_euclid(divisor: Self) -> Self; rem_euclid(divisor: Self) -> Self;
        is_sign_negative() -> Mask<Self>; is_sign_positive() -> Mask<Self>;
        signum() -> Self; copysign(sign: Self) -> Self;
        mul_add(factor: Self, addend: Self) -> Self;
        is_finite() -> Mask<Self>; is_infinite() -> Mask<Self>;
    }

    /// The error function.
    fn erf(self) -> Self;

    /// Computes `exp` with fused multiply-adds. Call it only in the `wide` closure of [`vectorize_or`], where it is
    /// faster than `exp`: elsewhere it is much slower. In an element-wise kernel, plain `exp` already does this.
    ///
    /// [`vectorize_or`]: crate::cpu::simd::vectorize_or
    #[inline(always)]
    fn exp_fused(self) -> Self {
        self.exp()
    }
}
