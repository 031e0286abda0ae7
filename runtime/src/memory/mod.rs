//! Tensor memory: blocks from the system or a device, the caches that recycle them, and the holders
//! that share them.
//!
//! Tensor memory is always initialised. A fresh block is zeroed, and a recycled one keeps its old bytes, which are
//! valid elements of every dtype.

mod allocator;
mod block;
mod cache;
mod disjoint;
mod external;
mod foreign;
mod free_blocks;
mod heap;
mod holder;
mod host_pool;
mod locks;
mod mapped;
mod reclaim;
mod results;
mod scratch;
mod sequencer;
mod thread_cache;
mod tracked;
mod tracked_pool;
mod work;

pub use allocator::Allocator;
pub(crate) use block::CacheLine;
pub use cache::Statistics;
pub(crate) use disjoint::DisjointBorrows;
pub(crate) use external::external_allocator;
pub use external::{ExternalAllocator, allocating_from};
pub use foreign::Owner;
pub use holder::Holder;
pub(crate) use holder::UniqueHolder;
pub(crate) use locks::{Access, Loan, Loans, Locks, ReadLock, Update, WriteLock};
pub use mapped::MappedFile;
pub(crate) use reclaim::{Reclaimable, make_reclaimable};
pub(crate) use results::computing_results;
pub use scratch::{Scratch, try_collect, try_extend, try_resize};
pub(crate) use sequencer::{Sequencer, spoil_recording, with_sequencer};
pub(crate) use thread_cache::Staging;
pub(crate) use tracked::{PinnedBytes, Tracked, Use};
pub use tracked_pool::make_room;
pub(crate) use work::{Usage, Work, block_of};
