//! Checks opwright op specs and generates their Rust code.
//!
//! A `build.rs` calls [`build`], or uses a [`Builder`].
//!
//! A spec passes through four forms: a YAML tree that knows its places in the file, the syntax of
//! each entry, the checked [`model`], and Rust.

mod builder;
mod check;
mod constant;
mod diagnostics;
mod emit;
mod limits;
pub mod model;
mod near;
mod report;
mod source;
mod syntax;
mod yaml;

pub use builder::{Builder, Generated, build};
pub use check::check;
pub use emit::explain;
pub use model::{Mode, Spec};
pub use report::{Diagnostic, Report, Severity};
pub use source::Source;

/// A JSON Schema of a spec, with which editors complete and check its keys.
pub const SCHEMA: &str = include_str!("ops.schema.json");
