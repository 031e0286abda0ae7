//! What the test programs share.

pub mod gguf;
pub mod llama;
pub mod models;
pub mod process;
pub mod scenarios;
mod tensors;

use opwright::{Place, Tensor, device};
use proptest::test_runner::{Config, RngSeed};
pub use tensors::*;

/// The value of an environment variable that an ignored test needs.
#[track_caller]
pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: see docs/testing.md"))
}

/// The GPU that `OPWRIGHT_GPU` names. It is [present](opwright::device::present), so the generated tests run on it too.
pub fn gpu() -> Place {
    let place = variable("OPWRIGHT_GPU").parse().unwrap();
    Tensor::scalar(0).unwrap().to(place).unwrap();
    assert!(device::present().contains(&place), "cuBLAS or cuDNN is missing");
    place
}

/// The result of [`gpu`] and another GPU, or the first twice if it is the only one.
pub fn two_gpus() -> [Place; 2] {
    let other = device::present().into_iter().find(|&it| it.kind() == "cuda" && it != gpu());
    [gpu(), other.unwrap_or_else(gpu)]
}

/// The settings of a property test that tries the same `cases` in every run.
pub fn seeded(cases: u32, seed: u64) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

/// Runs `body` on another thread, and waits for its result.
pub fn elsewhere<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| scope.spawn(body).join().unwrap())
}
