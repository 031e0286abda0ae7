//! Batch normalisation.

use opwright::cuda::{Axes, Cuda, Grid};
use opwright::prelude::*;

use crate::standard::shared::cuda::{Arguments, source};

source!(NORM = "batch_norm.cu");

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
