//! The generator on specs that it was not written for: Paddle's, and damaged ones.

mod external;
mod fuzz;
mod mutate;
#[cfg(paddle_specs)]
mod paddle_calls;
mod paddle_files;
#[cfg(paddle_specs)]
mod paddle_kernels;

#[cfg(not(paddle_specs))]
#[test]
#[ignore = "needs Paddle's specs: set OPWRIGHT_PADDLE_SPECS for the build"]
fn paddles_ops_run() {
    panic!("OPWRIGHT_PADDLE_SPECS was not set for the build");
}
