//! Checks opwright op specs and generates their Rust code.
//!
//! A spec passes through three forms: a YAML tree that knows its places in the
//! file, the syntax of each entry, and the checked [`model`].

mod check;
mod diagnostics;
mod limits;
pub mod model;
mod near;
mod report;
mod source;
mod syntax;
mod yaml;

pub use check::check;
pub use model::{Mode, Spec};
pub use report::{Diagnostic, Report, Severity};
pub use source::Source;
