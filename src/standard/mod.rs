//! The kernels and shape rules of the standard ops. They use only what any other crate can.

mod activation;
mod arithmetic;
mod conv;
mod create;
mod gemm;
mod index;
mod lanes;
mod matmul;
mod norm;
mod order;
mod pool;
mod rearrange;
mod reduce;
mod softmax;
mod window;
