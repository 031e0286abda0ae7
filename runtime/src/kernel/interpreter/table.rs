//! The functions and dtypes that have a vector loop. Every user's build compiles each entry for each instruction set,
//! so the rare ones are left to `scalar.rs`.

use super::folds::{Max, Min, Sum, across, along};
use super::loops::{Loop, map};
use crate::cpu::simd::{vectorize, vectorize_or};
use crate::dtype::DType;
use crate::math::{
    Analytic, Complex, Equality, Float, Function, Fused, Int, Number, Order, Real, Reducer,
};

/// The loop that computes `$body` from one to three arguments.
macro_rules! each {
    ($first:ty, $others:ty: |$($argument:ident),*| $body:expr) => {
        |pass| vectorize(#[inline(always)] || each!(@ pass, $first, $others, [$($argument)*], $body))
    };
    // A polynomial is evaluated with fused multiply-adds where the CPU has them, as in an element-wise kernel.
    (fused $type:ty: |$($argument:ident),*| $body:expr) => {
        |pass| vectorize_or(
            pass,
            #[inline(always)] |pass| each!(@ pass, Fused<$type>, Fused<$type>, [$($argument)*], $body),
            |pass| each!(@ pass, $type, $type, [$($argument)*], $body),
        )
    };
    (@ $pass:ident, $first:ty, $others:ty, [$a:ident], $body:expr) => {
        map::<1, $first, $others, _>($pass, #[inline(always)] |$a, _, _| $body)
    };
    (@ $pass:ident, $first:ty, $others:ty, [$a:ident $b:ident], $body:expr) => {
        map::<2, $first, $others, _>($pass, #[inline(always)] |$a, $b, _| $body)
    };
    (@ $pass:ident, $first:ty, $others:ty, [$a:ident $b:ident $c:ident], $body:expr) => {
        map::<3, $first, $others, _>($pass, #[inline(always)] |$a, $b, $c| $body)
    };
}

/// [`Function::Times`].
#[inline(always)]
pub(super) fn times<T: Number<Mask = bool>>(a: T, b: T) -> T {
    let (zero, product) = (T::constant(0.0), a * b);
    if a.equals(zero) | b.equals(zero) { zero } else { product }
}

macro_rules! floats {
    ($type:ty, $function:ident) => {
        match $function {
            Add => each!($type, $type: |a, b| a + b),
            Sub => each!($type, $type: |a, b| a - b),
            Mul => each!($type, $type: |a, b| a * b),
            Div => each!($type, $type: |a, b| a / b),
            Times => each!($type, $type: |a, b| times(a, b)),
            Neg => each!($type, $type: |a| -a),
            Sqrt => each!($type, $type: |a| a.sqrt()),
            Max => each!($type, $type: |a, b| Real::max(a, b)),
            Equals => each!($type, $type: |a, b| u8::from(a == b)),
            Less => each!($type, $type: |a, b| u8::from(a < b)),
            Exp => each!(fused $type: |a| Analytic::exp(a)),
            Ln => each!(fused $type: |a| Analytic::ln(a)),
            Tanh => each!(fused $type: |a| Analytic::tanh(a)),
            ExpM1 => each!(fused $type: |a| Float::exp_m1(a)),
            _ => return None,
        }
    };
}

/// The loop for `function` on arguments of `dtype`. For `Select`, that is the dtype of the two results.
pub(super) fn function(function: Function, dtype: DType) -> Option<Loop> {
    use Function::*;
    type Long = Int<i64>;
    Some(match (dtype, function) {
        (DType::F32, Select) => each!(u8, u32: |holds, a, b| if holds != 0 { a } else { b }),
        (DType::F64 | DType::I64, Select) => {
            each!(u8, u64: |holds, a, b| if holds != 0 { a } else { b })
        }
        (DType::Bool, Select) => each!(u8, u8: |holds, a, b| if holds != 0 { a } else { b }),
        (DType::Bool, Not) => each!(u8, u8: |a| u8::from(a == 0)),
        (DType::Bool, BitAnd) => each!(u8, u8: |a, b| u8::from((a != 0) & (b != 0))),
        (DType::Bool, BitOr) => each!(u8, u8: |a, b| a | b),
        (DType::Bool, BitXor) => each!(u8, u8: |a, b| u8::from((a != 0) ^ (b != 0))),
        (DType::I64, Add) => each!(Long, Long: |a, b| a + b),
        (DType::I64, Equals) => each!(Long, Long: |a, b| u8::from(a.equals(b))),
        (DType::I64, Less) => each!(Long, Long: |a, b| u8::from(a.less(b))),
        (DType::F32, Abs) => each!(f32, f32: |a| a.abs()),
        (DType::F32, Min) => each!(f32, f32: |a, b| Real::min(a, b)),
        (DType::F32, Clamp) => each!(f32, f32: |a, low, high| Real::clamp(a, low, high)),
        (DType::F32, LessEqual) => each!(f32, f32: |a, b| u8::from(a <= b)),
        (DType::F32, Copysign) => each!(f32, f32: |a, sign| a.copysign(sign)),
        (DType::F32, MulAdd) => each!(f32, f32: |a, b, c| a.mul_add(b, c)),
        (DType::F32, Floor) => each!(f32, f32: |a| a.floor()),
        (DType::F32, Round) => each!(f32, f32: |a| a.round()),
        (DType::F32, RoundTiesEven) => each!(f32, f32: |a| a.round_ties_even()),
        (DType::F32, Erf) => each!(fused f32: |a| Float::erf(a)),
        (DType::F32, Pow) => each!(fused f32: |a, b| Number::pow(a, b)),
        (DType::F32, Sin) => each!(fused f32: |a| Analytic::sin(a)),
        (DType::F32, Cos) => each!(fused f32: |a| Analytic::cos(a)),
        (DType::F32, _) => floats!(f32, function),
        (DType::F64, _) => floats!(f64, function),
        _ => return None,
    })
}

/// The loop that computes two steps in one pass: `outer` of the result of `inner` and, if it takes two, a further
/// argument. Each step is rounded as it is alone.
pub(super) fn pair(outer: Function, inner: Function, dtype: DType) -> Option<Loop> {
    use Function::*;
    if dtype != DType::F32 {
        return None;
    }
    Some(match (outer, inner) {
        (Add, Mul) => each!(f32, f32: |a, b, c| a * b + c),
        (Add, Times) => each!(f32, f32: |a, b, c| times(a, b) + c),
        (Mul, Mul) => each!(f32, f32: |a, b, c| a * b * c),
        (Mul, Sub) => each!(f32, f32: |a, b, c| (a - b) * c),
        (Sub, Sub) => each!(f32, f32: |a, b, c| a - b - c),
        (Times, Times) => each!(f32, f32: |a, b, c| times(times(a, b), c)),
        (Times, Add) => each!(f32, f32: |a, b, c| times(a + b, c)),
        (Exp, Sub) => each!(fused f32: |a, b| Analytic::exp(a - b)),
        _ => return None,
    })
}

/// The loop that reduces values of `dtype`, along the lines of a block or else across them. With a `product`, it
/// reduces that function of two arguments.
pub(super) fn fold(
    reducer: Reducer,
    product: Option<Function>,
    dtype: DType,
    is_along: bool,
) -> Option<Loop> {
    macro_rules! both {
        ($arity:literal, $type:ty, $reducer:ty, $term:expr) => {
            if is_along {
                |pass| {
                    vectorize(
                        #[inline(always)]
                        || along::<$arity, $type, $reducer>(pass, $term),
                    )
                }
            } else {
                |pass| {
                    vectorize(
                        #[inline(always)]
                        || across::<$arity, $type, $reducer>(pass, $term),
                    )
                }
            }
        };
        ($type:ty) => {
            match reducer {
                Reducer::Sum => both!(1, $type, Sum, first),
                Reducer::Max => both!(1, $type, Max, first),
                Reducer::Min => both!(1, $type, Min, first),
            }
        };
    }
    Some(match (dtype, reducer, product) {
        (DType::F32, Reducer::Sum, Some(Function::Mul)) => both!(2, f32, Sum, std::ops::Mul::mul),
        (DType::F32, Reducer::Sum, Some(Function::Times)) => both!(2, f32, Sum, times),
        (_, _, Some(_)) => return None,
        (DType::F32, ..) => both!(f32),
        (DType::F64, ..) => both!(f64),
        (DType::I64, ..) => both!(Int<i64>),
        (DType::C128, Reducer::Sum, _) if is_along => {
            |pass| along::<1, Complex<f64>, Sum>(pass, first)
        }
        (DType::C128, Reducer::Sum, _) => |pass| across::<1, Complex<f64>, Sum>(pass, first),
        _ => return None,
    })
}

#[inline(always)]
fn first<T>(a: T, _: T) -> T {
    a
}
