//! Calls the ops of the crate `custom_ops`, adds kernels to them as a back end would, and plants faults for the
//! generated tests to catch.

mod choice;
mod default_policy;
mod faults;
mod forms;
mod interceptors;
mod preparation;
mod resolution;

opwright::include_ops!("faults");
opwright::__private::ops_under_test!("faults");
