//! Calls on devices, through the public API.

mod choice;
mod conformance;
mod failures;
mod fallback;
mod injected;
mod kernels;
mod memory;
mod odd;
mod profile;
mod sim;
mod streams;
mod stress;
mod support;
mod table;
mod transfers;

opwright::include_ops!("devices");
opwright::test_ops!("devices");
