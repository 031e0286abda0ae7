//! Calls on devices, through the public API.

mod choice;
mod conformance;
mod failures;
mod fallback;
mod memory;
mod odd;
mod profile;
mod sim;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod transfers;

use odd::ops;

opwright::__private::op_subjects!("odd");
