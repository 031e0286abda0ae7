use opwright::prelude::*;

opwright::include_ops!("interface");

#[kernel(elementwise, dtypes = [floats, integers])]
fn blend<T: Real>(x: T, y: T, weight: T) -> T {
    (x + y) * 0.5 + weight * 2.0
}

fn main() {}
