use opwright::prelude::*;
use opwright::sim::Sim;

opwright::include_ops!("interface");

#[kernel(implements = blend, place = sim, dtypes = [f32])]
fn without_launch(_x: In<f32>, _y: In<f32>, _weight: f32, _out: Out<f32>) {}

#[kernel(implements = blend, place = sim, dtypes = [f64])]
fn host_slice(_: Launch, _x: In<f64>, _y: OnDevice<In<f64>>, _weight: f32, _out: OnDevice<Out<f64>>) {}

#[kernel(implements = blend, place = npu, dtypes = [f32])]
fn other_device(_: Launch<Sim>, _x: OnDevice<In<f32>>, _y: OnHost<In<f32>>, _weight: f32, _out: OnDevice<Out<f32>>) {}

#[kernel(dtypes = [f32])]
fn blend(_x: Coo<f32>, _y: In<f32>, _weight: f32, _out: Out<f32>) {}

#[kernel(elementwise, implements = blend, place = sim, dtypes = [f16])]
fn scalar<T: Float>(x: T, _y: T, _weight: T) -> T {
    x
}

fn main() {}
