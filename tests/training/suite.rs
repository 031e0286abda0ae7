//! Gradients and ranks. The tests of MPI and of NCCL run `scenarios` too.

mod kernels;
mod other_threads;
mod replicas;
mod scenarios;
#[path = "../support/tensors.rs"]
mod support;
mod tape;
mod threads;
mod wiring;

opwright::include_ops!();
opwright::__private::op_subjects!();
