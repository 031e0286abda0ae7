//! The shape rules and the reference kernels of `ops::fused`.

use std::iter::zip;

use opwright::kernel::widen;
use opwright::memory::Scratch;
use opwright::prelude::*;

use crate::standard::conv::{Convolution, conv2d_meta};
use crate::standard::matmul::dot;
use crate::standard::shared::check_dims;

#[infer_meta(implements = crate::ops::fused::linear_meta)]
fn linear_meta(
    x: &Meta,
    weight: &Meta,
    bias: Option<&Meta>,
    residual: Option<&Meta>,
) -> Result<Meta> {
    ensure!(x.rank() > 0, "x", "expected shape [..., inputs], found []");
    let (last, outputs) = (x.rank() - 1, weight.dims().first().copied().unwrap_or(1));
    check_dims("weight", Some(weight), &[outputs, x.dims()[last]])?;
    check_dims("bias", bias, &[outputs])?;
    let out = x.with_dim(last, outputs)?;
    check_dims("residual", residual, out.dims())?;
    Ok(if last > 0 { out.with_rows_of(x) } else { out })
}

#[kernel(implements = crate::ops::fused::linear, dtypes = [floats])]
fn linear<T: FloatElement>(
    x: In<T>,
    weight: In<T>,
    bias: Option<In<T>>,
    residual: Option<In<T>>,
    relu: bool,
    mut out: Out<T>,
) {
    let (outputs, depth) = (weight.dims()[0], weight.dims()[1]);
    for (at, out) in out.iter_mut().enumerate() {
        let (row, column) = (&x[at / outputs * depth..][..depth], &weight[at % outputs * depth..]);
        let sum = dot(zip(row, column).map(|(&x, &weight)| (x, weight)));
        let addends =
            [residual.as_ref().map(|it| it[at]), bias.as_ref().map(|it| it[at % outputs])];
        *out = finished(sum, addends, relu);
    }
}

#[infer_meta(implements = crate::ops::fused::conv2d_relu_meta)]
fn conv2d_relu_meta(
    x: &Meta,
    weight: &Meta,
    bias: Option<&Meta>,
    residual: Option<&Meta>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Meta> {
    let out = conv2d_meta(x, weight, bias, strides, padding, dilations, groups)?;
    check_dims("residual", residual, out.dims())?;
    Ok(out)
}

#[kernel(implements = crate::ops::fused::conv2d_relu, dtypes = [floats])]
fn conv2d_relu<T: FloatElement>(
    x: In<T>,
    weight: In<T>,
    bias: Option<In<T>>,
    residual: Option<In<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    mut out: Out<T>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
    let mut sums = Scratch::<T::Compute>::new(out.len())?;
    let (mut wide_x, mut wide_weight) = (Vec::new(), Vec::new());
    conv.plainly(
        widen(&x, &mut wide_x)?,
        widen(&weight, &mut wide_weight)?,
        None,
        Layout::RowMajor,
        &mut sums,
    );
    let pixels = conv.rows.output() * conv.columns.output();
    for (at, out) in out.iter_mut().enumerate() {
        let addends = [
            residual.as_ref().map(|it| it[at]),
            bias.as_ref().map(|it| it[at / pixels % conv.filters]),
        ];
        *out = finished(sums[at], addends, true);
    }
    Ok(())
}

fn finished<T: FloatElement>(sum: T::Compute, addends: [Option<T>; 2], relu: bool) -> T {
    let total = addends.into_iter().flatten().fold(sum, |sum, addend| sum + addend.widen());
    T::narrow(if relu { total.max(Number::constant(0.0)) } else { total })
}
