//! Softmax and its logarithm.

use opwright::cuda::{Cuda, Grid};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use crate::standard::shared::cuda::{per_row, source};
use crate::standard::shared::lanes::Lanes;

source!(SOFTMAX = "softmax.cu");

#[kernel(place = cuda, dtypes = [floats])]
fn softmax<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    run(&launch, &x, axis, false, &out)
}

#[kernel(place = cuda, dtypes = [floats])]
fn log_softmax<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    run(&launch, &x, axis, true, &out)
}

fn run(
    launch: &Launch<Cuda>,
    x: &DeviceTensor,
    axis: i32,
    takes_log: bool,
    out: &DeviceTensor,
) -> Result<()> {
    let Lanes { len, inner } = Lanes::along(x.dims(), axis)?;
    let lanes = x.meta().numel() / len;
    // A thread for each lane reads side by side with its neighbours, if those lanes lie that way.
    let is_alone = inner >= 16 || len <= 8;
    let grid = if is_alone { Grid::per_element(lanes) } else { per_row(lanes, len) };
    launch.run(&SOFTMAX, "softmax", grid, &[x, &lanes, &len, &inner, &is_alone, &takes_log, out])
}
