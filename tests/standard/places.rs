//! Holding an op to a plain reference wherever it has kernels of its own.

use std::fmt::Debug;

use opwright::cpu::parallel::with_tiny_tasks;
use opwright::prelude::*;
use opwright::{Policy, device};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use support::*;

pub const FLOATS: [DType; 4] = [DType::F32, DType::BF16, DType::F64, DType::F16];

/// `len` whole numbers below `bound`, which depend only on those two.
pub fn below(bound: usize, len: usize) -> Vec<i64> {
    let seed = [bound, len, 0, 0].map(|word| (word as u64).to_le_bytes());
    let mut source = TestRng::from_seed(RngAlgorithm::ChaCha, seed.as_flattened());
    (0..len).map(|_| (source.next_u64() % bound as u64) as i64).collect()
}

/// Whole numbers from `-reach` to `reach`. Their sums are exact, in whatever order they are added.
pub fn small(reach: usize, dims: &[usize]) -> Vec<f64> {
    below(2 * reach + 1, dims.iter().product()).iter().map(|&it| it as f64 - reach as f64).collect()
}

pub fn cast(values: &[f64], dims: &[usize], dtype: DType) -> Tensor {
    tensor(values, dims).to_dtype(dtype).unwrap()
}

/// Asserts that `op` gives `expected`, rounded to the dtype of each result: on the CPU, there again in the smallest tasks, and
/// on the first GPU if there is one.
#[track_caller]
pub fn assert_everywhere<const N: usize, const M: usize>(
    case: impl Debug,
    inputs: [&Tensor; N],
    op: impl Fn([&Tensor; N]) -> Result<[Tensor; M]>,
    expected: [&[f64]; M],
) {
    let mut runs = vec![("cpu", op(inputs)), ("tiny tasks", with_tiny_tasks(|| op(inputs)))];
    if let Some(gpu) = device::present().into_iter().find(|place| place.kind() == "cuda") {
        let moved = inputs.map(|input| input.to(gpu).unwrap());
        runs.push(("cuda", Policy::PERMISSIVE.fall_back(false).scope(|| op(moved.each_ref()))));
    }
    for (run, results) in runs {
        let results = results.unwrap_or_else(|error| panic!("{case:?}, {run}: {error}"));
        for (number, (found, expected)) in results.iter().zip(expected).enumerate() {
            let what = format!("{case:?}, {run}, result {number}");
            assert_eq!(found.numel(), expected.len(), "{what}");
            assert_identical(found, &cast(expected, found.dims(), found.dtype()), &what);
        }
    }
}

/// The indices of element number `at` of a row-major tensor.
pub fn indices_of(mut at: usize, dims: &[usize]) -> Vec<usize> {
    let mut indices = dims.to_vec();
    for index in indices.iter_mut().rev() {
        (*index, at) = (at % *index, at / *index);
    }
    indices
}

pub fn number_of(indices: &[usize], dims: &[usize]) -> usize {
    indices.iter().zip(dims).fold(0, |number, (index, dim)| number * dim + index)
}
