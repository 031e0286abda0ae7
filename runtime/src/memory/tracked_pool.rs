//! The cache of a device's memory, or of pinned memory.
//!
//! A freed block keeps its access history. So its next user is ordered after the old uses in the usual way, and the
//! cache can tell which blocks would cost no wait.

use std::mem::ManuallyDrop;

use parking_lot::{Mutex, RwLock};

use super::allocator::Allocator;
use super::cache::size_class;
use super::free_blocks::FreeBlocks;
use super::reclaim::reclaim;
use super::results::Computation;
use super::sequencer::with_sequencer;
use super::tracked::Tracked;
use crate::device::{Context, Native, Point, Queue};
use crate::error::{Cause, Result};
use crate::place::Place;

const DEVICE_UNIT: usize = 256;

/// The size of a pinned block is a multiple of this, since memory is pinned by the page.
const PAGE: usize = 4096;

/// A block is not cut from a segment that is larger by more than this factor, or a scalar could hold on to gigabytes.
const MOST_SPLIT: usize = 1024;

/// To grow past this many percent of the peak of live bytes, a device's pool first frees idle segments that it has outgrown.
const USUAL_PERCENT: usize = 115;

/// To grow past this many, it even waits for the caller's stream to finish with those of at least [`WORTH_A_WAIT`] bytes.
const MOST_PERCENT: usize = 135;
const WORTH_A_WAIT: usize = 64 << 10;

/// A busy stream may still use very many free blocks, so an allocation asks the device about only this many.
const MOST_POLLS: usize = 8;

pub(super) struct TrackedPool {
    pub(super) place: Place,
    /// The device whose memory this is, or `None` for pinned memory.
    device: Option<&'static Context>,
    pub(super) cache: Mutex<FreeBlocks>,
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
        let cache = Mutex::new(FreeBlocks::new(limit));
        let new = || &*Box::leak(Box::new(Self { place, device, cache, emptying: Mutex::new(()) }));
        let mut pools = POOLS.write();
        Ok(find(&pools, place).unwrap_or_else(|| *pools.push_mut(new())))
    }

    /// Takes a cached or new block of at least `bytes`, which returns to the cache when the lease is dropped.
    pub(super) fn lease(&'static self, bytes: usize) -> Result<TrackedLease> {
        let full = || Cause::OutOfMemory { place: self.place, bytes };
        let unit = if self.device.is_some() { DEVICE_UNIT } else { PAGE };
        let size = size_class(bytes, unit).ok_or_else(full)?;
        let block = match self.recycled(size) {
            Some(block) => block,
            None => self.fresh(size, bytes.max(1).next_multiple_of(unit))?.ok_or_else(full)?,
        };
        let made_in = Computation::current();
        Ok(TrackedLease { block: Some(block), origin: Origin::Cache, pool: self, made_in })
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

    /// Frees every segment that has no live block, after waiting for the streams that still use it.
    pub(super) fn empty_cache(&self) {
        let _emptying = self.emptying.lock();
        let segments = self.cache.lock().remove_segments();
        free(segments);
    }

    /// Frees what a device's pool has outgrown, before it gets a segment of `size`. Otherwise it would hold one for every
    /// length that was ever the longest so far.
    fn make_way_for(&self, size: usize) {
        let Some(queue) = self.device.map(Context::current_queue) else { return };
        // Freeing may wait for the whole device, which it cannot do while this thread records work on it.
        if with_sequencer(|it| it.queue().is_none()) == Some(true) {
            return;
        }
        let is_worth_a_wait =
            |it: &Tracked| it.size() >= WORTH_A_WAIT && it.is_known_ready_for(queue);
        // Another thread that is freeing segments may be waiting for its stream, which must not hold this one up.
        let Some(_emptying) = self.emptying.try_lock() else { return };
        let mut cache = self.cache.lock();
        let mut segments = cache.remove_outgrown(size, USUAL_PERCENT, Tracked::is_idle);
        segments.extend(cache.remove_outgrown(size, MOST_PERCENT, is_worth_a_wait));
        drop(cache);
        free(segments);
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
        let mut polls = 0..MOST_POLLS;
        let is_ready = |block: &Tracked| match polls.next() {
            Some(_) => may_wait || block.is_ready_for(queue),
            None => queue.is_some_and(|queue| block.is_known_ready_for(queue)),
        };
        // The host locks the bytes of a pinned segment as a whole, so those are not split.
        let most = if self.device.is_some() { size.saturating_mul(MOST_SPLIT) } else { size };
        let block = cache.take(size..=most, is_ready)?;
        block.forget_failure();
        Some(block)
    }

    /// Allocates a new segment, or returns `None` if there is no room. `size` is the request
    /// rounded up to a size class. If that never fits, the last try is for `least`, the smallest block that serves.
    fn fresh(&self, size: usize, least: usize) -> Result<Option<Tracked>> {
        // Each step frees more memory and retries. `make_room` runs twice, as other threads may free blocks meanwhile.
        let steps: [(&dyn Fn(), usize); 5] = [
            (&|| self.make_way_for(size), size),
            (&|| self.cache.lock().shrink_to(0), size),
            (&|| self.empty_cache(), size),
            (&|| self.make_room(), size),
            (&|| self.make_room(), least),
        ];
        for (make_room, size) in steps {
            make_room();
            if let Some(block) = Tracked::new(self.device, size)? {
                self.cache.lock().statistics.count_fresh(size);
                return Ok(Some(block));
            }
        }
        Ok(None)
    }
}

/// Gives whole segments back, once no stream uses them.
fn free(segments: Vec<Tracked>) {
    for segment in segments.into_iter().map(ManuallyDrop::new) {
        // If waiting for the streams fails, the device may still write the segment, so it is leaked.
        if segment.block_until_unused().is_ok() {
            drop(ManuallyDrop::into_inner(segment));
        }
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
    /// The block returns to the cache.
    Cache,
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
            (Some(block), Origin::Cache) => self.pool.cache.lock().release(block),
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
