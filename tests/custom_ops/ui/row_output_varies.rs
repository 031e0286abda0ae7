use opwright::prelude::*;

opwright::include_ops!("rows");

#[kernel(rows, dtypes = [f32])]
fn norm<T: Float>(x: T, weight: Option<T>) -> (T, T) {
    let scale = weight.unwrap_or(1.0) / row::mean(x * x).sqrt();
    (x * scale, scale)
}

fn main() {}
