//! `conv2d`, its gradients and its fused form on a GPU.

use opwright::cuda::{Convolution, Cuda, Epilogue};
use opwright::prelude::*;

use crate::standard::shared::window::pair;

#[kernel(place = cuda, tier = vendor, dtypes = [floats])]
fn conv2d<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<ChannelsLast<T>>,
    weight: OnDevice<ChannelsLast<T>>,
    bias: Option<OnDevice<Strided<T>>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    out: OnDevice<OutChannelsLast<T>>,
) -> Result<()> {
    let epilogue = Epilogue { bias: bias.as_deref(), ..Epilogue::default() };
    launch.convolve_then(&x, &weight, sliding(strides, padding, dilations, groups)?, epilogue, &out)
}

#[kernel(implements = crate::ops::fused::conv2d_relu, place = cuda, tier = vendor, dtypes = [floats])]
fn conv2d_relu<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<ChannelsLast<T>>,
    weight: OnDevice<ChannelsLast<T>>,
    bias: Option<OnDevice<Strided<T>>>,
    residual: Option<OnDevice<ChannelsLast<T>>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    out: OnDevice<OutChannelsLast<T>>,
) -> Result<()> {
    let epilogue = Epilogue { residual: residual.as_deref(), bias: bias.as_deref(), relu: true };
    launch.convolve_then(&x, &weight, sliding(strides, padding, dilations, groups)?, epilogue, &out)
}

#[kernel(place = cuda, tier = vendor, dtypes = [floats])]
fn conv2d_x_grad<T: Element>(
    launch: Launch<Cuda>,
    weight: OnDevice<ChannelsLast<T>>,
    out_grad: OnDevice<ChannelsLast<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    x_grad: OnDevice<OutChannelsLast<T>>,
) -> Result<()> {
    let convolution = sliding(strides, padding, dilations, groups)?;
    launch.convolution_x_grad(&weight, &out_grad, convolution, &x_grad)
}

#[kernel(place = cuda, tier = vendor, dtypes = [floats])]
fn conv2d_weight_grad<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<ChannelsLast<T>>,
    out_grad: OnDevice<ChannelsLast<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    weight_grad: OnDevice<OutChannelsLast<T>>,
) -> Result<()> {
    let convolution = sliding(strides, padding, dilations, groups)?;
    launch.convolution_weight_grad(&x, &out_grad, convolution, &weight_grad)
}

fn sliding(
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Convolution> {
    Ok(Convolution {
        strides: pair("strides", strides, 1)?,
        padding: pair("padding", padding, 0)?,
        dilations: pair("dilations", dilations, 1)?,
        groups: groups as usize,
    })
}
