//! What holds on a GPU and on the stand-ins alike.

/// Defines tests of graphs, each of which gets two devices. With one GPU, both are that.
macro_rules! on_devices {
    ($(fn $name:ident($places:pat) $body:block)*) => {$(
        #[test]
        #[ignore = "needs OPWRIGHT_GPU"]
        fn $name() -> Result<()> {
            let $places = crate::gpu::two_gpus();
            $body
            Ok(())
        }
    )*};
}

mod captures;
#[path = "../../../graphs/anywhere/mod.rs"]
mod graphs;
mod large;
mod models;
mod own_kernels;
mod pitfalls;
mod training;

use opwright::prelude::*;
use opwright::{Policy, Value};

use crate::support::{self, numbers};

/// A device that is [present](opwright::device::present), so that the generated tests run on it too.
pub fn gpu() -> Place {
    let place = crate::variable("OPWRIGHT_GPU").parse().unwrap();
    Tensor::scalar(0).unwrap().to(place).unwrap();
    assert!(opwright::device::present().contains(&place), "cuBLAS or cuDNN is missing");
    place
}

fn two_gpus() -> [Place; 2] {
    let others = opwright::device::present()
        .into_iter()
        .filter(|&place| place.kind() == "cuda" && place != gpu());
    [gpu(), others.chain([gpu()]).next().unwrap()]
}

/// Each compiles kernels of its own, which takes a while.
const RANDOM_GRAPHS: u64 = 40;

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
