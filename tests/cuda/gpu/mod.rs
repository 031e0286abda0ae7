//! What holds on a GPU and on the stand-ins alike.

mod captures;
mod fallbacks;
mod large;
pub mod libraries;
mod models;
mod own_kernels;
mod pitfalls;
mod training;

use opwright::prelude::*;
use opwright::{Policy, Value};
use support::{gpu, numbers, two_gpus};

pub fn tensor<T: Value>(values: &[T], dims: &[usize]) -> Tensor {
    support::tensor(values, dims).to(gpu()).unwrap()
}

pub fn vector<T: Value>(values: &[T]) -> Tensor {
    tensor(values, &[values.len()])
}

/// Runs `test` so that only the GPU's kernels can pass it.
fn without_fallback<R>(test: impl FnOnce() -> R) -> R {
    Policy::PERMISSIVE.fall_back(false).scope(test)
}

/// `tolerance` is a share of the largest value.
#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!((found.place().unwrap(), found.meta()), (gpu(), expected.meta()));
    let expected = numbers(expected);
    let largest = expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    support::assert_close(found, &expected, tolerance * largest);
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn passes_the_conformance_suite() {
    opwright::conformance(gpu()).unwrap();
}
