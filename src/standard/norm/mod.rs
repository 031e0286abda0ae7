//! Normalisation of the last axis. Parameters arrive in the compute type, so a 16-bit input
//! can have `f32` ones.

mod batch_norm;
#[cfg(feature = "cuda")]
mod cuda;
mod grad;

use std::borrow::Cow;
use std::iter::{repeat_n, zip};

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::kernel::{narrow_with, widen};
use opwright::memory::try_collect;
use opwright::prelude::*;

use crate::standard::shared::check_dims;
use crate::standard::shared::lanes::{map_prefetching, sum_of};

fn item_or<C: Element>(vector: Option<In<C>>, index: usize, default: f64) -> f64 {
    vector.map_or(default, |vector| vector[index].cast())
}

#[infer_meta]
fn layer_norm_meta(x: &Meta, weight: Option<&Meta>, bias: Option<&Meta>) -> Result<Meta> {
    ensure!(x.rank() > 0, "x", "expected at least one axis, found shape []");
    check_dims("weight", weight, &[x.dims()[x.rank() - 1]])?;
    check_dims("bias", bias, &[x.dims()[x.rank() - 1]])?;
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn layer_norm<T: FloatElement>(
    x: In<T>,
    weight: Option<In<T::Compute>>,
    bias: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) {
    let width = width(x);
    for (row, out) in zip(x.chunks(width), out.chunks_mut(width)) {
        let values = row.iter().map(|value| value.cast::<f64>());
        let mean = values.clone().sum::<f64>() / width as f64;
        let variance =
            values.clone().map(|value| (value - mean).powi(2)).sum::<f64>() / width as f64;
        for (index, (value, out)) in zip(values, out).enumerate() {
            let normal = (value - mean) / (variance + epsilon).sqrt();
            *out = (normal * item_or(weight, index, 1.0) + item_or(bias, index, 0.0)).cast();
        }
    }
}

#[kernel(implements = layer_norm, tier = tuned, dtypes = [floats])]
fn layer_norm_tuned<T: FloatElement>(
    x: In<T>,
    weight: Option<In<T::Compute>>,
    bias: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) -> Result<()> {
    let (weight, bias) =
        (or_all(weight.as_deref(), width(x), 1.0)?, or_all(bias.as_deref(), width(x), 0.0)?);
    map_rows(x, &mut out, |x, out| layer_norm_row(x, &weight, &bias, epsilon, out))
}

#[inline(never)]
fn layer_norm_row<C: Float + Element>(
    x: &[C],
    weight: &[C],
    bias: &[C],
    epsilon: f64,
    out: &mut [C],
) {
    vectorize(
        #[inline(always)]
        || {
            // Far from zero, a rounded mean is off by much of the spread. Its remainder is not.
            let len = x.len() as f64;
            let rough = C::constant(sum_of(x, |value| value) / len);
            let remainder = sum_of(x, |value| value - rough) / len;
            let variance =
                sum_of(x, |value| (value - rough) * (value - rough)) / len - remainder * remainder;
            let remainder = C::constant(remainder);
            let scale = C::constant((Real::max(variance, 0.0) + epsilon).sqrt().recip());
            map_prefetching(
                x,
                out,
                #[inline(always)]
                |start, x, out| {
                    let parameters = zip(&weight[start..][..x.len()], &bias[start..][..x.len()]);
                    for ((&x, out), (&weight, &bias)) in zip(zip(x, out), parameters) {
                        *out = (x - rough - remainder) * scale * weight + bias;
                    }
                },
            );
        },
    );
}

#[infer_meta]
fn rms_norm_meta(x: &Meta, weight: Option<&Meta>) -> Result<Meta> {
    layer_norm_meta(x, weight, None)
}

#[kernel(dtypes = [floats])]
fn rms_norm<T: FloatElement>(
    x: In<T>,
    weight: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) {
    let width = width(x);
    for (row, out) in zip(x.chunks(width), out.chunks_mut(width)) {
        let values = row.iter().map(|value| value.cast::<f64>());
        let mean_square = values.clone().map(|value| value * value).sum::<f64>() / width as f64;
        for (index, (value, out)) in zip(values, out).enumerate() {
            *out = (value / (mean_square + epsilon).sqrt() * item_or(weight, index, 1.0)).cast();
        }
    }
}

#[kernel(implements = rms_norm, tier = tuned, dtypes = [floats])]
fn rms_norm_tuned<T: FloatElement>(
    x: In<T>,
    weight: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) -> Result<()> {
    let weight = or_all(weight.as_deref(), width(x), 1.0)?;
    map_rows(x, &mut out, |x, out| rms_norm_row(x, &weight, epsilon, out))
}

#[inline(never)]
fn rms_norm_row<C: Float + Element>(x: &[C], weight: &[C], epsilon: f64, out: &mut [C]) {
    vectorize(
        #[inline(always)]
        || {
            let mean_square = sum_of(x, |value| value * value) / x.len() as f64;
            let scale = C::constant((mean_square + epsilon).sqrt().recip());
            map_prefetching(
                x,
                out,
                #[inline(always)]
                |start, x, out| {
                    for ((&x, out), &weight) in zip(zip(x, out), &weight[start..][..x.len()]) {
                        *out = x * scale * weight;
                    }
                },
            );
        },
    );
}

fn width<T>(x: In<T>) -> usize {
    x.dims()[x.dims().len() - 1]
}

/// `vector`, or `len` times `value` if it is absent.
fn or_all<C: Element>(vector: Option<&[C]>, len: usize, value: f64) -> Result<Cow<'_, [C]>> {
    match vector {
        Some(vector) => Ok(Cow::Borrowed(vector)),
        None => try_collect(repeat_n(value.cast(), len)).map(Cow::Owned),
    }
}

/// Applies `row` to each row of the last axis, in the compute type.
fn map_rows<T: Element>(
    x: In<T>,
    out: &mut [T],
    row: impl Fn(&[T::Compute], &mut [T::Compute]) + Sync,
) -> Result<()> {
    let width = width(x);
    parallel::try_for_each_rows(out, width, width, |first, out| {
        let (mut inputs, mut results) = (Vec::new(), Vec::new());
        for (x, out) in zip(x[first * width..].chunks(width), out.chunks_mut(width)) {
            let x = widen(x, &mut inputs)?;
            narrow_with(out, &mut results, |out| row(x, out))?;
        }
        Ok(())
    })
}
