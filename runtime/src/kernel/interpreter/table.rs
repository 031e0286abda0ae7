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
            Min => each!($type, $type: |a, b| Real::min(a, b)),
            Abs => each!($type, $type: |a| a.abs()),
            Clamp => each!($type, $type: |a, low, high| Real::clamp(a, low, high)),
            Copysign => each!($type, $type: |a, sign| a.copysign(sign)),
            MulAdd => each!($type, $type: |a, b, c| a.mul_add(b, c)),
            Equals => each!($type, $type: |a, b| u8::from(a == b)),
            LessEqual => each!($type, $type: |a, b| u8::from(a <= b)),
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

/// The loop that reduces values of `dtype` into accumulators of `wide`, along the lines of a block or else across them.
pub(super) fn fold(reducer: Reducer, [dtype, wide]: [DType; 2], is_along: bool) -> Loop {
    macro_rules! both {
        ($type:ty, $wide:ty, $reducer:ty) => {
            if is_along {
                |pass| {
                    vectorize(
                        #[inline(always)]
                        || along::<$type, $wide, $reducer>(pass),
                    )
                }
            } else {
                |pass| {
                    vectorize(
                        #[inline(always)]
                        || across::<$type, $wide, $reducer>(pass),
                    )
                }
            }
        };
        ($type:ty) => {
            match reducer {
                Reducer::Sum => both!($type, $type, Sum),
                Reducer::Max => both!($type, $type, Max),
                Reducer::Min => both!($type, $type, Min),
            }
        };
    }
    match (dtype, wide, reducer) {
        (DType::F32, DType::F64, Reducer::Sum) => both!(f32, f64, Sum),
        (DType::F32, DType::F32, _) => both!(f32),
        (DType::F64, DType::F64, _) => both!(f64),
        (DType::I64, DType::I64, _) => both!(Int<i64>),
        (DType::C128, DType::C128, Reducer::Sum) if is_along => {
            along::<Complex<f64>, Complex<f64>, Sum>
        }
        (DType::C128, DType::C128, Reducer::Sum) => across::<Complex<f64>, Complex<f64>, Sum>,
        _ => unreachable!("a kernel's bounds allow only the reducers of its dtypes"),
    }
}
