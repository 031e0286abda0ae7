use opwright::prelude::*;

opwright::include_ops!("interface");

#[kernel(dtypes = [f32])]
fn blend<T: Element>(_x: In<T>, _y: In<T>, _weight: f64, _out: Out<T>) {}

#[kernel(implements = blend, tier = tuned, dtypes = [f32])]
fn optional<T: Element>(_x: In<T>, _y: Option<In<T>>, _weight: f32, _out: Out<T>) {}

#[kernel(implements = blend, tier = vendor, dtypes = [f32])]
fn updates<T: Element>(_x: In<T>, _y: In<T>, _weight: f32, _out: InOut<T>) {}

#[infer_meta]
fn blend_meta(x: &Meta, _y: &Meta) -> Meta {
    x.clone()
}

fn main() {}
