use opwright::prelude::*;

opwright::include_ops!("rows");

#[kernel(rows, dtypes = [f32])]
fn gate<T: Float>([gate, up]: [T; 2]) -> T {
    if gate > 0.0 { row::sum(up) } else { up }
}

#[kernel(elementwise, dtypes = [f32])]
fn shapeless<T: Float>(x: T) -> T {
    x / row::max(x)
}

fn main() {}
