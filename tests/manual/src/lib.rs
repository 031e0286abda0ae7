//! The examples of the README and the docs. `build.rs` extracts them, and `tests/` runs them.
