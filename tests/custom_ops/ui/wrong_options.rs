use opwright::prelude::*;

opwright::include_ops!("interface");

#[kernel(dtypes = [float32])]
fn blend<T: Element>(_x: In<T>, _y: In<T>, _weight: f32, _out: Out<T>) {}

fn main() {}
