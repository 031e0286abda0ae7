//! The kernels and shape rules of the standard ops. They use only what any other crate can.
//!
//! A family of ops with general kernels has a folder. Its `mod.rs` holds the shape rules and CPU kernels, `cuda.rs` and a
//! `.cu` file the CUDA kernels, and `grad.rs` the backward ops. One with row kernels needs only a file.

mod attention;
mod batch_norm;
mod cache;
mod conv;
mod create;
mod elementwise;
mod fused;
mod index;
mod loss;
mod matmul;
mod norm;
mod optimizer;
mod packed;
mod pool;
pub(crate) mod quantized;
mod random;
mod rearrange;
mod reduce;
mod rotary;
mod sampling;
mod sequence;
pub(crate) mod sharding;
pub(crate) mod shared;
mod softmax;
mod sparse;
