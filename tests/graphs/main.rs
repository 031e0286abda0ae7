//! Graphs, on the CPU and on `sim`. The tests in `anywhere` also run on a GPU.

mod anywhere;
mod cache;
mod capture;
mod epilogues;
mod growth;
mod kernels;
mod packed;
mod passes;
mod sim;

opwright::include_ops!("graphs");
opwright::test_ops!("graphs");
