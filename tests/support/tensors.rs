//! Short ways to make tensors and to look at them.

use std::fmt::{Debug, Display};

use opwright::prelude::*;
use opwright::{Value, ops, random};

/// A tensor on the CPU.
pub fn tensor<T: Value>(values: &[T], dims: &[usize]) -> Tensor {
    Tensor::from_slice(values, dims).unwrap()
}

/// A tensor of one axis, on the CPU.
pub fn vector<T: Value>(values: &[T]) -> Tensor {
    tensor(values, &[values.len()])
}

/// 0, 1, 2, ... as `f32`.
pub fn counting(dims: &[usize]) -> Tensor {
    tensor(&(0..dims.iter().product()).map(|value: usize| value as f32).collect::<Vec<_>>(), dims)
}

/// Normally distributed `f32` numbers, which are the same in every run.
pub fn noise(dims: &[usize]) -> Tensor {
    let dims: Vec<_> = dims.iter().map(|&dim| dim as i64).collect();
    random::with_seed(dims.iter().sum::<i64>() as u64, || ops::normal(&dims)).unwrap()
}

/// The elements, whatever their dtype.
pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().to_vec().unwrap()
}

/// Asserts that each element is within `tolerance` of the expected one. NaN equals NaN.
#[track_caller]
pub fn assert_close(found: &Tensor, expected: &[f64], tolerance: f64) {
    let found = numbers(found);
    assert_eq!(found.len(), expected.len(), "the number of elements");
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let is_close = found == expected
            || (found - expected).abs() <= tolerance
            || found.is_nan() && expected.is_nan();
        assert!(is_close, "element {index} is {found}, not {expected}");
    }
}

/// Asserts that the elements are exactly the expected ones.
#[track_caller]
pub fn assert_holds(found: &Tensor, expected: &[f64]) {
    assert_close(found, expected, 0.0);
}

/// Asserts that the result is an error whose message has each of `parts`.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, parts: &[&str]) {
    assert_mentions(result.expect_err("the call should be refused"), parts);
}

/// Asserts that `text` has each of `parts`.
#[track_caller]
pub fn assert_mentions(text: impl Display, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "this lacks one of {parts:?}:\n{text}");
}

/// Asserts that two tensors have the same numbers, down to the sign of a zero. Any NaN matches any other.
#[track_caller]
pub fn assert_identical(found: &Tensor, expected: &Tensor, what: &str) {
    for (index, (found, expected)) in std::iter::zip(numbers(found), numbers(expected)).enumerate()
    {
        let is_same = found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan();
        assert!(is_same, "{what}: element {index} is {found:e}, not {expected:e}");
    }
}
