//! The random ops on CUDA. They draw the same numbers as on the CPU.

use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use super::most_below;
use crate::standard::shared::cuda::source;

source!(RANDOM = "random.cu");

#[kernel(place = cuda, dtypes = [floats])]
fn uniform<T: FloatElement>(
    launch: Launch<Cuda>,
    low: f64,
    high: f64,
    generator: Generator,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let (len, most) = (out.meta().numel(), most_below::<T>(low, high));
    let grid = Grid::per_element(len);
    launch.run(&RANDOM, "uniform", grid, &[&low, &high, &most, &generator, &len, &out])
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
    launch.run(&RANDOM, "normal", Grid::per_element(len), &[&mean, &std, &generator, &len, &out])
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
    launch.run(&RANDOM, "dropout", Grid::per_element(len), &[&x, &p, &generator, &len, &out, &kept])
}
