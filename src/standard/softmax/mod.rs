//! Softmax and its logarithm. Subtracting each lane's largest element keeps the exponentials finite.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::{vectorize, vectorize_or};
use opwright::kernel::{Matrix, narrow_with, widen};
use opwright::memory::try_resize;
use opwright::prelude::*;

use crate::standard::shared::lanes::{Lanes, fold, map_prefetching, sum_of};

#[infer_meta]
fn softmax_meta(x: &Meta, axis: i32) -> Result<Meta> {
    Lanes::along(x.dims(), axis)?;
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn softmax<T: FloatElement>(x: In<T>, axis: i32, mut out: Out<T>) -> Result<()> {
    plainly(x, axis, &mut out, |shifted, total| shifted.exp() / total)
}

#[kernel(dtypes = [floats])]
fn log_softmax<T: FloatElement>(x: In<T>, axis: i32, mut out: Out<T>) -> Result<()> {
    plainly(x, axis, &mut out, |shifted, total| shifted - total.ln())
}

/// `result` takes an element less its lane's largest, and the sum of the exponentials of those.
fn plainly<T: FloatElement>(
    x: In<T>,
    axis: i32,
    out: &mut [T],
    result: fn(f64, f64) -> f64,
) -> Result<()> {
    let lanes = Lanes::along(x.dims(), axis)?;
    for lane in 0..x.len() / lanes.len {
        let values = lanes.offsets(lane).map(|offset| x[offset].cast::<f64>());
        let largest = values.clone().fold(f64::NEG_INFINITY, Real::max);
        let total = values.clone().map(|value| (value - largest).exp()).sum();
        zip(lanes.offsets(lane), values)
            .for_each(|(offset, value)| out[offset] = result(value - largest, total).cast());
    }
    Ok(())
}

#[kernel(implements = softmax, tier = tuned, dtypes = [floats])]
fn softmax_tuned<T: FloatElement>(x: In<T>, axis: i32, mut out: Out<T>) -> Result<()> {
    by_rows(x, axis, &mut out, |x, out| _ = softmax_row(x, out))
}

#[kernel(implements = log_softmax, tier = tuned, dtypes = [floats])]
fn log_softmax_tuned<T: FloatElement>(x: In<T>, axis: i32, mut out: Out<T>) -> Result<()> {
    by_rows(x, axis, &mut out, log_softmax_row)
}

/// Applies `row` to each lane, made contiguous and in the compute type.
fn by_rows<T: FloatElement>(
    x: In<T>,
    axis: i32,
    out: &mut [T],
    row: fn(&[T::Compute], &mut [T::Compute]),
) -> Result<()> {
    const COLUMNS: usize = 64;
    let lanes @ Lanes { len, inner } = Lanes::along(x.dims(), axis)?;
    parallel::try_for_each_rows(out, lanes.block_len(), lanes.block_len(), |first, out| {
        let (mut inputs, mut results) = (Vec::new(), Vec::new());
        for (x, out) in zip(
            x[first * lanes.block_len()..].chunks(lanes.block_len()),
            out.chunks_mut(lanes.block_len()),
        ) {
            if inner == 1 {
                let x = widen(x, &mut inputs)?;
                narrow_with(out, &mut results, |out| row(x, out))?;
                continue;
            }
            // A few columns at a time turn into rows, and back.
            for left in (0..inner).step_by(COLUMNS) {
                let columns = COLUMNS.min(inner - left);
                try_resize(&mut inputs, columns * len)?;
                try_resize(&mut results, columns * len)?;
                Matrix::new(x, left, [columns, len], [1, inner as isize]).copy_to(&mut inputs, len);
                zip(inputs.chunks(len), results.chunks_mut(len)).for_each(|(x, out)| row(x, out));
                Matrix::new(&results, 0, [len, columns], [1, len as isize])
                    .copy_to(&mut out[left..], inner);
            }
        }
        Ok(())
    })
}

/// Writes the shifted exponentials, and gives the largest element and their sum.
#[inline(never)]
fn exponentials<C: Float + Element>(x: &[C], out: &mut [C]) -> (C, f64) {
    vectorize_or(
        out,
        #[inline(always)]
        |out| {
            exponentials_by(
                #[inline(always)]
                |x: C| x.exp_fused(),
                x,
                out,
            )
        },
        |out| exponentials_by(C::exp, x, out),
    )
}

#[inline(always)]
fn exponentials_by<C: Float + Element>(exp: impl Fn(C) -> C, x: &[C], out: &mut [C]) -> (C, f64) {
    let largest = fold(x, C::constant(f64::NEG_INFINITY), |value| value, C::max);
    map_prefetching(
        x,
        out,
        #[inline(always)]
        |_, x, out| {
            for (&x, out) in zip(x, out) {
                *out = exp(x - largest);
            }
        },
    );
    (largest, sum_of(out, |value| value))
}

/// Writes the softmax of `x` to `out`, and returns the largest element of `x`.
pub(super) fn softmax_row<C: Float + Element>(x: &[C], out: &mut [C]) -> C {
    let (largest, total) = exponentials(x, out);
    scale_all(out, C::constant(total.recip()));
    largest
}

pub(super) fn scale_all<C: Float>(values: &mut [C], scale: C) {
    vectorize(
        #[inline(always)]
        move || values.iter_mut().for_each(|value| *value *= scale),
    );
}

fn log_softmax_row<C: Float + Element>(x: &[C], out: &mut [C]) {
    let (largest, total) = exponentials(x, out);
    let log_total = C::constant(total.ln());
    vectorize(
        #[inline(always)]
        move || zip(x, out).for_each(|(&x, out)| *out = x - largest - log_total),
    );
}
