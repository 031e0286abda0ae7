//! `packed::conv2d`.

use opwright::kernel::{Matrix, same_type, widen};
use opwright::prelude::*;

use super::winograd::{self, Winograd};
use super::{PANEL, dot};
use crate::standard::conv::{Convolution, indices};
use crate::standard::shared::check_dims;
use crate::standard::shared::gemm::Right;

#[infer_meta(implements = crate::ops::packed::conv2d_meta)]
fn conv2d_meta(
    x: &Meta,
    weight: &Meta,
    panels: &Meta,
    transformed: Option<&Meta>,
    gains: Option<&Meta>,
    bias: Option<&Meta>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
) -> Result<Meta> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, 1)?;
    ensure!(conv.channels > 0, "x", "expected some channels, found shape {:?}", x.dims());
    let count = conv.filters.div_ceil(PANEL);
    check_dims("panels", Some(panels), &[count, conv.filter_len(), PANEL])?;
    if let Some(transformed) = transformed {
        let suits = winograd::can_compute(&conv);
        ensure!(suits, "transformed", "Winograd's algorithm does not suit this convolution");
        let points = winograd::points(transformed.dims().first().copied().unwrap_or(0));
        check_dims("transformed", Some(transformed), &[points, count, conv.channels, PANEL])?;
    }
    ensure!(
        gains.is_some() == transformed.is_some(),
        "gains",
        "expected it with `transformed`, or neither"
    );
    check_dims("gains", gains, &[conv.channels])?;
    check_dims("bias", bias, &[conv.filters])?;
    Ok(x.with_dims(&conv.out_dims())?.with_rows_of(x))
}

#[kernel(implements = crate::ops::packed::conv2d, dtypes = [f16, bf16, f32])]
fn conv2d<T: Element>(
    x: ChannelsLast<T>,
    weight: &Meta,
    panels: In<T>,
    _transformed: Option<&Meta>,
    _gains: Option<&Meta>,
    bias: Option<In<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    mut out: OutChannelsLast<T>,
) -> Result<()> {
    let conv @ Convolution { images, channels, filters, rows, columns, .. } =
        Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, 1)?;
    let positions = indices([images, rows.output(), columns.output(), filters]);
    for (at, [image, row, column, filter]) in positions.enumerate() {
        let taps = indices([rows.taps, columns.taps, channels]);
        let window = taps.map(|[tap_row, tap_column, channel]| {
            let source = rows.source(row, tap_row).zip(columns.source(column, tap_column));
            source.map_or(T::default(), |(row, column)| {
                x[((image * rows.input + row) * columns.input + column) * channels + channel]
            })
        });
        out[at] = dot(window, &panels, bias.as_deref(), conv.filter_len(), filter);
    }
    Ok(())
}

#[kernel(implements = crate::ops::packed::conv2d, tier = tuned, dtypes = [f16, bf16, f32])]
fn conv2d_tuned<T: Element<Compute = f32>>(
    x: ChannelsLast<T>,
    weight: &Meta,
    panels: In<T>,
    transformed: Option<In<T>>,
    gains: Option<In<T>>,
    bias: Option<In<T>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    out: TiledChannelsLast<T>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, 1)?;
    let mut wide_bias = Vec::new();
    let bias = bias.as_deref().map(|bias| widen(bias, &mut wide_bias)).transpose()?;
    if let [Some(x), Some(panels), Some(transformed), Some(gains)] =
        [Some(&*x), Some(&*panels), transformed.as_deref(), gains.as_deref()]
            .map(|it| same_type(it?))
        && let Some(winograd) = Winograd::new(&conv, [x, panels, transformed, gains], bias)
    {
        return winograd.compute(out.tiles());
    }
    conv.windows()?.product(&conv.padded(&x)?, filters(&conv, &panels), bias).compute(out.tiles())
}

/// The `panels` of the filters, as the direct sum reads them.
pub(super) fn filters<'a, T: Element>(conv: &Convolution, panels: &'a [T]) -> Right<'a> {
    Right::panels(Matrix::row_major(panels, PANEL), [conv.filter_len(), conv.filters])
}
