use opwright::prelude::*;

opwright::include_ops!("complete");

#[infer_meta]
fn blend_meta(x: &Meta, _y: &Meta) -> Result<Meta> {
    Ok(x.clone())
}

#[function]
fn load_file(_path: &str) -> Result<Tensor> {
    Tensor::scalar(0)
}

#[kernel(elementwise, tier = tuned, dtypes = [f32])]
fn blend<T: Float>(x: T, y: T, weight: T) -> T {
    x + (y - x) * weight
}

fn main() {}
