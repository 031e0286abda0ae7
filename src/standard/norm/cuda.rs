//! Layer, RMS and batch normalisation.

use opwright::cuda::{Axes, Cuda, Grid};
use opwright::prelude::*;

use crate::standard::shared::cuda::{Arguments, per_row, source};

source!(NORM = "norm.cu");

#[kernel(place = cuda, dtypes = [floats])]
fn layer_norm<T: FloatElement>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    weight: Option<OnDevice<In<T::Compute>>>,
    bias: Option<OnDevice<In<T::Compute>>>,
    epsilon: f64,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let (grid, width) = rows(x.meta());
    launch.run(&NORM, "layer_norm", grid, &[&x, &weight, &bias, &epsilon, &width, &out])
}

#[kernel(place = cuda, dtypes = [floats])]
fn rms_norm<T: FloatElement>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    weight: Option<OnDevice<In<T::Compute>>>,
    epsilon: f64,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let (grid, width) = rows(x.meta());
    launch.run(&NORM, "rms_norm", grid, &[&x, &weight, &epsilon, &width, &out])
}

/// The output takes the layout of `x`, and the threads follow it.
#[kernel(place = cuda, dtypes = [floats])]
fn batch_norm<T: FloatElement>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    mean: OnDevice<In<T::Compute>>,
    variance: OnDevice<In<T::Compute>>,
    weight: Option<OnDevice<In<T::Compute>>>,
    bias: Option<OnDevice<In<T::Compute>>>,
    epsilon: f64,
    out: OnDevice<ViewMut>,
) -> Result<()> {
    let (len, axes) = (out.meta().numel(), Axes::in_order_of(out.strides(), x.dims(), x.strides()));
    let sizes = [len, out.dims()[1], out.strides()[1].unsigned_abs()];
    let arguments: Arguments =
        &[&x, &axes, &mean, &variance, &weight, &bias, &epsilon, &sizes, &out];
    launch.run(&NORM, "batch_norm", Grid::per_element(len), arguments)
}

fn rows(x: &Meta) -> (Grid, usize) {
    let width = x.dims()[x.rank() - 1];
    (per_row(x.numel() / width, width), width)
}
