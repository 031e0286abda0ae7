//! Reductions over any set of axes.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;
mod order;
mod ranking;
mod reducer;
mod scan;

use opwright::prelude::*;
use opwright::shape::Dims;

pub(super) use ranking::{Entry, Ranked, is_narrow, sort_entries};
pub(super) use reducer::{Max, Mean, Reducer, Sum, Summand};

#[kernel(rows, dtypes = [floats, complex])]
fn sum<T: Number>(x: T) -> T {
    row::sum(x)
}

#[kernel(rows, implements = sum, dtypes = [bool, integers])]
fn sum_of_integers<T: Number>(x: T) -> Integer<T> {
    row::sum(x as Integer<T>)
}

#[kernel(rows, dtypes = [floats, complex])]
fn mean<T: Analytic>(x: T) -> T {
    row::mean(x)
}

#[kernel(rows, dtypes = [bool, integers, floats])]
fn max<T: Real>(x: T) -> T {
    row::max(x)
}

#[kernel(rows, dtypes = [bool, integers, floats])]
fn min<T: Real>(x: T) -> T {
    row::min(x)
}

#[kernel(rows, dtypes = [bool, integers, floats])]
fn argmax<T: Real>(x: T) -> Integer<T> {
    let is_largest = (x == row::max(x)) | x.is_nan();
    row::min(if is_largest { row::index() } else { row::len() })
}

#[kernel(rows, dtypes = [floats])]
fn logsumexp<T: Float>(x: T) -> T {
    row::logsumexp(x)
}

#[kernel(rows, dtypes = [floats])]
fn var<T: Float>(x: T, correction: T) -> T {
    let len = row::len() as T;
    moments(x).1 * len / (len - correction).max(0.0)
}

/// `x` less its row's mean, and the row's variance. Far from zero, a rounded mean is off by much of the spread, so the
/// mean of what remains is taken off too. That remainder carries the whole gradient.
#[kernel(helper)]
pub(super) fn moments<T: Float>(x: T) -> (T, T) {
    let roughly = x - row::mean(x).detach();
    let remainder = row::mean(roughly);
    let variance = row::mean(roughly * roughly) - remainder * remainder;
    // Rounding may leave a variance of zero slightly negative. Unlike `abs`, this keeps its slope at zero.
    (roughly - remainder, variance.copysign(1.0))
}

#[infer_meta]
fn check_choices(x: &Meta, axes: &[i32]) -> Result<()> {
    reduced_axes(x.rank(), axes)?.into_iter().try_for_each(|axis| check_choice(x, "axes", axis))
}

#[infer_meta]
fn check_choices_along(x: &Meta, axis: i32) -> Result<()> {
    check_choice(x, "axis", axis.resolve(x.rank().max(1))?)
}

fn check_choice(x: &Meta, argument: &'static str, axis: usize) -> Result<()> {
    let dims = x.dims();
    ensure!(
        dims.get(axis) != Some(&0),
        argument,
        "axis {axis} of shape {dims:?} has no element to choose"
    );
    Ok(())
}

/// No axes means all. At rank 0, axis 0 or -1 may be named, and reduces nothing.
pub(super) fn reduced_axes(rank: usize, axes: &[i32]) -> Result<Dims> {
    let resolved = axes.iter().map(|axis| axis.resolve_as("axes", rank.max(1)));
    let resolved = resolved.collect::<Result<Dims>>()?;
    Ok((0..rank).filter(|axis| axes.is_empty() || resolved.contains(axis)).collect())
}
