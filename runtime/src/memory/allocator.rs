//! The caching allocator. On a large tensor, fresh pages cost more than filling them, so freed
//! blocks are kept for the next request of their size class.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::block::{Block, CacheLine};
use crate::error::{Cause, Result};
use crate::place::Place;

/// A source of tensor memory that recycles freed blocks. Clones share one cache.
#[derive(Clone)]
pub struct Allocator(Arc<Mutex<Cache>>);

/// What an [`Allocator`] holds and has done. Tensors of up to 64 bytes are stored inside their
/// holder, and are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Bytes in use, after rounding each block up to its size class.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been.
    pub peak_bytes: usize,
    /// Bytes in freed blocks that wait to be reused.
    pub cached_bytes: usize,
    /// Requests that the cache served.
    pub cache_hits: u64,
    /// Requests that went to the system.
    pub system_allocations: u64,
}

#[derive(Default)]
struct Cache {
    /// For each size class, its free blocks with the time of their release, oldest first.
    free: HashMap<usize, VecDeque<(u64, Block)>>,
    releases: u64,
    limit: usize,
    statistics: Statistics,
}

impl Allocator {
    /// The cache limit of [`Allocator::host`] until it is changed: 1 GiB.
    pub const DEFAULT_CACHE_LIMIT: usize = 1 << 30;

    /// The allocator of every CPU tensor that is not given another.
    pub fn host() -> &'static Self {
        static HOST: LazyLock<Allocator> =
            LazyLock::new(|| Allocator::new(Allocator::DEFAULT_CACHE_LIMIT));
        &HOST
    }

    /// A separate allocator of CPU memory, which caches at most `cache_limit` bytes.
    pub fn new(cache_limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Cache { limit: cache_limit, ..Cache::default() })))
    }

    /// Bounds the bytes kept in freed blocks. Those unused for longest go back to the system.
    pub fn set_cache_limit(&self, bytes: usize) {
        let mut cache = self.0.lock();
        cache.limit = bytes;
        cache.shrink_to(bytes);
    }

    /// Returns every freed block to the system.
    pub fn empty_cache(&self) {
        self.0.lock().shrink_to(0);
    }

    /// The counts as of now.
    pub fn statistics(&self) -> Statistics {
        self.0.lock().statistics
    }

    /// A block of at least `bytes`.
    pub(super) fn lease(&self, bytes: usize) -> Result<Lease> {
        let block = size_class(bytes).and_then(|size| self.0.lock().take(size));
        let block = block.ok_or(Cause::OutOfMemory { place: Place::Cpu, bytes })?;
        Ok(Lease { block, allocator: self.clone() })
    }
}

impl fmt::Debug for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Allocator").field(&self.statistics()).finish()
    }
}

/// Rounds up to one of eight sizes per doubling, so that at most an eighth is wasted.
fn size_class(bytes: usize) -> Option<usize> {
    let step = (bytes.checked_next_power_of_two()? / 16).max(size_of::<CacheLine>());
    Some(bytes.next_multiple_of(step))
}

impl Cache {
    fn take(&mut self, size: usize) -> Option<Block> {
        // The newest block is the likeliest to be in the CPU's cache.
        let block = if let Some((_, block)) = self.free.get_mut(&size).and_then(VecDeque::pop_back)
        {
            self.statistics.cache_hits += 1;
            self.statistics.cached_bytes -= size;
            block
        } else {
            self.statistics.system_allocations += 1;
            Block::new(size).or_else(|| {
                self.shrink_to(0);
                Block::new(size)
            })?
        };
        self.statistics.live_bytes += size;
        self.statistics.peak_bytes = self.statistics.peak_bytes.max(self.statistics.live_bytes);
        Some(block)
    }

    fn release(&mut self, block: Block) {
        let size = block.bytes().len();
        self.statistics.live_bytes -= size;
        if let Some(room_for_others) = self.limit.checked_sub(size) {
            self.shrink_to(room_for_others);
            self.releases += 1;
            self.statistics.cached_bytes += size;
            self.free.entry(size).or_default().push_back((self.releases, block));
        }
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.statistics.cached_bytes > bytes {
            let classes = self.free.iter_mut().filter(|(_, blocks)| !blocks.is_empty());
            let (size, blocks) =
                classes.min_by_key(|(_, blocks)| blocks[0].0).expect("cached bytes are in blocks");
            blocks.pop_front();
            self.statistics.cached_bytes -= size;
        }
    }
}

/// A block that goes back to its allocator when dropped.
pub(super) struct Lease {
    pub(super) block: Block,
    allocator: Allocator,
}

impl Lease {
    pub(super) fn allocator(&self) -> &Allocator {
        &self.allocator
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.allocator.0.lock().release(std::mem::take(&mut self.block));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_block_serves_the_next_request_of_its_class() {
        let allocator = Allocator::new(1 << 20);
        let address = allocator.lease(1024).unwrap().block.bytes().as_ptr();
        let again = allocator.lease(1000).unwrap();
        assert_eq!(again.block.bytes().as_ptr(), address);
        let want = Statistics {
            live_bytes: 1024,
            peak_bytes: 1024,
            cached_bytes: 0,
            cache_hits: 1,
            system_allocations: 1,
        };
        assert_eq!(allocator.statistics(), want);
    }

    #[test]
    fn the_limit_evicts_the_block_unused_for_longest() {
        let allocator = Allocator::new(6144);
        for size in [2048, 1024, 4096, 8192] {
            drop(allocator.lease(size).unwrap());
        }
        assert_eq!(
            allocator.statistics().cached_bytes,
            1024 + 4096,
            "2048 is evicted, 8192 never fits"
        );
        allocator.set_cache_limit(4096);
        assert_eq!(allocator.statistics().cached_bytes, 4096);
        allocator.empty_cache();
        assert_eq!(allocator.statistics().cached_bytes, 0);
    }

    #[test]
    fn an_impossible_request_is_an_error() {
        for bytes in [1 << 60, usize::MAX] {
            let error = Allocator::new(0).lease(bytes).err().unwrap();
            assert_eq!(
                error.to_string(),
                format!("out of memory on cpu: cannot allocate {bytes} bytes")
            );
        }
    }
}
