//! A back end from outside opwright. After `use plugin_device as _`, tensors can go to `npu:0`.
//!
//! Threads and heap memory stand in for the hardware, in `hardware`. `device` is the part that a
//! vendor writes over their own driver, and `kernels` has `conv2d`, `add` and `relu` for float32.
//! Every other op falls back to the CPU.

mod device;
mod hardware;
mod kernels;

pub use device::Npu;
