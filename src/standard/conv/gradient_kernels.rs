//! `conv2d_x_grad` and `conv2d_weight_grad`: their shape rules and their reference kernels.

use std::iter::zip;

use opwright::prelude::*;

use super::{Convolution, indices};
use crate::standard::matmul::dot;
use crate::standard::shared::check_dims;
use crate::standard::shared::window::Window;

#[infer_meta]
fn conv2d_x_grad_meta(
    x: &Meta,
    weight: &Meta,
    out_grad: &Meta,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Meta> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
    check_dims("out_grad", Some(out_grad), &conv.out_dims())?;
    x.with_dtype(out_grad.dtype())
}

#[infer_meta]
fn conv2d_weight_grad_meta(
    x: &Meta,
    weight: &Meta,
    out_grad: &Meta,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Meta> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
    check_dims("out_grad", Some(out_grad), &conv.out_dims())?;
    weight.with_dtype(out_grad.dtype())
}

#[kernel(dtypes = [floats])]
fn conv2d_x_grad<T: Element>(
    weight: In<T>,
    out_grad: In<T>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    mut x_grad: Out<T>,
) -> Result<()> {
    let conv = Convolution::new(x_grad.dims(), weight.dims(), strides, padding, dilations, groups)?;
    let Convolution { images, channels, filters, groups, rows, columns } = conv;
    let (group_filters, group_channels) = (filters / groups, conv.group_channels());
    let pixels = indices([images, channels, rows.input, columns.input]);
    for (element, [image, channel, row, column]) in zip(x_grad.iter_mut(), pixels) {
        let taps = indices([group_filters, rows.taps, columns.taps]);
        *element = T::narrow(dot(taps.map(|[filter, tap_row, tap_column]| {
            let filter = channel / group_channels * group_filters + filter;
            let met = position(rows, row, tap_row).zip(position(columns, column, tap_column));
            let gradient = met.map(|(row, column)| at(&out_grad, [image, filter, row, column]));
            let tap = at(&weight, [filter, channel % group_channels, tap_row, tap_column]);
            (gradient.unwrap_or_default(), tap)
        })));
    }
    Ok(())
}

#[kernel(dtypes = [floats])]
fn conv2d_weight_grad<T: Element>(
    x: In<T>,
    out_grad: In<T>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    mut weight_grad: Out<T>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight_grad.dims(), strides, padding, dilations, groups)?;
    let Convolution { images, filters, groups, rows, columns, .. } = conv;
    let taps = indices([filters, conv.group_channels(), rows.taps, columns.taps]);
    for (element, [filter, channel, tap_row, tap_column]) in zip(weight_grad.iter_mut(), taps) {
        let channel = filter / (filters / groups) * conv.group_channels() + channel;
        let positions = indices([images, rows.output(), columns.output()]);
        *element = T::narrow(dot(positions.map(|[image, row, column]| {
            let source = rows.source(row, tap_row).zip(columns.source(column, tap_column));
            let value = source.map(|(row, column)| at(&x, [image, channel, row, column]));
            (value.unwrap_or_default(), at(&out_grad, [image, filter, row, column]))
        })));
    }
    Ok(())
}

/// The position of `window` at which `tap` falls on the image's element `source`, if there is one.
fn position(window: Window, source: usize, tap: usize) -> Option<usize> {
    let start = (source + window.padding).checked_sub(tap * window.dilation)?;
    let position = start / window.stride;
    (start % window.stride == 0 && position < window.output()).then_some(position)
}

fn at<T: Element>(tensor: &In<'_, T>, index: [usize; 4]) -> T {
    tensor[zip(tensor.dims(), index).fold(0, |offset, (dim, index)| offset * dim + index)]
}
