use opwright::prelude::*;

opwright::include_ops!("complete");

#[kernel(elementwise, dtypes = [f32])]
fn blend<T: Float>(x: T, y: T, weight: T) -> T {
    x + (y - x) * weight
}

#[function]
fn load_file(_path: &str) -> Result<Tensor> {
    Tensor::scalar(0)
}

fn main() {}
