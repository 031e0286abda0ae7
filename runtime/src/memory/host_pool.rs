//! The cache of ordinary host memory.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::block::{Block, CacheLine};
use super::cache::{Cache, size_class};
use super::reclaim::reclaim;
use crate::error::{Cause, Result};
use crate::place::Place;

#[derive(Clone)]
pub(super) struct HostPool(pub(super) Arc<Mutex<Cache>>);

impl HostPool {
    pub(super) fn new(cache_limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Cache::new(cache_limit))))
    }

    /// Takes a cached or new block of at least `bytes`, which returns to the cache when the lease is dropped.
    pub(super) fn lease(&self, bytes: usize) -> Result<Lease> {
        let block = size_class(bytes, size_of::<CacheLine>()).and_then(|size| self.take(size));
        let block = block.ok_or(Cause::OutOfMemory { place: Place::Cpu, bytes })?;
        Ok(Lease { block, pool: self.clone() })
    }

    fn take(&self, size: usize) -> Option<Block> {
        let mut cache = self.0.lock();
        cache.take(size).or_else(|| {
            let block = Block::new(size).or_else(|| {
                MutexGuard::unlocked(&mut cache, || reclaim(Place::Cpu));
                cache.drain();
                Block::new(size)
            });
            block.inspect(|_| cache.statistics.count_fresh(size))
        })
    }
}

/// A block that goes back to its pool when dropped.
pub(super) struct Lease {
    pub(super) block: Block,
    pub(super) pool: HostPool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let block = std::mem::take(&mut self.block);
        self.pool.0.lock().release(block);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Allocator, Holder, Statistics};

    #[test]
    fn a_freed_block_serves_the_next_request_of_its_class() {
        let pool = HostPool::new(1 << 20);
        let address = pool.lease(1024).unwrap().block.bytes().as_ptr();
        let again = pool.lease(1000).unwrap();
        assert_eq!(again.block.bytes().as_ptr(), address);
        let want = Statistics {
            live_bytes: 1024,
            peak_bytes: 1024,
            cached_bytes: 0,
            cache_hits: 1,
            system_allocations: 1,
        };
        assert_eq!(pool.0.lock().statistics, want);
    }

    #[test]
    fn the_limit_evicts_the_block_unused_for_longest() {
        let allocator = Allocator::new(6144);
        for size in [2048, 1024, 4096, 8192] {
            drop(Holder::new(&allocator, size).unwrap());
        }
        let cached = allocator.statistics().cached_bytes;
        assert_eq!(cached, 1024 + 4096, "2048 is evicted, 8192 never fits");
        allocator.set_cache_limit(4096);
        assert_eq!(allocator.statistics().cached_bytes, 4096);
        allocator.empty_cache();
        assert_eq!(allocator.statistics().cached_bytes, 0);
    }

    #[test]
    fn an_impossible_request_is_an_error() {
        for bytes in [1 << 60, usize::MAX] {
            let error = HostPool::new(0).lease(bytes).err().unwrap();
            let want = format!("out of memory on cpu: cannot allocate {bytes} bytes");
            assert_eq!(error.to_string(), want);
        }
    }
}
