//! The usual functions of one number.

use std::f64::consts::{LOG2_E, LOG10_E};
use std::iter::zip;

use opwright::prelude::*;

#[kernel(elementwise, dtypes = [integers, floats, complex])]
fn neg<T: Number>(x: T) -> T {
    -x
}

#[kernel(elementwise, dtypes = [integers, floats, complex])]
fn square<T: Number>(x: T) -> T {
    x * x
}

#[kernel(elementwise, dtypes = [integers, floats])]
fn abs<T: Real>(x: T) -> T {
    x.abs()
}

#[kernel(implements = abs, dtypes = [c64])]
fn abs_c64(x: In<c64>, mut out: Out<f32>) {
    zip(x.iter(), out.iter_mut()).for_each(|(x, out)| *out = x.norm());
}

#[kernel(implements = abs, dtypes = [c128])]
fn abs_c128(x: In<c128>, mut out: Out<f64>) {
    zip(x.iter(), out.iter_mut()).for_each(|(x, out)| *out = x.norm());
}

#[kernel(elementwise, dtypes = [integers, floats])]
fn sign<T: Real>(x: T) -> T {
    if x > 0.0 {
        1.0
    } else if x < 0.0 {
        -1.0
    } else {
        0.0
    }
}

#[kernel(elementwise, dtypes = [floats])]
fn floor<T: Float>(x: T) -> T {
    x.floor()
}

#[kernel(elementwise, dtypes = [floats])]
fn ceil<T: Float>(x: T) -> T {
    x.ceil()
}

#[kernel(elementwise, dtypes = [floats])]
fn round<T: Float>(x: T) -> T {
    x.round_ties_even()
}

#[kernel(elementwise, dtypes = [floats])]
fn trunc<T: Float>(x: T) -> T {
    x.trunc()
}

/// Integers are whole already.
macro_rules! keep_integers {
    ($($function:ident for $op:ident),*) => {$(
        #[kernel(elementwise, implements = $op, dtypes = [integers])]
        fn $function<T: Number>(x: T) -> T {
            x
        }
    )*};
}

keep_integers!(floor_integers for floor, ceil_integers for ceil, round_integers for round, trunc_integers for trunc);

#[kernel(elementwise, dtypes = [floats, complex])]
fn exp<T: Analytic>(x: T) -> T {
    x.exp()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn sqrt<T: Analytic>(x: T) -> T {
    x.sqrt()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn reciprocal<T: Analytic>(x: T) -> T {
    x.recip()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn rsqrt<T: Analytic>(x: T) -> T {
    x.sqrt().recip()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn log<T: Analytic>(x: T) -> T {
    x.ln()
}

#[kernel(elementwise, dtypes = [floats])]
fn log2<T: Float>(x: T) -> T {
    x.log2()
}

#[kernel(elementwise, implements = log2, dtypes = [complex])]
fn log2_complex<T: Analytic>(x: T) -> T {
    x.ln() * T::constant(LOG2_E)
}

#[kernel(elementwise, dtypes = [floats])]
fn log10<T: Float>(x: T) -> T {
    x.log10()
}

#[kernel(elementwise, implements = log10, dtypes = [complex])]
fn log10_complex<T: Analytic>(x: T) -> T {
    x.ln() * T::constant(LOG10_E)
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn sin<T: Analytic>(x: T) -> T {
    x.sin()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn cos<T: Analytic>(x: T) -> T {
    x.cos()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn tan<T: Analytic>(x: T) -> T {
    x.tan()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn sinh<T: Analytic>(x: T) -> T {
    x.sinh()
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn cosh<T: Analytic>(x: T) -> T {
    x.cosh()
}

#[kernel(elementwise, dtypes = [floats])]
fn expm1<T: Float>(x: T) -> T {
    x.exp_m1()
}

#[kernel(elementwise, dtypes = [floats])]
fn log1p<T: Float>(x: T) -> T {
    x.ln_1p()
}

#[kernel(elementwise, dtypes = [floats])]
fn asin<T: Float>(x: T) -> T {
    x.asin()
}

#[kernel(elementwise, dtypes = [floats])]
fn acos<T: Float>(x: T) -> T {
    x.acos()
}

#[kernel(elementwise, dtypes = [floats])]
fn atan<T: Float>(x: T) -> T {
    x.atan()
}

#[kernel(elementwise, dtypes = [floats])]
fn erf<T: Float>(x: T) -> T {
    x.erf()
}
