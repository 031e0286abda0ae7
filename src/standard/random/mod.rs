//! Random ops. Each element's number depends on its index alone, and is drawn in `f64`, so a seed
//! gives the same values on any number of threads and, but for rounding, in any dtype.

#[cfg(feature = "cuda")]
mod cuda;

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::prelude::*;

use crate::standard::create::sizes;

/// Drawing a number takes as long as this many elements of simple work.
const DRAW_COST: usize = 16;

fn fill<T: Send>(out: &mut [T], value: impl Fn(usize) -> T + Copy + Sync) {
    parallel::for_each_rows(out, 1, DRAW_COST, |first, out| {
        vectorize(
            #[inline(always)]
            move || {
                for (at, out) in out.iter_mut().enumerate() {
                    *out = value(first + at);
                }
            },
        );
    });
}

#[infer_meta]
fn uniform_meta(shape: &[i64], low: f64, high: f64, dtype: DType) -> Result<Meta> {
    let largest = match dtype {
        DType::F16 => f16::MAX.cast(),
        DType::BF16 => bf16::MAX.cast(),
        DType::F32 => f32::MAX.cast(),
        // Half the range keeps the distance between the bounds finite too.
        _ => f64::MAX / 2.0,
    };
    for (argument, bound) in [("low", low), ("high", high)] {
        ensure!(
            bound.abs() <= largest,
            argument,
            "expected a size of at most {largest:?} in {dtype}, found {bound:?}"
        );
    }
    ensure!(low <= high, "high", "expected at least {low:?}, found {high:?}");
    Meta::new(&sizes("shape", shape)?, dtype)
}

#[kernel(dtypes = [floats])]
fn uniform<T: FloatElement>(low: f64, high: f64, generator: Generator, mut out: Out<T>) {
    let most = most_below::<T>(low, high);
    fill(
        &mut out,
        #[inline(always)]
        move |index| (low + generator.uniform(index) * (high - low)).min(most).cast(),
    );
}

/// Rounding could reach `high` itself, so a draw stops at a value that rounds to just below it.
fn most_below<T: FloatElement>(low: f64, high: f64) -> f64 {
    let rounded = |value: f64| value.cast::<T>().cast::<f64>();
    let least = high.abs().max(high - low) * f64::EPSILON;
    let steps = std::iter::successors(Some(least), |step| Some(2.0 * step)).take(64);
    let below = steps.map(|step| high - step).find(|&value| rounded(value) < rounded(high));
    below.unwrap_or(low).max(low)
}

#[infer_meta]
fn normal_meta(shape: &[i64], mean: f64, std: f64, dtype: DType) -> Result<Meta> {
    ensure!(mean.is_finite(), "mean", "expected a finite number, found {mean}");
    let is_valid = std.is_finite() && std >= 0.0;
    ensure!(is_valid, "std", "expected a finite number of at least 0, found {std}");
    Meta::new(&sizes("shape", shape)?, dtype)
}

#[kernel(dtypes = [floats])]
fn normal<T: FloatElement>(mean: f64, std: f64, generator: Generator, mut out: Out<T>) {
    fill(&mut out, |index| (mean + generator.normal(index) * std).cast());
}

#[infer_meta]
fn check_probability(p: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&p), "p", "expected a probability from 0 to 1, found {p}");
    Ok(())
}

#[kernel(dtypes = [floats])]
fn dropout<T: FloatElement>(
    x: In<T>,
    p: f64,
    training: bool,
    generator: Generator,
    mut out: Out<T>,
    mut kept: Out<Bool>,
) {
    let Dropout { least_kept, scale } = Dropout::<T::Compute>::new(p, training);
    let len = parallel::items_per_task(x.len(), if least_kept == 0 { 1 } else { DRAW_COST });
    let parts = zip(x.chunks(len), zip(out.chunks_mut(len), kept.chunks_mut(len)));
    parallel::for_each(parts.enumerate(), |(part, (x, (out, kept)))| {
        vectorize(
            #[inline(always)]
            move || {
                for (at, (&x, (out, kept))) in zip(x, zip(out, kept)).enumerate() {
                    let stays = least_kept == 0
                        || (generator.bits(part * len + at)[0] >> 11) as i64 >= least_kept;
                    let scaled = T::narrow(x.widen() * scale);
                    (*out, *kept) = (if stays { scaled } else { T::default() }, stays.into());
                }
            },
        );
    });
}

struct Dropout<C> {
    /// An element stays if its uniform number is at least `p`. That number is a count of 2^-53, and this is the least
    /// count that stays, so that no conversion to a float is needed.
    least_kept: i64,
    scale: C,
}

impl<C: Float> Dropout<C> {
    fn new(p: f64, training: bool) -> Self {
        let p = if training { p } else { 0.0 };
        let least_kept = (p * (1u64 << 53) as f64).ceil() as i64;
        Self { least_kept, scale: C::constant((1.0 - p).recip()) }
    }
}

#[kernel(elementwise, dtypes = [floats])]
fn dropout_grad<T: Float>(kept: Mask<T>, out_grad: T, p: T, training: bool) -> T {
    let scale = if training { 1.0 - p } else { 1.0 };
    if kept { out_grad / scale } else { 0.0 }
}
