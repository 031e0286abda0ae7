//! Calls the ops of the library crate, and adds kernels to them as a back end would.

mod choice;
mod forms;
mod preparation;
#[path = "../../../support/tensors.rs"]
mod support;
