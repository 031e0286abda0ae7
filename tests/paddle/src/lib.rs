//! Paddle's own specs, unchanged. It is empty unless `OPWRIGHT_PADDLE_SPECS` is set for the build.
#![cfg_attr(paddle_specs, deny(warnings))]

#[cfg(paddle_specs)]
opwright::include_ops!();

/// The set of August 2023.
#[cfg(paddle_specs)]
pub mod older {
    opwright::include_ops!("older");
}
