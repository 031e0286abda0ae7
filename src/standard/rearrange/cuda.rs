//! Ops that only move or cast elements. Each part is one strided copy.

use opwright::cuda::Cuda;
use opwright::prelude::*;

#[kernel(place = cuda)]
fn cast(launch: Launch<Cuda>, x: OnDevice<View>, out: OnDevice<ViewMut>) -> Result<()> {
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
