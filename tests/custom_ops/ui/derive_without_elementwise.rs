use opwright::prelude::*;

opwright::include_ops!("derived");

#[kernel(dtypes = [f32])]
fn double<T: Element>(_x: In<T>, _out: Out<T>) {}

fn main() {}
