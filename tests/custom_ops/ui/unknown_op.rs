use opwright::prelude::*;

opwright::include_ops!("interface");

#[kernel(elementwise, dtypes = [f32])]
fn blnd<T: Float>(x: T) -> T {
    x
}

#[infer_meta]
fn other(x: &Meta) -> Result<Meta> {
    Ok(x.clone())
}

fn main() {}
