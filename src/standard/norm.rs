//! Layer and batch normalisation. Their parameters arrive in the compute type, so a 16-bit input
//! can have `f32` ones.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::kernel::{narrow_with, widen};
use opwright::prelude::*;

use super::lanes::{Lanes, map_fetching_next, sum_of};

/// Checks that `vector`, if present, has shape `[len]`.
pub(super) fn check_vector(
    argument: &'static str,
    vector: Option<&Meta>,
    len: usize,
) -> Result<()> {
    let dims = vector.map_or(&[len][..], Meta::dims).to_vec();
    ensure!(dims == [len], argument, "expected shape [{len}], found {dims:?}");
    Ok(())
}

fn item_or<C: Element>(vector: Option<In<C>>, index: usize, default: f64) -> f64 {
    vector.map_or(default, |vector| vector[index].cast())
}

#[infer_meta]
fn layer_norm_meta(x: &Meta, weight: Option<&Meta>, bias: Option<&Meta>) -> Result<Meta> {
    ensure!(x.rank() > 0, "x", "expected at least one axis, found shape []");
    check_vector("weight", weight, x.dims()[x.rank() - 1])?;
    check_vector("bias", bias, x.dims()[x.rank() - 1])?;
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn layer_norm<T: FloatElement>(
    x: In<T>,
    weight: Option<In<T::Compute>>,
    bias: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) -> Result<()> {
    let width = Lanes::along(x.dims(), -1)?.len;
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
    Ok(())
}

#[kernel(implements = layer_norm, tier = tuned, dtypes = [floats])]
fn layer_norm_tuned<T: FloatElement>(
    x: In<T>,
    weight: Option<In<T::Compute>>,
    bias: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) -> Result<()> {
    let width = Lanes::along(x.dims(), -1)?.len;
    let or_all = |vector: Option<In<T::Compute>>, value: f64| {
        vector.map_or_else(|| vec![value.cast(); width], |vector| vector.to_vec())
    };
    let (weight, bias) = (or_all(weight, 1.0), or_all(bias, 0.0));
    parallel::for_each_rows(&mut out, width, width, |first, out| {
        let (mut inputs, mut results) = (Vec::new(), Vec::new());
        for (x, out) in zip(x[first * width..].chunks(width), out.chunks_mut(width)) {
            narrow_with(out, &mut results, |out| {
                normalize_row(widen(x, &mut inputs), &weight, &bias, epsilon, out)
            });
        }
    });
    Ok(())
}

#[inline(never)]
fn normalize_row<C: Float + Element>(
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
            let (remainder, scale) = (
                C::constant(remainder),
                C::constant((Real::max(variance, 0.0) + epsilon).sqrt().recip()),
            );
            map_fetching_next(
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
fn batch_norm_meta(
    x: &Meta,
    mean: &Meta,
    variance: &Meta,
    weight: Option<&Meta>,
    bias: Option<&Meta>,
) -> Result<Meta> {
    ensure!(x.rank() >= 2, "x", "expected shape [N, C, ...], found {:?}", x.dims());
    for (argument, vector) in
        [("mean", Some(mean)), ("variance", Some(variance)), ("weight", weight), ("bias", bias)]
    {
        check_vector(argument, vector, x.dims()[1])?;
    }
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn batch_norm<T: FloatElement>(
    x: In<T>,
    mean: In<T::Compute>,
    variance: In<T::Compute>,
    weight: Option<In<T::Compute>>,
    bias: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) {
    let plane_len: usize = x.dims()[2..].iter().product();
    for (index, (x, out)) in zip(x.iter(), out.iter_mut()).enumerate() {
        let channel = index / plane_len % mean.len();
        let normal = (x.cast::<f64>() - mean[channel].cast::<f64>())
            / (variance[channel].cast::<f64>() + epsilon).sqrt();
        *out = (normal * item_or(weight, channel, 1.0) + item_or(bias, channel, 0.0)).cast();
    }
}

#[kernel(implements = batch_norm, tier = tuned, dtypes = [floats])]
fn batch_norm_row_major<T: FloatElement>(
    x: In<T>,
    mean: In<T::Compute>,
    variance: In<T::Compute>,
    weight: Option<In<T::Compute>>,
    bias: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: Out<T>,
) {
    Channels::new(&mean, &variance, weight, bias, epsilon).apply(
        &x,
        x.dims()[2..].iter().product(),
        &mut out,
    );
}

#[kernel(implements = batch_norm, tier = tuned, dtypes = [floats])]
fn batch_norm_channels_last<T: FloatElement>(
    x: ChannelsLast<T>,
    mean: In<T::Compute>,
    variance: In<T::Compute>,
    weight: Option<In<T::Compute>>,
    bias: Option<In<T::Compute>>,
    epsilon: f64,
    mut out: OutChannelsLast<T>,
) {
    let plane_len = Layout::ChannelsLast.strides(x.dims())[1] as usize;
    Channels::new(&mean, &variance, weight, bias, epsilon).apply(&x, plane_len, &mut out);
}

/// `(x - mean) * scale + shift` for each channel.
struct Channels<'a, C> {
    mean: &'a [C],
    scale: Vec<C>,
    shift: Vec<C>,
}

impl<'a, C: Float + Element> Channels<'a, C> {
    fn new(
        mean: &'a [C],
        variance: &[C],
        weight: Option<In<C>>,
        bias: Option<In<C>>,
        epsilon: f64,
    ) -> Self {
        let mut scale =
            weight.map_or_else(|| vec![C::constant(1.0); mean.len()], |weight| weight.to_vec());
        zip(&mut scale, variance).for_each(|(scale, &variance)| {
            *scale = *scale / (variance + C::constant(epsilon)).sqrt()
        });
        Self {
            mean,
            scale,
            shift: bias.map_or_else(|| vec![C::constant(0.0); mean.len()], |bias| bias.to_vec()),
        }
    }

    /// In memory, the channel changes every `plane_len` elements.
    fn apply<T: Element<Compute = C>>(&self, x: &[T], plane_len: usize, out: &mut [T]) {
        let row_len = if plane_len == 1 { self.mean.len() } else { plane_len };
        let rows_at_once = (4096 / row_len).max(1);
        parallel::for_each_rows(out, row_len, row_len, |first, out| {
            let (mut inputs, mut results) = (Vec::new(), Vec::new());
            for (first, out) in
                zip((first..).step_by(rows_at_once), out.chunks_mut(rows_at_once * row_len))
            {
                let x = widen(&x[first * row_len..][..out.len()], &mut inputs);
                narrow_with(out, &mut results, |out| match plane_len {
                    1 => self.apply_to_pixels(x, out),
                    _ => self.apply_to_planes(x, first, plane_len, out),
                });
            }
        });
    }

    fn apply_to_pixels(&self, x: &[C], out: &mut [C]) {
        vectorize(
            #[inline(always)]
            || {
                for (x, out) in zip(x.chunks(self.mean.len()), out.chunks_mut(self.mean.len())) {
                    for ((&x, out), (&mean, (&scale, &shift))) in
                        zip(zip(x, out), zip(self.mean, zip(&self.scale, &self.shift)))
                    {
                        *out = (x - mean) * scale + shift;
                    }
                }
            },
        );
    }

    fn apply_to_planes(&self, x: &[C], first: usize, plane_len: usize, out: &mut [C]) {
        vectorize(
            #[inline(always)]
            || {
                for (plane, (x, out)) in
                    zip(first.., zip(x.chunks(plane_len), out.chunks_mut(plane_len)))
                {
                    let channel = plane % self.mean.len();
                    let (mean, scale, shift) =
                        (self.mean[channel], self.scale[channel], self.shift[channel]);
                    zip(x, out).for_each(|(&x, out)| *out = (x - mean) * scale + shift);
                }
            },
        );
    }
}
