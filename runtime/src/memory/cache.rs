//! Freed blocks, kept for the next request of their size class. On a large tensor fresh pages cost
//! more than filling them, and a device's allocation costs more than most kernels.

use std::collections::VecDeque;

/// What an [`Allocator`](super::Allocator) holds and has done. CPU tensors of up to 64 bytes are
/// stored inside their holder, and are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Bytes in use, counting each block at the size that the allocator rounded it up to.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been.
    pub peak_bytes: usize,
    /// Bytes in freed blocks that wait to be reused.
    pub cached_bytes: usize,
    /// How many allocations reused a freed block from the cache.
    pub cache_hits: u64,
    /// How many allocations took new memory from the system or the device.
    pub system_allocations: u64,
}

/// The block size for a request of `bytes`: a multiple of `unit`, and one of eight sizes per doubling, so that freed
/// blocks often fit later requests and little is wasted.
pub(super) fn size_class(bytes: usize, unit: usize) -> Option<usize> {
    let step = (bytes.checked_next_power_of_two()? / 16).max(unit);
    Some(bytes.max(1).next_multiple_of(step))
}

pub(super) struct Cache<B> {
    /// The cached blocks, grouped by rising size, and oldest first within a size. Each has the value of `releases` when
    /// it was freed, so that the oldest of all sizes can be evicted first. [`size_class`] allows a few hundred sizes.
    free: Vec<(usize, VecDeque<(u64, B)>)>,
    releases: u64,
    pub(super) limit: usize,
    pub(super) statistics: Statistics,
}

impl<B> Cache<B> {
    pub(super) fn new(limit: usize) -> Self {
        Self { free: Vec::new(), releases: 0, limit, statistics: Statistics::default() }
    }

    /// Takes a cached block of `size` that `suits` accepts. A busy stream may still be using many blocks, so the search
    /// tries only the newest few, likeliest to be in the CPU's cache, and the oldest few, likeliest to be idle.
    pub(super) fn take(&mut self, size: usize, suits: impl Fn(&B) -> bool) -> Option<B> {
        const TRIES: usize = 4;
        let class = self.class_of(size).ok()?;
        let (_, blocks) = &mut self.free[class];
        let newest = blocks.len().saturating_sub(TRIES);
        let mut tried = (newest..blocks.len()).rev().chain(0..newest.min(TRIES));
        let index = tried.find(|&index| suits(&blocks[index].1))?;
        let (_, block) = blocks.remove(index)?;
        self.statistics.cache_hits += 1;
        self.statistics.cached_bytes -= size;
        self.count_live(size);
        Some(block)
    }

    /// Counts a block that was newly allocated from the system or the device.
    pub(super) fn count_fresh(&mut self, size: usize) {
        self.statistics.system_allocations += 1;
        self.count_live(size);
    }

    /// Puts a freed `block` in the cache. To keep within the limit it frees blocks that no stream uses (`idle`).
    pub(super) fn release(&mut self, size: usize, block: B, idle: impl Fn(&B) -> bool) {
        self.statistics.live_bytes -= size;
        if size > self.limit && idle(&block) {
            return;
        }
        self.shrink_to(self.limit.saturating_sub(size), idle);
        self.releases += 1;
        self.statistics.cached_bytes += size;
        let class = self.class_of(size).unwrap_or_else(|class| {
            self.free.insert(class, (size, VecDeque::new()));
            class
        });
        self.free[class].1.push_back((self.releases, block));
    }

    pub(super) fn set_limit(&mut self, bytes: usize, idle: impl Fn(&B) -> bool) {
        self.limit = bytes;
        self.shrink_to(bytes, idle);
    }

    /// Frees cached blocks that no stream uses (`idle`), the oldest first, until at most `bytes` are cached.
    pub(super) fn shrink_to(&mut self, bytes: usize, idle: impl Fn(&B) -> bool) {
        while self.statistics.cached_bytes > bytes {
            let classes = (self.free.iter_mut())
                .filter(|(_, blocks)| blocks.front().is_some_and(|(_, block)| idle(block)));
            let Some((size, blocks)) = classes.min_by_key(|(_, blocks)| blocks[0].0) else {
                return;
            };
            blocks.pop_front();
            self.statistics.cached_bytes -= *size;
        }
    }

    pub(super) fn drain(&mut self) -> Vec<B> {
        self.statistics.cached_bytes = 0;
        self.free.drain(..).flat_map(|(_, blocks)| blocks).map(|(_, block)| block).collect()
    }

    /// The index of `size` in `free`, or as the error, the index at which it belongs.
    fn class_of(&self, size: usize) -> Result<usize, usize> {
        self.free.binary_search_by_key(&size, |&(size, _)| size)
    }

    fn count_live(&mut self, size: usize) {
        self.statistics.live_bytes += size;
        self.statistics.peak_bytes = self.statistics.peak_bytes.max(self.statistics.live_bytes);
    }
}
