use opwright::prelude::*;

opwright::include_ops!("rows");

#[kernel(rows, dtypes = [f32])]
fn norm<T: Float>(x: T, weight: T) -> (T, T) {
    (x * weight, row::sum(x))
}

#[kernel(rows, dtypes = [f32])]
fn gate<T: Float>(x: T) -> T {
    x
}

#[kernel(rows, dtypes = [f32])]
fn project<T: Float>(x: T, weight: T) -> T {
    row::sum(x * weight)
}

#[kernel(rows, dtypes = [f32])]
fn shapeless<T: Float>(x: T) -> T {
    x / row::max(x)
}

fn main() {}
