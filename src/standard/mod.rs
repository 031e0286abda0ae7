//! The kernels and shape rules of the standard ops. They use only what any other crate can.

mod activation;
mod arithmetic;
mod attention;
mod batch_norm;
mod compare;
mod conv;
mod create;
mod cuda;
mod filter;
mod gemm;
mod index;
mod lanes;
mod matmul;
mod norm;
mod optimizer;
mod order;
mod pad;
mod pool;
mod random;
mod rearrange;
mod reduce;
mod sequence;
mod softmax;
mod sparse;
mod unary;
mod window;
