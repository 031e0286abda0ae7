//! `packed::conv2d`.

use opwright::prelude::*;

use super::product::{Product, dot};
use super::{Epilogue, PANEL, check_dims, winograd};
use crate::standard::conv::{Convolution, indices};

#[infer_meta(implements = crate::ops::packed::conv2d_meta)]
fn conv2d_meta(
    x: &Meta,
    weight: &Meta,
    panels: &Meta,
    transformed: Option<&Meta>,
    bias: Option<&Meta>,
    residual: Option<&Meta>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
) -> Result<Meta> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, 1)?;
    ensure!(conv.channels > 0, "x", "expected some channels, found shape {:?}", x.dims());
    let count = conv.filters.div_ceil(PANEL);
    check_dims("panels", Some(panels), &[count, conv.filter_len(), PANEL])?;
    if let Some(transformed) = transformed {
        ensure!(
            winograd::can_compute(&conv),
            "transformed",
            "Winograd's algorithm does not suit this convolution"
        );
        let points = if transformed.dims().first() == Some(&16) { 16 } else { 36 };
        check_dims("transformed", Some(transformed), &[points, count, conv.channels, PANEL])?;
    }
    check_dims("bias", bias, &[conv.filters])?;
    check_dims("residual", residual, &conv.out_dims())?;
    Ok(x.with_dims(&conv.out_dims())?.with_rows_of(x))
}

#[kernel(implements = crate::ops::packed::conv2d, dtypes = [f32])]
fn conv2d(
    x: ChannelsLast<f32>,
    weight: &Meta,
    panels: In<f32>,
    _transformed: Option<&Meta>,
    bias: Option<In<f32>>,
    residual: Option<ChannelsLast<f32>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    relu: bool,
    mut out: OutChannelsLast<f32>,
) -> Result<()> {
    let conv @ Convolution { images, channels, filters, rows, columns, .. } =
        Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, 1)?;
    let epilogue = Epilogue { bias: bias.as_deref(), residual: residual.as_deref(), relu };
    for (at, [image, row, column, filter]) in
        indices([images, rows.output(), columns.output(), filters]).enumerate()
    {
        let window =
            indices([rows.taps, columns.taps, channels]).map(|[tap_row, tap_column, channel]| {
                let source = rows.source(row, tap_row).zip(columns.source(column, tap_column));
                source.map_or(0.0, |(row, column)| {
                    x[((image * rows.input + row) * columns.input + column) * channels + channel]
                })
            });
        out[at] = epilogue.of_one(dot(window, &panels, conv.filter_len(), filter), at, filter);
    }
    Ok(())
}

#[kernel(implements = crate::ops::packed::conv2d, tier = tuned, dtypes = [f32])]
fn conv2d_tuned(
    x: ChannelsLast<f32>,
    weight: &Meta,
    panels: In<f32>,
    transformed: Option<In<f32>>,
    bias: Option<In<f32>>,
    residual: Option<ChannelsLast<f32>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    relu: bool,
    mut out: OutChannelsLast<f32>,
) -> Result<()> {
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, 1)?;
    let epilogue = Epilogue { bias: bias.as_deref(), residual: residual.as_deref(), relu };
    // Winograd's algorithm would spread a value that is not finite over a whole tile.
    if let Some(transformed) = transformed
        && winograd::compute_if_finite(&conv, &x, transformed.as_chunks().0, epilogue, &mut out)?
    {
        return Ok(());
    }
    let padded =
        (conv.rows.padding + conv.columns.padding > 0).then(|| conv.pad(&x)).transpose()?;
    let product = Product {
        left: padded.as_deref().unwrap_or(&x),
        runs: &conv.window_runs()?,
        panels: panels.as_chunks().0,
        depth: conv.filter_len(),
    };
    product.compute(&conv.window_starts()?, epilogue, &mut out);
    Ok(())
}
