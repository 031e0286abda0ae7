//! `matmul`, `linear` and its fused form on a GPU.

use opwright::cuda::{Cuda, Epilogue};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::Shape;

#[kernel(place = cuda, tier = vendor, dtypes = [floats, complex])]
fn matmul<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    y: OnDevice<Strided<T>>,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let Shape { batch, rows, columns, .. } = Shape::new(x.dims(), y.dims())?;
    let out = out.reshape(&[&batch[..], &[rows, columns]].concat())?;
    launch.multiply(&as_matrix(&x, 0)?, &as_matrix(&y, 1)?, 1.0, &out, false)
}

#[kernel(place = cuda, tier = vendor, dtypes = [floats, complex])]
fn linear<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    weight: OnDevice<Strided<T>>,
    bias: Option<OnDevice<Strided<T>>>,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    project(&launch, [&x, &weight], Epilogue { bias: bias.as_deref(), ..Epilogue::default() }, &out)
}

#[kernel(implements = crate::ops::fused::linear, place = cuda, tier = vendor, dtypes = [floats])]
fn fused_linear<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    weight: OnDevice<Strided<T>>,
    bias: Option<OnDevice<Strided<T>>>,
    residual: Option<OnDevice<Strided<T>>>,
    relu: bool,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    project(
        &launch,
        [&x, &weight],
        Epilogue { residual: residual.as_deref(), bias: bias.as_deref(), relu },
        &out,
    )
}

fn project(
    launch: &Launch<'_, Cuda>,
    [x, weight]: [&DeviceTensor<'_>; 2],
    epilogue: Epilogue<&DeviceTensor<'_>>,
    out: &DeviceTensor<'_>,
) -> Result<()> {
    launch.multiply_then(
        &as_matrix(x, 0)?,
        &weight.permute(&[1, 0])?,
        epilogue,
        &as_matrix(out, 0)?,
    )
}

/// A vector gets a second axis, at `axis`.
fn as_matrix<'a>(tensor: &DeviceTensor<'a>, axis: usize) -> Result<DeviceTensor<'a>> {
    match *tensor.dims() {
        [len] => tensor.reshape(&if axis == 0 { [1, len] } else { [len, 1] }),
        _ => Ok(tensor.clone()),
    }
}
