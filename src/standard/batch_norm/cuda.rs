//! Batch normalisation.

use std::iter::zip;

use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use crate::standard::shared::cuda::{Arguments, runs_in, source};

source!(NORM = "batch_norm.cu" after "../shared/cuda/runs.cuh");

/// The rows that a thread takes. `batch_norm.cu` has the same number.
const ROWS: usize = 4;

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
    let lies_alike =
        zip(x.dims(), zip(x.strides(), out.strides())).all(|(&dim, (a, b))| dim == 1 || a == b);
    let x =
        if lies_alike { x.read_only() } else { launch.copy(&x, &out).map(|()| out.read_only())? };
    let (len, channels) = (out.meta().numel(), out.dims()[1]);
    let apart = if channels == 1 { len } else { out.strides()[1].unsigned_abs() };
    let (rows, epsilon) = (len / (channels * apart), epsilon.cast::<T::Compute>());
    let arguments: Arguments =
        &[&x, &mean, &variance, &weight, &bias, &epsilon, &[rows, channels, apart], &out];
    let grid = Grid::per_element(rows.div_ceil(ROWS) * runs_in(channels * apart, T::DTYPE));
    launch.run(&NORM, "batch_norm", grid, arguments)
}
