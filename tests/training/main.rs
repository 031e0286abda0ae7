//! Gradients and ranks.

mod kernels;
mod other_threads;
mod replicas;
mod tape;
mod threads;
mod wiring;

opwright::include_ops!("training");
opwright::__private::ops_under_test!("training");
