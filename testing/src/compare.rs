//! When two results count as the same.

use std::iter::zip;

use opwright_runtime::shape::Layout;
use opwright_runtime::{DType, Family, Result, Tensor, c128};

/// How far an element of `dtype` may be from the expected one in a generated test, as a share of
/// its size or, if that is larger, of the root mean square of the expected tensor.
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
pub(super) struct Rule {
    pub(super) relative: f64,
    /// The difference that is always allowed. It covers the rounding error that remains when terms near 1 cancel.
    pub(super) absolute: f64,
    /// Whether the expected tensor has a wider dtype than the found one. Its elements are then rounded first, and
    /// those that the narrower dtype cannot express are ignored: a fraction as an integer, a real NaN as a complex
    /// number.
    pub(super) is_wider: bool,
}

impl Rule {
    pub(super) const EXACT: Self = Self { relative: 0.0, absolute: 0.0, is_wider: false };

    pub(super) fn within(dtype: DType) -> Self {
        Self { relative: tolerance(dtype), absolute: tolerance(dtype.compute()), is_wider: false }
    }

    /// The rule for an output of `dtype`, computed from inputs of dtype `source`: the looser of the two tolerances.
    pub(super) fn against_wider(dtype: DType, source: DType) -> Self {
        let (own, inherited) = (Self::within(dtype), Self::within(source));
        Self {
            relative: own.relative.max(inherited.relative),
            absolute: own.absolute.max(inherited.absolute),
            is_wider: true,
        }
    }
}

/// Describes the first difference between two tensors that `rule` does not allow, if there is one.
pub(super) fn difference(found: &Tensor, expected: &Tensor, rule: Rule) -> Result<Option<String>> {
    let dtype = found.dtype();
    if found.dims() != expected.dims() || !rule.is_wider && dtype != expected.dtype() {
        return Ok(Some(format!("found {:?}, expected {:?}", found.meta(), expected.meta())));
    }
    let wide = numbers(expected)?;
    let is_comparable = |index: usize| match (expected.dtype().family(), dtype.family()) {
        (Family::Float, Family::Bool | Family::Integer) => {
            wide[index].re.fract() == 0.0 && wide[index].re.abs() < 1e15
        }
        (Family::Float, Family::Complex) => wide[index].is_finite(),
        _ => true,
    };
    let mismatch = if dtype.family() < Family::Float {
        integer_mismatch(found, expected, is_comparable)?
    } else {
        float_mismatch(found, expected, rule, is_comparable)?
    };
    Ok(mismatch.map(|(index, [value, expected])| {
        format!("at {:?}, found {value}, expected {expected}", coordinates(index, found.dims()))
    }))
}

/// The index of the first element that differs, with its found and its expected value.
type Mismatch = Option<(usize, [String; 2])>;

fn integer_mismatch(
    found: &Tensor,
    expected: &Tensor,
    is_comparable: impl Fn(usize) -> bool,
) -> Result<Mismatch> {
    // A cast from a float saturates. Going through int64 makes an expected value wrap, as the kernel's arithmetic
    // did.
    let integers = |tensor: &Tensor| {
        tensor.to_dtype(DType::I64)?.to_dtype(found.dtype())?.to_dtype(DType::I64)?.to_vec::<i64>()
    };
    let (found, expected) = (integers(found)?, integers(expected)?);
    let index =
        (0..found.len()).find(|&index| found[index] != expected[index] && is_comparable(index));
    Ok(index.map(|index| (index, [found[index], expected[index]].map(|value| value.to_string()))))
}

fn float_mismatch(
    found: &Tensor,
    expected: &Tensor,
    rule: Rule,
    is_comparable: impl Fn(usize) -> bool,
) -> Result<Mismatch> {
    let dtype = found.dtype();
    let (found, expected) = (numbers(found)?, numbers(&expected.to_dtype(dtype)?)?);
    let typical = root_mean_square(&expected);
    let is_close = |found: c128, expected: c128| {
        let allowed = (rule.relative * expected.norm().max(typical)).max(rule.absolute);
        found == expected
            || found.is_nan() && expected.is_nan()
            || expected.is_finite() && (found - expected).norm() <= allowed
    };
    let show = |value: c128| {
        if dtype.family() == Family::Complex {
            value.to_string()
        } else {
            format!("{:?}", value.re)
        }
    };
    let index = (0..found.len())
        .find(|&index| !is_close(found[index], expected[index]) && is_comparable(index));
    Ok(index.map(|index| (index, [found[index], expected[index]].map(show))))
}

/// Whether two tensors have the same shape, dtype and elements, with NaN equal to NaN.
pub(super) fn are_identical(a: &Tensor, b: &Tensor) -> Result<bool> {
    Ok(difference(a, b, Rule::EXACT)?.is_none())
}

/// Returns, for each element, whichever of `expected` and `alternative` is nearer to `found`.
pub(super) fn nearer(found: &Tensor, expected: &Tensor, alternative: &Tensor) -> Result<Tensor> {
    if found.dims() != expected.dims() || alternative.dims() != expected.dims() {
        return Ok(expected.clone());
    }
    let candidates = zip(numbers(expected)?, numbers(alternative)?);
    let pick = |(found, (first, second)): (c128, (c128, c128))| {
        if (found - second).norm() < (found - first).norm() { second } else { first }
    };
    Tensor::from_vec(zip(numbers(found)?, candidates).map(pick).collect(), found.dims())?
        .to_dtype(expected.dtype())
}

pub(super) fn numbers(tensor: &Tensor) -> Result<Vec<c128>> {
    tensor.to_dtype(DType::C128)?.to_vec()
}

fn root_mean_square(values: &[c128]) -> f64 {
    let finite = values.iter().filter(|value| value.is_finite());
    finite.fold(0.0, |norm: f64, value| norm.hypot(value.norm()))
        / (values.len().max(1) as f64).sqrt()
}

fn coordinates(index: usize, dims: &[usize]) -> Vec<usize> {
    zip(Layout::RowMajor.strides(dims), dims)
        .map(|(stride, dim)| index / stride as usize % dim)
        .collect()
}
