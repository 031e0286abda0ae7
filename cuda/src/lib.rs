//! The back end of opwright for NVIDIA GPUs: `cuda:0` and so on. Use it as `opwright::cuda`.
//!
//! The back end loads the driver, NVRTC, cuBLAS, cuDNN and NCCL when it first needs each, so nothing of CUDA is needed
//! to build. Every element-wise kernel runs on a GPU as it is written. Any other kernel takes a `Launch<Cuda>`, and
//! [runs](CudaLaunch::run) a function of a [`Source`] in CUDA C.

mod arguments;
mod backend;
mod borrowed;
mod cache;
mod copy;
mod driver;
mod elementwise;
mod failure;
mod kernel;
mod launch;
mod library;
mod nccl;
mod nvrtc;
mod recording;
mod rows;
mod source;
mod steps;
mod vendor;

pub use arguments::{Argument, Axes, Null, Parameters};
pub use backend::{Cuda, CudaStream};
pub use driver::{CudaEvent, CudaMemory, Gpu, gpus};
pub use failure::Failure;
pub use kernel::CudaLaunch;
pub use launch::Grid;
pub use library::{Library, Version, search_wheels};
pub use nccl::Nccl;
pub use nvrtc::{Listing, compile, listing};
pub use source::Source;
pub use vendor::{Attention, Convolution, Epilogue};
