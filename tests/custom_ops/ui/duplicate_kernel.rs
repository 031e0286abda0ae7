use opwright::prelude::*;

opwright::include_ops!("interface");

#[kernel(elementwise, dtypes = [f32])]
fn blend<T: Float>(x: T, y: T, weight: T) -> T {
    x + (y - x) * weight
}

#[kernel(implements = blend, dtypes = [f32, f64])]
fn again<T: Element>(_x: In<T>, _y: In<T>, _weight: f32, _out: Out<T>) {}

fn main() {}
