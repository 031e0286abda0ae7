//! Batch normalisation at inference. Its statistics arrive in the compute type, so a 16-bit input
//! can have `f32` ones.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;

use std::borrow::Cow;
use std::iter::{repeat_n, zip};

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::graph::{Rewrite, Site, is_constant};
use opwright::kernel::{narrow_with, widen};
use opwright::memory::try_collect;
use opwright::prelude::*;
use opwright::{Family, ops};

use crate::standard::shared::check_dims;

fn item_or<C: Element>(vector: Option<In<C>>, index: usize, default: f64) -> f64 {
    vector.map_or(default, |vector| vector[index].cast())
}

fn or_all<C: Element>(vector: Option<&[C]>, len: usize, value: f64) -> Result<Cow<'_, [C]>> {
    match vector {
        Some(vector) => Ok(Cow::Borrowed(vector)),
        None => try_collect(repeat_n(value.cast(), len)).map(Cow::Owned),
    }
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
    check_dims("mean", Some(mean), &x.dims()[1..2])?;
    check_dims("variance", Some(variance), &x.dims()[1..2])?;
    check_dims("weight", weight, &x.dims()[1..2])?;
    check_dims("bias", bias, &x.dims()[1..2])?;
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
) -> Result<()> {
    let channels = Channels::new(&mean, &variance, weight.as_deref(), bias.as_deref(), epsilon)?;
    channels.apply(&x, x.dims()[2..].iter().product(), &mut out)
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
) -> Result<()> {
    let channels = Channels::new(&mean, &variance, weight.as_deref(), bias.as_deref(), epsilon)?;
    channels.apply(&x, Layout::ChannelsLast.strides(x.dims())[1] as usize, &mut out)
}

/// `(x - mean) * scale + shift` for each channel.
struct Channels<'a, C: Clone> {
    mean: &'a [C],
    scale: Vec<C>,
    shift: Cow<'a, [C]>,
}

impl<'a, C: Float + Element> Channels<'a, C> {
    fn new(
        mean: &'a [C],
        variance: &[C],
        weight: Option<&[C]>,
        bias: Option<&'a [C]>,
        epsilon: f64,
    ) -> Result<Self> {
        let scale = try_collect(variance.iter().enumerate().map(|(channel, &variance)| {
            let weight = weight.map_or(C::constant(1.0), |weight| weight[channel]);
            weight / (variance + C::constant(epsilon)).sqrt()
        }))?;
        Ok(Self { mean, scale, shift: or_all(bias, mean.len(), 0.0)? })
    }

    /// In memory, the channel changes every `plane_len` elements.
    fn apply<T: Element<Compute = C>>(
        &self,
        x: &[T],
        plane_len: usize,
        out: &mut [T],
    ) -> Result<()> {
        let row_len = if plane_len == 1 { self.mean.len() } else { plane_len };
        let rows_at_once = (4096 / row_len).max(1);
        parallel::try_for_each_rows(out, row_len, row_len, |first, out| {
            let (mut inputs, mut results) = (Vec::new(), Vec::new());
            let parts = out.chunks_mut(rows_at_once * row_len);
            for (first, out) in zip((first..).step_by(rows_at_once), parts) {
                let x = widen(&x[first * row_len..][..out.len()], &mut inputs)?;
                narrow_with(out, &mut results, |out| match plane_len {
                    1 => self.apply_to_pixels(x, out),
                    _ => self.apply_to_planes(x, first, plane_len, out),
                })?;
            }
            Ok(())
        })
    }

    fn apply_to_pixels(&self, x: &[C], out: &mut [C]) {
        vectorize(
            #[inline(always)]
            || {
                for (x, out) in zip(x.chunks(self.mean.len()), out.chunks_mut(self.mean.len())) {
                    let channels = zip(self.mean, zip(&self.scale, &*self.shift));
                    for ((&x, out), (&mean, (&scale, &shift))) in zip(zip(x, out), channels) {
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
                let planes = zip(x.chunks(plane_len), out.chunks_mut(plane_len));
                for (plane, (x, out)) in zip(first.., planes) {
                    let channel = plane % self.mean.len();
                    let (mean, scale, shift) =
                        (self.mean[channel], self.scale[channel], self.shift[channel]);
                    zip(x, out).for_each(|(&x, out)| *out = (x - mean) * scale + shift);
                }
            },
        );
    }
}

opwright::register_rewrite!(Rewrite::before_fusion(&ops::batch_norm::OP, fold_into_convolution));

/// Scales the filters of the convolution before it, and shifts that one's bias.
fn fold_into_convolution(norm: Site<'_>) -> Result<Option<Tensor>> {
    let Some(conv) = norm.producer(0, &ops::conv2d::OP) else { return Ok(None) };
    let (x, filters, result) = (conv.input(0)?, conv.input(1)?, norm.input(0)?);
    let [mean, variance, weight, bias] = [1, 2, 3, 4].map(|index| norm.optional_input(index));
    let parameters = [Some(filters), conv.optional_input(2), mean, variance, weight, bias];
    // Scaled filters in 16 bits would be rounded a second time.
    let is_wide =
        result.dtype().family() == Family::Float && result.dtype() == result.dtype().compute();
    if !is_wide || !parameters.into_iter().flatten().all(is_constant) {
        return Ok(None);
    }

    let prepared = |parameter: Option<&Tensor>, absent: f64| match parameter {
        Some(parameter) => parameter.to(result.place()?)?.to_dtype(result.dtype()),
        None => Tensor::scalar(absent)?.to_dtype(result.dtype())?.to(result.place()?),
    };
    let scale =
        (prepared(weight, 1.0)? / ops::sqrt(&(prepared(variance, 1.0)? + norm.attr::<f64>(0)?)?)?)?;
    let shift = (((prepared(conv.optional_input(2), 0.0)? - prepared(mean, 0.0)?)? * &scale)?
        + prepared(bias, 0.0)?)?;
    let filters = (prepared(Some(filters), 1.0)? * scale.reshape(&[scale.numel(), 1, 1, 1])?)?;
    let call = ops::conv2d::with().strides(conv.attr(0)?).padding(conv.attr(1)?);
    let call = call.dilations(conv.attr(2)?).groups(conv.attr(3)?);
    call.call(x, &filters, Some(&shift)).map(Some)
}
