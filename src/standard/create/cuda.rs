//! `full` and `arange` on CUDA.

use opwright::Family;
use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use crate::standard::shared::cuda::source;

source!(CREATE = "create.cu");

#[kernel(place = cuda)]
fn full(launch: Launch<Cuda>, value: Scalar, out: OnDevice<ViewMut>) -> Result<()> {
    launch.fill(value, &out)
}

#[kernel(place = cuda)]
fn arange(launch: Launch<Cuda>, start: Scalar, step: Scalar, out: OnDevice<ViewMut>) -> Result<()> {
    let dtype =
        if start.family().max(step.family()) < Family::Float { DType::I64 } else { DType::F64 };
    let len = out.meta().numel();
    let grid = Grid::per_element(len);
    launch.run(&CREATE, "arange", grid, &[&(start, dtype), &(step, dtype), &len, &out])
}
