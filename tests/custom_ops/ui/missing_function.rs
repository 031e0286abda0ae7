use opwright::prelude::*;

opwright::include_ops!("complete");

#[kernel(elementwise, dtypes = [f32])]
fn blend<T: Float>(x: T, y: T, weight: T) -> T {
    x + (y - x) * weight
}

#[infer_meta]
fn blend_meta(x: &Meta, _y: &Meta) -> Result<Meta> {
    Ok(x.clone())
}

fn main() {}
