//! When two results count as the same.

use std::iter::zip;

use crate::dtype::{DType, Family, c128};
use crate::error::Result;
use crate::shape::Layout;
use crate::tensor::Tensor;

/// How far an element of `dtype` may be from the expected one in a generated test, as a share of
/// the largest of 1, its size, and the root mean square of the expected tensor.
///
/// Integers and bool must be equal. A NaN or an infinity must be matched by the same.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2e-2,
        DType::F16 => 3e-3,
        DType::F32 | DType::C64 => 3e-5,
        DType::F64 | DType::C128 => 1e-11,
        DType::Bool | DType::U8 | DType::I8 | DType::I16 | DType::I32 | DType::I64 => 0.0,
    }
}

/// How two tensors are compared.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// In one dtype, within this tolerance.
    Within(f64),
    /// With `expected` in a wider dtype. It is rounded first, and ignored where the narrower dtype
    /// has no such value: a fraction as an integer, or a real NaN as a complex number.
    Rounded(f64),
}

/// The first difference, in words.
pub(super) fn difference(found: &Tensor, expected: &Tensor, rule: Rule) -> Result<Option<String>> {
    let (Rule::Within(tolerance) | Rule::Rounded(tolerance)) = rule;
    let dtype = found.dtype();
    if found.dims() != expected.dims()
        || matches!(rule, Rule::Within(_)) && dtype != expected.dtype()
    {
        return Ok(Some(format!("found {:?}, expected {:?}", found.meta(), expected.meta())));
    }
    let wide = expected.to_dtype(DType::C128)?.to_vec::<c128>()?;
    let is_comparable = |index: usize| match (expected.dtype().family(), dtype.family()) {
        (Family::Float, Family::Bool | Family::Integer) => {
            wide[index].re.fract() == 0.0 && wide[index].re.abs() < 1e15
        }
        (Family::Float, Family::Complex) => wide[index].is_finite(),
        _ => true,
    };

    let mismatch = if dtype.family() < Family::Float {
        // By way of int64, so that a whole number wraps as the integer arithmetic did.
        let integers = |tensor: &Tensor| {
            tensor.to_dtype(DType::I64)?.to_dtype(dtype)?.to_dtype(DType::I64)?.to_vec::<i64>()
        };
        let pairs = zip(integers(found)?, integers(expected)?).enumerate();
        let mut differing =
            pairs.filter(|&(index, (found, expected))| found != expected && is_comparable(index));
        differing
            .next()
            .map(|(index, (found, expected))| (index, found.to_string(), expected.to_string()))
    } else {
        let numbers =
            |tensor: &Tensor| tensor.to_dtype(dtype)?.to_dtype(DType::C128)?.to_vec::<c128>();
        let (found, expected) = (numbers(found)?, numbers(expected)?);
        let scale = root_mean_square(&expected).max(1.0);
        let show = |value: c128| {
            if dtype.family() == Family::Complex {
                value.to_string()
            } else {
                format!("{:?}", value.re)
            }
        };
        (0..found.len())
            .find(|&index| {
                !is_close(found[index], expected[index], tolerance, scale) && is_comparable(index)
            })
            .map(|index| (index, show(found[index]), show(expected[index])))
    };
    Ok(mismatch.map(|(index, found_value, expected)| {
        format!(
            "at {:?}, found {found_value}, expected {expected}",
            coordinates(index, found.dims())
        )
    }))
}

/// Whether the two have the same meta and elements, with NaN equal to NaN.
pub(super) fn are_identical(a: &Tensor, b: &Tensor) -> Result<bool> {
    Ok(difference(a, b, Rule::Within(0.0))?.is_none())
}

fn is_close(found: c128, expected: c128, tolerance: f64, scale: f64) -> bool {
    found == expected
        || found.is_nan() && expected.is_nan()
        || expected.is_finite()
            && (found - expected).norm() <= tolerance * expected.norm().max(scale)
}

fn root_mean_square(values: &[c128]) -> f64 {
    let norm = values
        .iter()
        .filter(|value| value.is_finite())
        .fold(0.0, |norm: f64, value| norm.hypot(value.norm()));
    norm / (values.len().max(1) as f64).sqrt()
}

fn coordinates(index: usize, dims: &[usize]) -> Vec<usize> {
    zip(Layout::RowMajor.strides(dims), dims)
        .map(|(stride, dim)| index / stride as usize % dim)
        .collect()
}
