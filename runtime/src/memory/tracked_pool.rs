//! The cache of a device's memory, or of pinned memory.
//!
//! A freed block keeps its access history. So its next user is ordered after the old uses in the usual way, and the
//! cache can tell which blocks would cost no wait.

use std::mem::ManuallyDrop;

use parking_lot::{Mutex, RwLock};

use super::allocator::Allocator;
use super::cache::{Cache, size_class};
use super::reclaim::reclaim;
use super::results::Computation;
use super::tracked::Tracked;
use crate::device::{Context, Native, Point, Queue};
use crate::error::{Cause, Result};
use crate::place::Place;

const DEVICE_UNIT: usize = 256;

/// The size of a pinned block is a multiple of this, since memory is pinned by the page.
const PAGE: usize = 4096;

pub(super) struct TrackedPool {
    pub(super) place: Place,
    /// The device whose memory this is, or `None` for pinned memory.
    device: Option<&'static Context>,
    pub(super) cache: Mutex<Cache<Tracked>>,
    /// Held while the cache is emptied, so that other threads wait for that memory and do not report a full device.
    emptying: Mutex<()>,
}

/// The pool of each place that has been used. There are few, so searching a list is faster than hashing a place.
static POOLS: RwLock<Vec<&TrackedPool>> = RwLock::new(Vec::new());

fn find(pools: &[&'static TrackedPool], place: Place) -> Option<&'static TrackedPool> {
    pools.iter().find(|pool| pool.place == place).copied()
}

/// Frees all memory of the device at `place` that nothing needs, for a driver or a library that has run out of it.
/// It may wait for the device's streams.
pub fn make_room(place: Place) {
    let pool = find(&POOLS.read(), place);
    pool.into_iter().for_each(TrackedPool::make_room);
}

impl TrackedPool {
    pub(super) fn of(place: Place) -> Result<&'static Self> {
        if let Some(pool) = find(&POOLS.read(), place) {
            return Ok(pool);
        }
        let device = (place != Place::Pinned).then(|| Context::of(place)).transpose()?;
        let limit = if device.is_some() { usize::MAX } else { Allocator::DEFAULT_CACHE_LIMIT };
        let cache = Mutex::new(Cache::new(limit));
        let new = || &*Box::leak(Box::new(Self { place, device, cache, emptying: Mutex::new(()) }));
        let mut pools = POOLS.write();
        Ok(find(&pools, place).unwrap_or_else(|| *pools.push_mut(new())))
    }

    /// Takes a cached or new block of at least `bytes`, which returns to the cache when the lease is dropped.
    pub(super) fn lease(&'static self, bytes: usize) -> Result<TrackedLease> {
        let full = || Cause::OutOfMemory { place: self.place, bytes };
        let unit = if self.device.is_some() { DEVICE_UNIT } else { PAGE };
        let size = size_class(bytes, unit).ok_or_else(full)?;
        let (block, size) = match self.recycled(size) {
            Some(block) => (block, size),
            None => self.fresh(size, bytes.max(1).next_multiple_of(unit))?.ok_or_else(full)?,
        };
        let made_in = Computation::current();
        Ok(TrackedLease { block: Some(block), origin: Origin::Cache(size), pool: self, made_in })
    }

    /// Wraps device memory that another library owns, so that a holder can use it. It never enters the cache.
    pub(super) fn borrow(&'static self, memory: Box<Native>) -> TrackedLease {
        let block = Tracked::borrowed(self.device.expect("it is a device's pool"), memory);
        TrackedLease {
            block: Some(block),
            origin: Origin::Borrowed(Mutex::default()),
            pool: self,
            made_in: None,
        }
    }

    /// Frees every cached block, after waiting for the streams that still use it.
    pub(super) fn empty_cache(&self) {
        let _emptying = self.emptying.lock();
        let blocks = self.cache.lock().drain();
        for block in blocks.into_iter().map(ManuallyDrop::new) {
            // If waiting for the block's streams fails, the device may still write the block, so it is leaked.
            if block.block_until_unused().is_ok() {
                drop(ManuallyDrop::into_inner(block));
            }
        }
    }

    /// Takes back the memory of idle plans, and empties the cache. Setting a plan up again costs more than allocating a
    /// block does, so an allocation tries this only after emptying the cache has not been enough.
    fn make_room(&self) {
        let emptying = self.emptying.lock();
        reclaim(self.place);
        drop(emptying);
        self.empty_cache();
    }

    fn recycled(&self, size: usize) -> Option<Tracked> {
        let queue = self.device.map(Context::current_queue);
        let mut cache = self.cache.lock();
        // The cache cannot free blocks that streams still use, so it exceeds its limit when the host queues work far
        // ahead of them. It is then better to reuse such a block, and wait for its stream, than to allocate more.
        let may_wait = cache.statistics.cached_bytes > cache.limit;
        let block = cache.take(size, |block| may_wait || block.is_ready_for(queue))?;
        block.forget_failure();
        Some(block)
    }

    /// Allocates a new block, and returns it with its size, or `None` if there is no room. `size` is the request
    /// rounded up to a size class. If that never fits, the last try is for `least`, the smallest block that serves.
    fn fresh(&self, size: usize, least: usize) -> Result<Option<(Tracked, usize)>> {
        // Each step frees more memory and retries. `make_room` runs twice, as other threads may free blocks meanwhile.
        let steps: [(&dyn Fn(), usize); 5] = [
            (&|| {}, size),
            (&|| self.cache.lock().shrink_to(0, Tracked::is_idle), size),
            (&|| self.empty_cache(), size),
            (&|| self.make_room(), size),
            (&|| self.make_room(), least),
        ];
        for (make_room, size) in steps {
            make_room();
            if let Some(block) = Tracked::new(self.device, size)? {
                self.cache.lock().count_fresh(size);
                return Ok(Some((block, size)));
            }
        }
        Ok(None)
    }
}

/// A block that goes back to its pool when dropped.
pub(super) struct TrackedLease {
    block: Option<Tracked>,
    origin: Origin,
    pub(super) pool: &'static TrackedPool,
    made_in: Option<Computation>,
}

/// Where a leased block goes back to.
enum Origin {
    /// The block returns to the cache, under this size.
    Cache(usize),
    /// The block is another library's, one of whose streams already waits for these uses.
    Borrowed(Mutex<Vec<Point>>),
}

impl TrackedLease {
    /// Whether the block was allocated inside the `computing_results` call that this thread is still in. If so, a
    /// failed in-place write to it is reported to every reader, as for any new result.
    pub(super) fn is_unfinished(&self) -> bool {
        self.made_in.is_some() && self.made_in == Computation::current()
    }

    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self.origin, Origin::Borrowed(_))
    }

    /// Makes `heir` wait for the uses of a borrowed block so far.
    pub(super) fn hand_over(&self, heir: &Queue) -> Result<()> {
        let Origin::Borrowed(awaited) = &self.origin else { return Ok(()) };
        let uses: Vec<_> = self.block().own_uses().collect();
        uses.iter().try_for_each(|&point| heir.follow(point))?;
        *awaited.lock() = uses;
        Ok(())
    }

    pub(super) fn block(&self) -> &Tracked {
        self.block.as_ref().expect("it is taken only when the lease is dropped")
    }
}

impl Drop for TrackedLease {
    fn drop(&mut self) {
        match (self.block.take(), &self.origin) {
            (Some(block), &Origin::Cache(size)) => {
                self.pool.cache.lock().release(size, block, Tracked::is_idle)
            }
            // If the wait fails, the device runs no more work, so giving the memory back is still safe.
            (Some(block), Origin::Borrowed(awaited)) => {
                let awaited = awaited.lock();
                _ = block
                    .own_uses()
                    .filter(|point| !awaited.contains(point))
                    .try_for_each(Point::block);
            }
            (None, _) => {}
        }
    }
}
