//! Crates and Python packages outside the checkout, which get opwright as a user's do.

mod packages;
mod row_kernels;
mod scratch;
mod tutorial;
mod user;
mod weight_format;
