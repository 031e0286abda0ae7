//! Activations.

use std::f64::consts::FRAC_1_SQRT_2;

use opwright::prelude::*;

#[kernel(elementwise, dtypes = [integers, floats])]
fn relu<T: Real>(x: T) -> T {
    if x < 0.0 { 0.0 } else { x }
}

#[kernel(elementwise, dtypes = [floats])]
fn gelu<T: Float>(x: T) -> T {
    0.5 * x * (1.0 + (x * T::constant(FRAC_1_SQRT_2)).erf())
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn sigmoid<T: Analytic>(x: T) -> T {
    1.0 / (1.0 + (-x).exp())
}

#[kernel(elementwise, dtypes = [floats])]
fn silu<T: Float>(x: T) -> T {
    x / (1.0 + (-x).exp())
}

#[kernel(elementwise, dtypes = [floats])]
pub(crate) fn swiglu<T: Float>(x: T, y: T) -> T {
    silu(x) * y
}
