//! `matmul` and `linear`, on cuBLAS.

use opwright::cuda::Cuda;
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
    // cuBLAS adds onto the bias before it rounds.
    bias.iter().try_for_each(|bias| launch.copy(bias, &out))?;
    let (x, out) = (as_matrix(&x, 0)?, as_matrix(&out, 0)?);
    launch.multiply(&x, &weight.permute(&[1, 0])?, 1.0, &out, bias.is_some())
}

/// A vector gets a second axis, at `axis`.
fn as_matrix<'a>(tensor: &DeviceTensor<'a>, axis: usize) -> Result<DeviceTensor<'a>> {
    match *tensor.dims() {
        [len] => tensor.reshape(&if axis == 0 { [1, len] } else { [len, 1] }),
        _ => Ok(tensor.clone()),
    }
}
