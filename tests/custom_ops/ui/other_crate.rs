use opwright::prelude::*;

#[kernel(elementwise, implements = custom_ops::ops::extra::affine, dtypes = [f64])]
fn first<T: Number>(x: T) -> T {
    x
}

#[kernel(elementwise, implements = custom_ops::ops::extra::affine, dtypes = [f64])]
fn second<T: Number>(x: T) -> T {
    -x
}

#[kernel(elementwise, implements = custom_ops::ops::extra::affine, dtypes = [f16])]
fn extra_parameter<T: Number>(x: T, y: T) -> T {
    x + y
}

fn main() {}
