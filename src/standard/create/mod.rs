//! Tensors made from attributes alone.

#[cfg(feature = "cuda")]
mod cuda;

use opwright::Family;
use opwright::prelude::*;
use opwright::shape::Dims;

#[infer_meta]
fn full_meta(shape: &[i64], value: Scalar, dtype: Option<DType>) -> Result<Meta> {
    let dtype = dtype.unwrap_or(value.default_dtype());
    check_fits("value", value, dtype)?;
    Meta::new(&sizes("shape", shape)?, dtype)
}

#[kernel]
fn full(value: Scalar, mut out: ViewMut) -> Result<()> {
    out.fill(value)
}

#[infer_meta]
fn arange_meta(start: Scalar, end: Scalar, step: Scalar, dtype: Option<DType>) -> Result<Meta> {
    for (name, value) in [("start", start), ("end", end), ("step", step)] {
        let is_real = value.family() != Family::Complex && value.to::<f64>().is_finite();
        ensure!(is_real, name, "expected a finite real number, found {value}");
    }
    ensure!(step.to::<f64>() != 0.0, "step", "expected a step other than 0");

    let are_integers = [start, end, step].iter().all(|value| value.family() < Family::Float);
    let (len, points_away) = if are_integers {
        let [start, end, step] = [start, end, step].map(|value| i128::from(value.to::<i64>()));
        let len = (end - start).unsigned_abs().div_ceil(step.unsigned_abs());
        (len as usize, (end - start).signum() == -step.signum())
    } else {
        let steps = (end.to::<f64>() - start.to::<f64>()) / step.to::<f64>();
        (steps.ceil() as usize, steps < 0.0)
    };
    ensure!(!points_away, "step", "a step of {step} never leads from {start} to {end}");

    let dtype = dtype.unwrap_or(if are_integers { DType::I64 } else { DType::F32 });
    ensure!(dtype != DType::Bool, "dtype", "expected a number type, found bool");
    for (name, value) in [("start", start), ("step", step)] {
        let fits = dtype.family() != Family::Integer || value.to::<f64>().fract() == 0.0;
        ensure!(fits, name, "expected a whole number for {dtype}, found {value}");
    }
    if let Some(last) = len.checked_sub(1) {
        check_fits("start", start, dtype)?;
        check_fits("end", term(start, step, last), dtype)?;
    }
    Meta::new(&[len], dtype)
}

#[kernel]
fn arange(start: Scalar, step: Scalar, mut out: ViewMut) -> Result<()> {
    const BATCH: usize = 4096;
    let len = out.dims()[0];
    for first in (0..len).step_by(BATCH) {
        let terms = (first..len.min(first + BATCH)).map(|index| term(start, step, index));
        let mut part = out.narrow(0, first, terms.len())?;
        match term(start, step, 0) {
            Scalar::Int(_) => part.copy_from_slice(&terms.map(Scalar::to).collect::<Vec<i64>>())?,
            _ => part.copy_from_slice(&terms.map(Scalar::to).collect::<Vec<f64>>())?,
        }
    }
    Ok(())
}

/// `start + index * step`, exact for integers.
fn term(start: Scalar, step: Scalar, index: usize) -> Scalar {
    if start.family().max(step.family()) < Family::Float {
        Scalar::Int(start.to::<i64>().wrapping_add((index as i64).wrapping_mul(step.to())))
    } else {
        Scalar::Float(start.to::<f64>() + index as f64 * step.to::<f64>())
    }
}

/// An integer dtype would wrap or saturate a value out of its range.
pub(super) fn check_fits(argument: &'static str, value: Scalar, dtype: DType) -> Result<()> {
    let range = match dtype {
        DType::U8 => u8::MIN.into()..=u8::MAX.into(),
        DType::I8 => i8::MIN.into()..=i8::MAX.into(),
        DType::I16 => i16::MIN.into()..=i16::MAX.into(),
        DType::I32 => i32::MIN.into()..=i32::MAX.into(),
        DType::I64 => i64::MIN.into()..=i64::MAX.into(),
        _ => return Ok(()),
    };
    let whole =
        if let Scalar::Int(value) = value { i128::from(value) } else { value.to::<f64>() as i128 };
    let fits = range.contains(&whole) && !value.to::<f64>().is_nan();
    ensure!(fits, argument, "{value} does not fit {dtype}");
    Ok(())
}

/// An attribute that lists sizes.
pub(super) fn sizes(argument: &'static str, values: &[i64]) -> Result<Dims> {
    let are_sizes = values.iter().all(|&size| size >= 0);
    ensure!(are_sizes, argument, "expected no negative size, found {values:?}");
    Ok(values.iter().map(|&size| size as usize).collect())
}
