//! Drawing a class from logits.
//!
//! Each class gets a whole number as its weight. Sums of those are exact in any order, so a device needs no sort and
//! agrees with the CPU.

#[cfg(feature = "cuda")]
mod cuda;

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::kernel::cast_slice;
use opwright::memory::{Scratch, try_collect};
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::check_dims;

/// The weight of the likeliest class.
const UNIT: f32 = (1u64 << 32) as f32;

#[function]
fn draw_classes(logits: &Tensor, temperature: f64, top_k: i64, top_p: f64) -> Result<Tensor> {
    let rows: Vec<_> = rows_of(logits.meta())?.iter().map(|&dim| dim as i64).collect();
    let draws = ops::uniform::with().dtype(DType::F64).place(logits.place()?).call(&rows)?;
    ops::multinomial_from::with()
        .temperature(temperature)
        .top_k(top_k)
        .top_p(top_p)
        .call(logits, &draws)
}

fn rows_of(logits: &Meta) -> Result<&[usize]> {
    match logits.dims() {
        [rows @ .., 1..=0x7fff_ffff] => Ok(rows),
        found => {
            let cause = format!(
                "expected shape [..., classes] with 1 to 2^31 - 1 classes, found {found:?}"
            );
            Err(Error::invalid_argument("logits", cause))
        }
    }
}

#[infer_meta]
fn multinomial_from_meta(
    logits: &Meta,
    draws: &Meta,
    temperature: f64,
    top_k: i64,
    top_p: f64,
) -> Result<Meta> {
    check_dims("draws", Some(draws), rows_of(logits)?)?;
    let is_valid = temperature.is_finite() && temperature >= 0.0;
    ensure!(is_valid, "temperature", "expected a finite number of at least 0, found {temperature}");
    ensure!(top_k >= 0, "top_k", "expected at least 0, found {top_k}");
    ensure!(
        (0.0..=1.0).contains(&top_p),
        "top_p",
        "expected a probability from 0 to 1, found {top_p}"
    );
    draws.with_dtype(DType::I64)
}

/// What the differences between logits are multiplied by. It is `None` if only the likeliest class counts.
fn sharpness(temperature: f64) -> Option<f32> {
    (temperature > 0.0).then(|| (temperature.recip() as f32).clamp(f32::MIN_POSITIVE, f32::MAX))
}

fn no_distribution(row: i64) -> Error {
    Error::invalid_argument(
        "logits",
        format!("row {row} has a NaN, or nothing above minus infinity"),
    )
}

fn bad_draw(row: i64) -> Error {
    Error::invalid_argument("draws", format!("that of row {row} is not from 0 to 1"))
}

#[kernel(dtypes = [floats])]
fn multinomial_from<T: FloatElement>(
    logits: In<T>,
    draws: In<f64>,
    temperature: f64,
    top_k: i64,
    top_p: f64,
    mut out: Out<i64>,
) -> Result<()> {
    let classes = logits.len() / out.len();
    out.fill(0);
    parallel::try_for_each_rows(&mut out, 1, 4 * classes, |first, out| {
        let mut own = Scratch::new(classes)?;
        for (row, out) in zip(first.., out) {
            cast_slice(&logits[row * classes..][..classes], &mut own);
            let largest = largest(&own).ok_or_else(|| no_distribution(row as i64))?;
            let draw = Some(draws[row])
                .filter(|it| (0.0..=1.0).contains(it))
                .ok_or_else(|| bad_draw(row as i64))?;
            let class = match sharpness(temperature) {
                Some(sharpness) => {
                    Distribution { logits: &own, largest, sharpness }.pick(draw, top_k, top_p)?
                }
                None => own.iter().position(|&logit| logit == largest),
            };
            *out = class.expect("the likeliest class has a weight") as i64;
        }
        Ok(())
    })
}

/// The largest of `logits`, if they are a distribution.
fn largest(logits: &[f32]) -> Option<f32> {
    let largest = vectorize(
        #[inline(always)]
        || opwright::cpu::fold(logits, f32::NEG_INFINITY, |it| it, Real::max),
    );
    (largest > f32::NEG_INFINITY).then_some(largest)
}

struct Distribution<'a> {
    logits: &'a [f32],
    largest: f32,
    sharpness: f32,
}

impl Distribution<'_> {
    fn pick(&self, draw: f64, top_k: i64, top_p: f64) -> Result<Option<usize>> {
        let mut weights = Scratch::new(self.logits.len())?;
        let mut total = self.weigh(self.least_of_top(top_k)?, &mut weights);
        if top_p < 1.0 {
            total = self.weigh(self.least_of_nucleus(&weights, total, top_p)?, &mut weights);
        }
        let (target, mut sum) = (((draw * total as f64) as u64).min(total - 1), 0);
        Ok(weights.iter().position(|weight| {
            sum += weight;
            sum > target
        }))
    }

    /// Writes each class's weight, which is 0 for a logit below `least`, and returns their sum.
    fn weigh(&self, least: f32, weights: &mut [u64]) -> u64 {
        let Self { logits, largest, sharpness } = *self;
        vectorize(
            #[inline(always)]
            || {
                for (weight, &logit) in zip(&mut *weights, logits) {
                    let share = if logit == largest {
                        1.0
                    } else {
                        Analytic::exp((logit - largest) * sharpness)
                    };
                    *weight = if logit >= least { (share * UNIT) as u64 } else { 0 };
                }
                weights.iter().sum()
            },
        )
    }

    /// The `k`th largest logit, where 0 stands for all.
    fn least_of_top(&self, k: i64) -> Result<f32> {
        if k == 0 || k as usize >= self.logits.len() {
            return Ok(f32::NEG_INFINITY);
        }
        let mut logits = Scratch::collect(self.logits.iter().copied())?;
        Ok(*logits.select_nth_unstable_by(k as usize - 1, |a, b| b.total_cmp(a)).1)
    }

    /// The largest logit which, with those above it, has the share `p` of the `total`.
    fn least_of_nucleus(&self, weights: &[u64], total: u64, p: f64) -> Result<f32> {
        let wanted = ((p * total as f64).ceil() as u64).clamp(1, total);
        // The classes up to this weight are together too light to be needed, so only the few others are sorted.
        let light = (total - wanted) / weights.len() as u64;
        let mut heavy = try_collect(zip(self.logits, weights).filter(|it| *it.1 > light))?;
        heavy.sort_unstable_by(|a, b| b.0.total_cmp(a.0));
        let mut sum = 0;
        let last = heavy.into_iter().find(|(_, weight)| {
            sum += *weight;
            sum >= wanted
        });
        Ok(*last.expect("the heavy classes weigh enough").0)
    }
}
