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

/// Defines the kernel of each `op` as one `method` of the trait `$bound`.
macro_rules! methods {
    ($bound:ident for $dtypes:tt: $($op:ident = $method:ident),* $(,)?) => {$(
        #[kernel(elementwise, dtypes = $dtypes)]
        fn $op<T: $bound>(x: T) -> T {
            x.$method()
        }
    )*};
}

methods! {
    Float for [floats]:
    floor = floor, ceil = ceil, round = round_ties_even, trunc = trunc,
    expm1 = exp_m1, log1p = ln_1p, log2 = log2, log10 = log10,
    asin = asin, acos = acos, atan = atan, erf = erf,
}

methods! {
    Analytic for [floats, complex]:
    exp = exp, log = ln, sqrt = sqrt, reciprocal = recip,
    sin = sin, cos = cos, tan = tan, sinh = sinh, cosh = cosh, tanh = tanh,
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
fn rsqrt<T: Analytic>(x: T) -> T {
    x.sqrt().recip()
}

#[kernel(elementwise, implements = log2, dtypes = [complex])]
fn log2_complex<T: Analytic>(x: T) -> T {
    x.ln() * T::constant(LOG2_E)
}

#[kernel(elementwise, implements = log10, dtypes = [complex])]
fn log10_complex<T: Analytic>(x: T) -> T {
    x.ln() * T::constant(LOG10_E)
}
