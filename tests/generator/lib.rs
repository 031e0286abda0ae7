//! Generated code that must compile with no warning: that of damaged specs that pass the check, and, if
//! `OPWRIGHT_PADDLE_SPECS` is set for the build, that of Paddle's own specs.
#![deny(warnings)]

include!(concat!(env!("OUT_DIR"), "/mutants.rs"));

#[cfg(paddle_specs)]
opwright::include_ops!();

/// Paddle's specs of August 2023.
#[cfg(paddle_specs)]
pub mod older {
    opwright::include_ops!("older");
}
