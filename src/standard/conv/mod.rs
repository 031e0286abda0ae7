//! `conv2d`: its shape rule and its reference kernel.

#[cfg(feature = "cuda")]
mod cuda;
mod depthwise;
mod grad;
mod gradient_kernels;
mod tuned;
mod windows;

use opwright::prelude::*;

use crate::standard::matmul::dot;
use crate::standard::shared::check_dims;
use crate::standard::shared::window::{Window, four_dims, image_dims};
pub(super) use windows::Windows;

/// The checked sizes of a convolution.
#[derive(Clone, Copy, Debug)]
pub(super) struct Convolution {
    pub(super) images: usize,
    pub(super) channels: usize,
    pub(super) filters: usize,
    groups: usize,
    pub(super) rows: Window,
    pub(super) columns: Window,
}

impl Convolution {
    pub(super) fn new(
        x: &[usize],
        weight: &[usize],
        strides: &[i32],
        padding: &[i32],
        dilations: &[i32],
        groups: i32,
    ) -> Result<Self> {
        let image @ [images, channels, ..] = image_dims(x)?;
        let [filters, group_channels, height, width] =
            four_dims("weight", "out, C / groups, height, width", weight)?;
        ensure!(groups > 0, "groups", "expected at least 1, found {groups}");
        let groups = groups as usize;
        ensure!(
            filters % groups == 0,
            "groups",
            "{groups} groups do not divide the {filters} filters of weight {weight:?}"
        );
        let expected = group_channels.saturating_mul(groups);
        ensure!(
            channels == expected,
            "x",
            "expected {expected} channels for weight {weight:?} and groups = {groups}, found shape {x:?}"
        );
        let [rows, columns] =
            Window::pair(image, ("weight", [height, width]), strides, padding, dilations)?;
        Ok(Self { images, channels, filters, groups, rows, columns })
    }

    fn group_channels(&self) -> usize {
        self.channels / self.groups
    }

    pub(super) fn out_dims(&self) -> [usize; 4] {
        [self.images, self.filters, self.rows.output(), self.columns.output()]
    }

    /// The weights of one filter.
    pub(super) fn filter_len(&self) -> usize {
        self.group_channels() * self.rows.taps * self.columns.taps
    }
}

#[infer_meta]
pub(super) fn conv2d_meta(
    x: &Meta,
    weight: &Meta,
    bias: Option<&Meta>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Meta> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
    check_dims("bias", bias, &[conv.filters])?;
    Ok(x.with_dims(&conv.out_dims())?.with_rows_of(x))
}

#[kernel(dtypes = [integers, floats, complex])]
fn conv2d<T: Element>(
    x: In<T>,
    weight: In<T>,
    bias: Option<In<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    mut out: Out<T>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
    conv.plainly(&x, &weight, bias.as_deref(), Layout::RowMajor, &mut out);
    Ok(())
}

impl Convolution {
    /// The definition, element by element. The three tensors all lie in `layout`.
    pub(super) fn plainly<T: Element>(
        &self,
        x: &[T],
        weight: &[T],
        bias: Option<&[T]>,
        layout: Layout,
        out: &mut [T],
    ) {
        let Self { images, channels, filters, groups, rows, columns } = *self;
        let offsets = |dims: [usize; 4]| {
            let strides = layout.strides(&dims);
            move |index: [usize; 4]| {
                (0..4).map(|axis| index[axis] * strides[axis] as usize).sum::<usize>()
            }
        };
        let out_dims = self.out_dims();
        let filter_dims = [self.group_channels(), rows.taps, columns.taps];
        let in_x = offsets([images, channels, rows.input, columns.input]);
        let in_weight = offsets([filters, filter_dims[0], filter_dims[1], filter_dims[2]]);
        let in_out = offsets(out_dims);

        for position @ [image, filter, row, column] in indices(out_dims) {
            let first_channel = filter / (filters / groups) * self.group_channels();
            let sum = dot(indices(filter_dims).map(|[channel, tap_row, tap_column]| {
                let source = rows.source(row, tap_row).zip(columns.source(column, tap_column));
                let value = source.map_or(T::default(), |(row, column)| {
                    x[in_x([image, first_channel + channel, row, column])]
                });
                (value, weight[in_weight([filter, channel, tap_row, tap_column])])
            }));
            out[in_out(position)] = T::narrow(bias.map_or(sum, |bias| sum + bias[filter].widen()));
        }
    }
}

/// Every index into `dims`, in row-major order.
pub(super) fn indices<const N: usize>(dims: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..dims.iter().product()).map(move |mut flat: usize| {
        let mut index = [0; N];
        for axis in (0..N).rev() {
            (flat, index[axis]) = (flat / dims[axis], flat % dims[axis]);
        }
        index
    })
}
