//! Supplies kernels to some of Paddle's own entries, from this crate, and calls them.

#[cfg(paddle_specs)]
mod kernels;
#[cfg(paddle_specs)]
mod ops;
#[path = "../../../support/tensors.rs"]
mod support;

#[cfg(not(paddle_specs))]
#[test]
#[ignore = "needs Paddle's specs: set OPWRIGHT_PADDLE_SPECS for the build"]
fn paddles_ops_run() {
    panic!("OPWRIGHT_PADDLE_SPECS was not set for the build");
}
