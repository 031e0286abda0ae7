//! The random ops on CUDA. They draw the same numbers as on the CPU.

use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use super::{Dropout, most_below};
use crate::standard::shared::cuda::{Arguments, runs_in, source};

source!(RANDOM = "random.cu" after "../shared/cuda/runs.cuh");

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
fn dropout<T: FloatElement>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    p: f64,
    training: bool,
    generator: Generator,
    out: OnDevice<Out<T>>,
    kept: OnDevice<Out<Bool>>,
) -> Result<()> {
    let (len, Dropout { least_kept, scale }) =
        (out.meta().numel(), Dropout::<T::Compute>::new(p, training));
    let arguments: Arguments = &[&x, &least_kept, &scale, &generator, &len, &out, &kept];
    launch.run(&RANDOM, "dropout", Grid::per_element(runs_in(len, T::DTYPE)), arguments)
}
