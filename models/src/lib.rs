//! The models that the examples, benchmarks and tests run, with what loads their inputs and weights.

pub mod decoder;
pub mod hub;
pub mod minilm;
pub mod photo;
pub mod resnet;
mod runner;
pub mod train;
mod weights;
pub mod workloads;

pub use runner::runner;
pub use weights::Shapes;

opwright::include_ops!();
opwright::test_ops!();
