use opwright::prelude::*;

opwright::include_ops!("interface");

#[kernel(dtypes = [f32])]
fn blend<T: Element>(_y: In<T>, _x: In<T>, _weight: f32, _out: Out<T>) {}

fn main() {}
