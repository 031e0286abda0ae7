//! Applies a function one element at a time, where there is no vector loop for it.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::loops::{Argument, Pass};
use super::table::times;
use crate::dtype::DType;
use crate::math::{Analytic, Bits, Complex, Float, Function, Int, Number, Real};

/// Runs `function` over a pass whose last argument has `dtype`.
pub(super) fn apply(function: Function, dtype: DType, pass: &mut Pass<'_>) {
    match dtype {
        DType::F32 => each(function, pass, float::<f32>(function), Some(ordered)),
        DType::F64 => each(function, pass, float::<f64>(function), Some(ordered)),
        DType::I64 => each(function, pass, bits::<Int<i64>>(function), Some(ordered)),
        DType::C128 => each(function, pass, analytic::<Complex<f64>>(function), None),
        _ => unreachable!("the interpreter widens every other dtype"),
    }
}

type Scalar<T> = Option<fn(T, T, T) -> T>;

fn each<T: Number<Mask = bool> + Pod>(
    function: Function,
    pass: &mut Pass<'_>,
    scalar: Scalar<T>,
    ordered: Option<fn(Function, T, T) -> bool>,
) {
    let (last, first) = (function.arity() - 1, usize::from(function == Function::Select));
    let arguments = [first, 1, 2].map(|at| pass.arguments[at.min(last)]);
    let values = arguments.map(|argument| cast_slice::<_, T>(argument.bytes));
    for line in 0..pass.lines {
        let offset = |argument: Argument<'_>, index: usize| {
            line * argument.line_step + if argument.is_scalar { 0 } else { index }
        };
        let value = |at: usize, index: usize| values[at][offset(arguments[at], index)];
        let (out, conditions) = (line * pass.len..(line + 1) * pass.len, pass.arguments[0]);
        if function.compares() {
            let compare = ordered.unwrap_or(|_, a: T, b| a.equals(b));
            for (index, out) in pass.out[out].iter_mut().enumerate() {
                *out = compare(function, value(0, index), value(1, index)).into();
            }
            continue;
        }
        for (index, out) in cast_slice_mut(pass.out)[out].iter_mut().enumerate() {
            *out = match scalar {
                Some(scalar) => scalar(value(0, index), value(1, index), value(2, index)),
                None if function != Function::Select => {
                    unreachable!("a kernel's bounds allow only the functions of its dtypes")
                }
                None => value(
                    if conditions.bytes[offset(conditions, index)] != 0 { 1 } else { 2 },
                    index,
                ),
            };
        }
    }
}

fn ordered<T: Real<Mask = bool>>(function: Function, a: T, b: T) -> bool {
    match function {
        Function::Less => a.less(b),
        Function::LessEqual => a.less_equal(b),
        _ => a.equals(b),
    }
}

/// Defines a function that finds the scalar code for a [`Function`], among the methods of a trait or else by `$others`.
macro_rules! scalars {
    ($name:ident: $bound:ident, or $others:expr; $($function:ident: |$a:ident $(, $b:ident $(, $c:ident)?)?| $body:expr;)*) => {
        fn $name<T: $bound<Mask = bool>>(function: Function) -> Scalar<T> {
            match function {
                $(Function::$function => Some(|$a, _b, _c| {
                    $(let $b = _b; $(let $c = _c;)?)?
                    $body
                }),)*
                _ => $others(function),
            }
        }
    };
}

scalars! { number: Number, or |_| None;
    Add: |a, b| a + b; Sub: |a, b| a - b; Mul: |a, b| a * b; Div: |a, b| a / b;
    Neg: |a| -a; Pow: |a, b| a.pow(b); Times: |a, b| times(a, b);
}

scalars! { real: Real, or number;
    Abs: |a| a.abs(); Max: |a, b| a.max(b); Min: |a, b| a.min(b); Clamp: |a, low, high| a.clamp(low, high);
}

scalars! { bits: Bits, or real;
    Rem: |a, b| a % b; Not: |a| !a; Shl: |a, b| a << b; Shr: |a, b| a >> b;
    BitAnd: |a, b| a & b; BitOr: |a, b| a | b; BitXor: |a, b| a ^ b;
}

scalars! { analytic: Analytic, or number;
    Exp: |a| a.exp(); Ln: |a| a.ln(); Sqrt: |a| a.sqrt();
    Sin: |a| a.sin(); Cos: |a| a.cos(); Tan: |a| a.tan();
    Sinh: |a| a.sinh(); Cosh: |a| a.cosh(); Tanh: |a| a.tanh();
}

scalars! { float: Float, or |function| real(function).or(analytic(function));
    Rem: |a, b| a % b; Cbrt: |a| a.cbrt(); Erf: |a| a.erf(); Hypot: |a, b| a.hypot(b);
    Exp2: |a| a.exp2(); Ln1p: |a| a.ln_1p(); Log2: |a| a.log2(); Log10: |a| a.log10();
    Asin: |a| a.asin(); Acos: |a| a.acos(); Atan: |a| a.atan(); Atan2: |a, b| a.atan2(b);
    Asinh: |a| a.asinh(); Acosh: |a| a.acosh(); Atanh: |a| a.atanh();
    Floor: |a| a.floor(); Ceil: |a| a.ceil(); Trunc: |a| a.trunc();
    Round: |a| a.round(); RoundTiesEven: |a| a.round_ties_even();
    Copysign: |a, sign| a.copysign(sign); MulAdd: |a, b, c| a.mul_add(b, c);
}
