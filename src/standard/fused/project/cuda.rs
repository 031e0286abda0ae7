//! The fused products of few rows, on a GPU.

use std::iter::zip;

use opwright::cuda::Cuda;
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::format_of;
use crate::standard::quantized::cuda::project::{Project, Projection};

#[kernel(implements = crate::ops::fused::project, place = cuda, dtypes = [f16, bf16, f32])]
fn project<T: FloatElement>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    gain: Option<OnDevice<View>>,
    weights: Vec<OnDevice<View>>,
    biases: Option<Vec<OnDevice<In<T>>>>,
    residual: Option<OnDevice<In<T>>>,
    formats: Vec<&str>,
    normalizes: bool,
    epsilon: f64,
    _exact: bool,
    out: Vec<OnDevice<Out<T>>>,
) -> Result<()> {
    let projections = &projections(&weights, biases.as_deref(), &formats, |number| &out[number])?;
    let (gain, epsilon) = (gain.as_deref(), normalizes.then_some(epsilon));
    Project { x: &x, gain, epsilon, projections, residual: residual.as_deref(), is_gated: false }
        .queue(&launch)
}

#[kernel(implements = crate::ops::fused::project_gated, place = cuda, dtypes = [f16, bf16, f32])]
fn project_gated<T: FloatElement>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    gain: Option<OnDevice<View>>,
    weights: Vec<OnDevice<View>>,
    biases: Option<Vec<OnDevice<In<T>>>>,
    formats: Vec<&str>,
    normalizes: bool,
    epsilon: f64,
    _exact: bool,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let projections = &projections(&weights, biases.as_deref(), &formats, |_| &out)?;
    let (gain, epsilon) = (gain.as_deref(), normalizes.then_some(epsilon));
    Project { x: &x, gain, epsilon, projections, residual: None, is_gated: true }.queue(&launch)
}

fn projections<'a, W, B>(
    weights: &'a [OnDevice<'a, W>],
    biases: Option<&'a [OnDevice<'a, B>]>,
    formats: &[&str],
    out: impl Fn(usize) -> &'a DeviceTensor<'a>,
) -> Result<Vec<Projection<'a>>> {
    let projection = |(number, (weight, format)): (usize, (&'a OnDevice<'a, W>, &&str))| {
        let bias = biases.map(|biases| &*biases[number]);
        Ok(Projection { weight, format: format_of(format)?, bias, out: out(number) })
    };
    zip(weights, formats).enumerate().map(projection).collect()
}
