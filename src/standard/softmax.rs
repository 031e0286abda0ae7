//! Softmax. Subtracting each lane's largest element keeps the exponentials finite.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::kernel::{Matrix, narrow_with, widen};
use opwright::prelude::*;

use super::lanes::{Lanes, fold, map_fetching_next, sum_of};

#[infer_meta]
fn softmax_meta(x: &Meta, axis: i32) -> Result<Meta> {
    Lanes::along(x.dims(), axis)?;
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn softmax<T: FloatElement>(x: In<T>, axis: i32, mut out: Out<T>) -> Result<()> {
    let lanes = Lanes::along(x.dims(), axis)?;
    for lane in 0..x.len() / lanes.len {
        let values = lanes.offsets(lane).map(|offset| x[offset].cast::<f64>());
        let largest = values.clone().fold(f64::NEG_INFINITY, Real::max);
        let total: f64 = values.clone().map(|value| (value - largest).exp()).sum();
        for (offset, value) in zip(lanes.offsets(lane), values) {
            out[offset] = ((value - largest).exp() / total).cast();
        }
    }
    Ok(())
}

#[kernel(implements = softmax, tier = tuned, dtypes = [floats])]
fn softmax_tuned<T: FloatElement>(x: In<T>, axis: i32, mut out: Out<T>) -> Result<()> {
    let lanes = Lanes::along(x.dims(), axis)?;
    parallel::for_each_rows(&mut out, lanes.block_len(), lanes.block_len(), |first, out| {
        let (mut inputs, mut results) = (Vec::new(), Vec::new());
        for (x, out) in zip(
            x[first * lanes.block_len()..].chunks(lanes.block_len()),
            out.chunks_mut(lanes.block_len()),
        ) {
            if lanes.inner == 1 {
                narrow_with(out, &mut results, |out| softmax_row(widen(x, &mut inputs), out));
            } else {
                softmax_columns(x, lanes, out, [&mut inputs, &mut results]);
            }
        }
    });
    Ok(())
}

/// Turns a few columns of a block into rows at a time, and back.
fn softmax_columns<T: FloatElement>(
    x: &[T],
    Lanes { len, inner }: Lanes,
    out: &mut [T],
    [inputs, results]: [&mut Vec<T::Compute>; 2],
) {
    const COLUMNS: usize = 64;
    for left in (0..inner).step_by(COLUMNS) {
        let columns = COLUMNS.min(inner - left);
        inputs.resize(columns * len, Default::default());
        results.resize(columns * len, Default::default());
        Matrix::new(x, left, [columns, len], [1, inner as isize]).copy_to(inputs, len);
        zip(inputs.chunks(len), results.chunks_mut(len)).for_each(|(x, out)| softmax_row(x, out));
        Matrix::new(results, 0, [len, columns], [1, len as isize]).copy_to(&mut out[left..], inner);
    }
}

#[inline(never)]
fn softmax_row<C: Float + Element>(x: &[C], out: &mut [C]) {
    vectorize(
        #[inline(always)]
        || {
            let largest = fold(x, C::constant(f64::NEG_INFINITY), |value| value, C::max);
            map_fetching_next(
                x,
                out,
                #[inline(always)]
                |_, x, out| {
                    for (&x, out) in zip(x, out) {
                        *out = (x - largest).exp();
                    }
                },
            );
            let scale = C::constant(sum_of(out, |value| value).recip());
            out.iter_mut().for_each(|out| *out = *out * scale);
        },
    );
}
