//! The runtime and the standard ops, through the public API.

mod accumulation;
mod bad_indices;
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
mod random;
mod ranking;
mod refusals;
mod sharing;
mod sparse;
mod strategies;
mod strided_copy;

use opwright::ops;

opwright::test_ops!("standard");
