//! The caching allocator of each place.

use std::fmt;
use std::sync::LazyLock;

use super::cache::Statistics;
use super::heap;
use super::host_pool::HostPool;
use super::tracked_pool::TrackedPool;
use crate::error::Result;
use crate::place::{IntoPlace, Place};

/// A source of tensor memory that recycles freed blocks. Clones share one cache.
///
/// On a device, blocks are split and joined to fit. A block is not reused or freed while a stream may still touch it. When there is no room, the
/// allocator waits for such blocks, empties its cache, and takes back the memory of idle plans. Only
/// then does it give an error.
#[derive(Clone)]
pub struct Allocator(pub(super) Pool);

#[derive(Clone)]
pub(super) enum Pool {
    Host(HostPool),
    Tracked(&'static TrackedPool),
}

pub(super) static HOST: LazyLock<HostPool> =
    LazyLock::new(|| HostPool::new(Allocator::DEFAULT_CACHE_LIMIT));

impl Allocator {
    /// How many bytes of freed blocks `cpu` and `pinned` each keep by default: 1 GiB. A device has no limit by default.
    pub const DEFAULT_CACHE_LIMIT: usize = 1 << 30;

    /// The allocator of every CPU tensor that is not given another.
    pub fn host() -> &'static Self {
        static SHARED: LazyLock<Allocator> = LazyLock::new(|| Allocator(Pool::Host(HOST.clone())));
        &SHARED
    }

    /// The allocator of `place`.
    pub fn of(place: impl IntoPlace) -> Result<Self> {
        match place.into_place()? {
            Place::Cpu => Ok(Self::host().clone()),
            place => Ok(Self(Pool::Tracked(TrackedPool::of(place)?))),
        }
    }

    /// A separate allocator of CPU memory, which caches at most `cache_limit` bytes.
    pub fn new(cache_limit: usize) -> Self {
        Self(Pool::Host(HostPool::new(cache_limit)))
    }

    /// The place of the memory that this allocator gives.
    pub fn place(&self) -> Place {
        match self.0 {
            Pool::Host(_) => Place::Cpu,
            Pool::Tracked(pool) => pool.place,
        }
    }

    /// Bounds the bytes kept in freed blocks. The blocks unused for longest go back to the system, once no stream may
    /// touch them.
    pub fn set_cache_limit(&self, bytes: usize) {
        match &self.0 {
            Pool::Host(pool) => pool.0.lock().set_limit(bytes),
            Pool::Tracked(pool) => {
                let mut cache = pool.cache.lock();
                cache.limit = bytes;
                cache.shrink_to(bytes);
            }
        }
    }

    /// Returns every freed block to the system. It waits for streams that still use one. On a device, a block stays if it
    /// was cut from the same allocation as one that is in use.
    pub fn empty_cache(&self) {
        match &self.0 {
            Pool::Host(pool) => {
                drop(pool.0.lock().drain());
                heap::trim();
            }
            Pool::Tracked(pool) => pool.empty_cache(),
        }
    }

    /// Returns how many bytes the allocator has in use and in its cache, and how many requests it has served.
    pub fn statistics(&self) -> Statistics {
        match &self.0 {
            Pool::Host(pool) => pool.0.lock().statistics,
            Pool::Tracked(pool) => pool.cache.lock().statistics,
        }
    }
}

impl fmt::Debug for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Allocator").field(&self.place()).field(&self.statistics()).finish()
    }
}
