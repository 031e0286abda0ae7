//! What makes CPU code fast: threads, instruction sets and the memory system.

mod cache;
mod cores;
mod fold;
pub mod parallel;
mod pool;
pub mod simd;
mod tiles;

pub(crate) use cache::{
    PREFETCH_BYTES, STREAMING_BYTES, StreamingWriter, fence_streamed_stores, stream,
};
pub use cache::{prefetch, prefetch_address, prefetch_in_order};
pub use fold::{fold, sum_of};

/// Reads the environment variable `name` with `parse`. A value that `parse` refuses counts as unset. It is reported on
/// standard error, since settings are read lazily by code that cannot return an error.
fn setting<T>(name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    let parsed = value.to_str().and_then(|text| parse(text.trim()));
    if parsed.is_none() {
        eprintln!("opwright: ignoring {name}={}: expected {expected}", value.display());
    }
    parsed
}
