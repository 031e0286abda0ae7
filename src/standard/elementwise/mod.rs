//! The element-wise ops. Each kernel is one scalar function, which serves the CPU and every device.

pub(super) mod activation;
mod arithmetic;
mod compare;
mod grad;
mod unary;
