//! Tensor memory: blocks from the system, the cache that recycles them, and the holders that
//! share them.
//!
//! All of it is always initialised. The system zeroes a fresh block, and a recycled one keeps its
//! old bytes, which are valid elements of every dtype.

mod allocator;
mod block;
mod holder;
mod locks;
mod scratch;

pub use allocator::{Allocator, Statistics};
pub(crate) use block::CacheLine;
pub use holder::Holder;
pub(crate) use holder::UniqueHolder;
pub(crate) use locks::{Access, Loans, Locks, Region, read_few};
pub use scratch::{Scratch, try_resize};
