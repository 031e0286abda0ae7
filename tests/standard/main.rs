//! The runtime and the standard ops, through the public API.

mod accumulation;
mod bad_indices;
mod cache;
mod dense_tensor;
mod failures;
mod files;
mod instruction_sets;
mod large;
mod memory_limit;
mod operators;
mod optimizers;
mod picking;
mod pitfalls_numerics;
mod pitfalls_shapes;
mod pitfalls_views;
mod places;
mod pooling;
mod products;
mod quantized;
mod random;
mod ranking;
mod refusals;
mod sampling;
mod sharing;
mod sparse;
mod strategies;
mod strided_copy;
mod through_views;

use opwright::ops;

opwright::test_ops!("standard");
