//! Ops that only move or cast elements. Each part is one strided copy, but `pad` writes all of its parts in one launch.

use std::iter::once;

use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use super::pad::Border;
use crate::standard::shared::cuda::{Arguments, Sizes, runs_in, source};

source!(PAD = "pad.cu" after "../shared/cuda/runs.cuh");

#[kernel(place = cuda)]
fn cast(launch: Launch<Cuda>, x: OnDevice<View>, out: OnDevice<ViewMut>) -> Result<()> {
    launch.copy(&x, &out)
}

#[kernel(place = cuda)]
fn dense_to_dense(launch: Launch<Cuda>, x: OnDevice<View>, out: OnDevice<ViewMut>) -> Result<()> {
    launch.copy(&x, &out)
}

#[kernel(place = cuda)]
fn concat(
    launch: Launch<Cuda>,
    xs: Vec<OnDevice<View>>,
    axis: i32,
    out: OnDevice<ViewMut>,
) -> Result<()> {
    let (axis, mut start) = (axis.resolve(out.dims().len())?, 0);
    for x in &xs {
        launch.copy(x, &out.narrow(axis, start, x.dims()[axis])?)?;
        start += x.dims()[axis];
    }
    Ok(())
}

#[kernel(place = cuda)]
fn split(
    launch: Launch<Cuda>,
    x: OnDevice<View>,
    axis: i32,
    parts: Vec<OnDevice<ViewMut>>,
) -> Result<()> {
    let (axis, mut start) = (axis.resolve(x.dims().len())?, 0);
    for part in &parts {
        launch.copy(&x.narrow(axis, start, part.dims()[axis])?, part)?;
        start += part.dims()[axis];
    }
    Ok(())
}

#[kernel(place = cuda)]
fn stack(
    launch: Launch<Cuda>,
    xs: Vec<OnDevice<View>>,
    axis: i32,
    out: OnDevice<ViewMut>,
) -> Result<()> {
    let axis = axis.resolve(out.dims().len())?;
    xs.iter().enumerate().try_for_each(|(index, x)| launch.copy(x, &out.select(axis, index)?))
}

#[kernel(place = cuda, dtypes = [all])]
fn pad<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    padding: &[i32],
    mode: &str,
    value: Scalar,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let borders = Border::merged(x.dims(), padding, mode)?;
    let last = borders[borders.len() - 1];
    let sizes = borders.iter().rev().flat_map(|it| [it.size, it.before, it.after]);
    let sizes = Sizes(once(borders.len() as isize).chain(sizes.map(|it| it as isize)).collect());
    let rows = out.meta().numel() / last.padded();
    let arguments: Arguments = &[&x, &(last.mode as i64), &sizes, &rows, &value.to::<T>(), &out];
    launch.run(&PAD, "pad", Grid::per_element(rows * runs_in(last.padded(), T::DTYPE)), arguments)
}
