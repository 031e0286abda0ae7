//! Tensors made from attributes, and random numbers.

use opwright::Family;
use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use super::sources::CREATE;
use crate::standard::random::most_below;

#[kernel(place = cuda)]
fn full(launch: Launch<Cuda>, value: Scalar, out: OnDevice<ViewMut>) -> Result<()> {
    launch.fill(value, &out)
}

#[kernel(place = cuda)]
fn arange(launch: Launch<Cuda>, start: Scalar, step: Scalar, out: OnDevice<ViewMut>) -> Result<()> {
    let dtype =
        if start.family().max(step.family()) < Family::Float { DType::I64 } else { DType::F64 };
    let len = out.meta().numel();
    launch.run(
        &CREATE,
        "arange",
        Grid::per_element(len),
        &[&(start, dtype), &(step, dtype), &len, &out],
    )
}

#[kernel(place = cuda, dtypes = [floats])]
fn uniform<T: FloatElement>(
    launch: Launch<Cuda>,
    low: f64,
    high: f64,
    generator: Generator,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let (len, most) = (out.meta().numel(), most_below::<T>(low, high));
    launch.run(
        &CREATE,
        "uniform",
        Grid::per_element(len),
        &[&low, &high, &most, &generator, &len, &out],
    )
}

#[kernel(place = cuda, dtypes = [floats])]
fn normal<T: Element>(
    launch: Launch<Cuda>,
    mean: f64,
    std: f64,
    generator: Generator,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let len = out.meta().numel();
    launch.run(&CREATE, "normal", Grid::per_element(len), &[&mean, &std, &generator, &len, &out])
}

#[kernel(place = cuda, dtypes = [floats])]
fn dropout<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    p: f64,
    training: bool,
    generator: Generator,
    out: OnDevice<Out<T>>,
    kept: OnDevice<Out<Bool>>,
) -> Result<()> {
    let (len, p) = (out.meta().numel(), if training { p } else { 0.0 });
    launch.run(&CREATE, "dropout", Grid::per_element(len), &[&x, &p, &generator, &len, &out, &kept])
}
