//! Comparisons and logic. Each gives bool.

use opwright::prelude::*;

#[kernel(elementwise, dtypes = [all])]
fn equal<T: Number>(x: T, y: T) -> Mask<T> {
    x == y
}

#[kernel(elementwise, dtypes = [all])]
fn not_equal<T: Number>(x: T, y: T) -> Mask<T> {
    x != y
}

#[kernel(elementwise, dtypes = [bool, integers, floats])]
fn less_than<T: Real>(x: T, y: T) -> Mask<T> {
    x < y
}

#[kernel(elementwise, dtypes = [bool, integers, floats])]
fn less_equal<T: Real>(x: T, y: T) -> Mask<T> {
    x <= y
}

#[kernel(elementwise, dtypes = [bool, integers, floats])]
fn greater_than<T: Real>(x: T, y: T) -> Mask<T> {
    x > y
}

#[kernel(elementwise, dtypes = [bool, integers, floats])]
fn greater_equal<T: Real>(x: T, y: T) -> Mask<T> {
    x >= y
}

#[kernel(elementwise, dtypes = [all])]
fn logical_and<T: Number>(x: T, y: T) -> Mask<T> {
    x != 0.0 && y != 0.0
}

#[kernel(elementwise, dtypes = [all])]
fn logical_or<T: Number>(x: T, y: T) -> Mask<T> {
    x != 0.0 || y != 0.0
}

#[kernel(elementwise, dtypes = [all])]
fn logical_xor<T: Number>(x: T, y: T) -> Mask<T> {
    (x != 0.0) ^ (y != 0.0)
}

#[kernel(elementwise, dtypes = [all])]
fn logical_not<T: Number>(x: T) -> Mask<T> {
    x == 0.0
}

#[kernel(elementwise, dtypes = [all])]
fn isnan<T: Number>(x: T) -> Mask<T> {
    x != x
}

/// Zero times an infinity is NaN.
#[kernel(elementwise, dtypes = [all])]
fn isfinite<T: Number>(x: T) -> Mask<T> {
    x * 0.0 == 0.0
}
