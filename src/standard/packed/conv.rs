//! `packed::conv2d`.

use std::iter::zip;

use opwright::memory::Scratch;
use opwright::prelude::*;

use super::product::{Line, Product, dot};
use super::{Epilogue, PANEL, accuracy, winograd};
use crate::standard::conv::{Convolution, indices};
use crate::standard::shared::check_dims;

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
        let suits = winograd::can_compute(&conv);
        ensure!(suits, "transformed", "Winograd's algorithm does not suit this convolution");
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
    let positions = indices([images, rows.output(), columns.output(), filters]);
    for (at, [image, row, column, filter]) in positions.enumerate() {
        let taps = indices([rows.taps, columns.taps, channels]);
        let window = taps.map(|[tap_row, tap_column, channel]| {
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
    let panels = panels.as_chunks().0;
    if let Some(transformed) = transformed.as_deref().map(|it| it.as_chunks().0)
        && !accuracy::has_filter_of_one_sign(panels, conv.filter_len())
    {
        let tile = winograd::tile_of(&conv, transformed);
        let pixels = accuracy::pixels_beside_outliers(&conv, &x, panels, tile)?;
        // Winograd's algorithm gains nothing if most pixels are computed again. It would spread a value
        // that is not finite over a whole tile.
        if 2 * pixels.len() * conv.filters <= out.len()
            && winograd::compute_if_finite(&conv, &x, transformed, epilogue, &mut out)?
        {
            return recompute(&conv, &x, panels, &pixels, epilogue, &mut out);
        }
    }
    compute_directly(&conv, &x, panels, &conv.window_starts()?, epilogue, &mut out)
}

/// Replaces some `pixels` of `out` by what the direct sum gives.
fn recompute(
    conv: &Convolution,
    x: &[f32],
    panels: &[Line],
    pixels: &[usize],
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) -> Result<()> {
    if pixels.is_empty() {
        return Ok(());
    }
    let all_starts = conv.window_starts()?;
    let starts = Scratch::collect(pixels.iter().map(|&pixel| all_starts[pixel]))?;
    let mut sums = Scratch::new(pixels.len() * conv.filters)?;
    compute_directly(conv, x, panels, &starts, Epilogue::default(), &mut sums)?;
    for (pixel, sums) in zip(pixels, sums.chunks(conv.filters)) {
        for (filter, &sum) in sums.iter().enumerate() {
            let at = pixel * conv.filters + filter;
            out[at] = epilogue.of_one(sum, at, filter);
        }
    }
    Ok(())
}

/// Writes a pixel for each window that begins at one of `starts` in the padded images.
fn compute_directly(
    conv: &Convolution,
    x: &[f32],
    panels: &[Line],
    starts: &[usize],
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) -> Result<()> {
    let padded = (conv.rows.padding + conv.columns.padding > 0).then(|| conv.pad(x)).transpose()?;
    let (left, runs) = (padded.as_deref().unwrap_or(x), &conv.window_runs()?);
    Product { left, runs, panels, depth: conv.filter_len() }.compute(starts, epilogue, out);
    Ok(())
}
