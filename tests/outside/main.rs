//! Crates and Python packages outside the checkout, which get opwright as a user's do.

mod packages;
mod scratch;
mod tutorial;
mod user;
