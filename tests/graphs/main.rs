//! Graphs, on the CPU and on `sim`. The tests in `anywhere` also run on a GPU.

mod anywhere;
mod cache;
mod capture;
mod epilogues;
mod few_rows;
mod growth;
mod kernels;
mod packed;
mod passes;
mod serving;
mod sim;

opwright::include_ops!("graphs");
opwright::test_ops!("graphs");
