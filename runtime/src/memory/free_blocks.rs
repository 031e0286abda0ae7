//! The freed blocks of a device's memory, or of pinned memory.
//!
//! A *segment* is one allocation from the device. A block is cut from the smallest free one that is large enough, and when it
//! is freed it joins its free neighbours. So memory that served one length serves any other. Only a segment that is free as a
//! whole can go back to the device.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::cache::Statistics;
use super::tracked::{Address, Tracked};

/// A free block's size, and the value of `releases` when it was freed.
type Key = (usize, u64);

pub(super) struct FreeBlocks {
    by_size: BTreeMap<Key, Tracked>,
    by_address: BTreeMap<Address, Key>,
    releases: u64,
    pub(super) limit: usize,
    pub(super) statistics: Statistics,
}

impl FreeBlocks {
    pub(super) fn new(limit: usize) -> Self {
        let (by_size, by_address, releases, statistics) = Default::default();
        Self { by_size, by_address, releases, limit, statistics }
    }

    /// Takes a block of the least of `sizes`, from a segment of one of them. `suits` is shown the free blocks that are
    /// large enough until it accepts one: the smallest first, and of equal ones the oldest, which is likeliest to be idle.
    pub(super) fn take(
        &mut self,
        sizes: RangeInclusive<usize>,
        mut suits: impl FnMut(&Tracked) -> bool,
    ) -> Option<Tracked> {
        let (size, most) = sizes.into_inner();
        let mut candidates = self.by_size.range((size, 0)..=(most, u64::MAX));
        let (&key, _) = candidates.find(|(_, it)| it.segment_size() <= most && suits(it))?;
        let mut block = self.remove(key);
        if block.size() > size {
            self.insert(block.split_off(size));
        }
        self.statistics.cache_hits += 1;
        self.statistics.count_live(size);
        Some(block)
    }

    /// Takes a freed `block` back, and keeps within the limit as far as no stream is in the way.
    pub(super) fn release(&mut self, mut block: Tracked) {
        self.statistics.live_bytes -= block.size();
        if !block.is_whole() {
            let before = self.by_address.range(..block.start()).next_back();
            if let Some((_, &key)) =
                before.filter(|(_, key)| self.by_size[*key].end() == block.start())
            {
                block = self.remove(key).joined(block);
            }
            if let Some(&key) = self.by_address.get(&block.end()) {
                block = block.joined(self.remove(key));
            }
        }
        self.insert(block);
        self.shrink_to(self.limit);
    }

    /// Frees segments that no stream uses, the oldest first, until at most `bytes` are cached.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        if self.statistics.cached_bytes > bytes {
            let mut segments = self.segments_below(usize::MAX);
            segments.sort_unstable_by_key(|&(_, release)| release);
            drop(self.remove_until(bytes, segments, Tracked::is_idle));
        }
    }

    /// Removes free segments that are too small for a block of `size`, and that `may_go` accepts, until a new one of that size
    /// would leave at most `percent` of the peak held. A segment only ever gives way to a larger one, so a program that repeats
    /// itself soon allocates no more.
    pub(super) fn remove_outgrown(
        &mut self,
        size: usize,
        percent: usize,
        may_go: impl Fn(&Tracked) -> bool,
    ) -> Vec<Tracked> {
        let live = self.statistics.live_bytes.saturating_add(size);
        let most_held = self.statistics.peak_bytes.max(live).saturating_mul(percent) / 100;
        self.remove_until(most_held.saturating_sub(live), self.segments_below(size), may_go)
    }

    /// Removes every segment that is free as a whole. Streams may still use them.
    pub(super) fn remove_segments(&mut self) -> Vec<Tracked> {
        self.remove_until(0, self.segments_below(usize::MAX), |_| true)
    }

    /// The segments that are free as a whole and smaller than `size`, the smallest first.
    fn segments_below(&self, size: usize) -> Vec<Key> {
        let whole = self.by_size.range(..(size, 0)).filter(|(_, block)| block.is_whole());
        whole.map(|(&key, _)| key).collect()
    }

    fn remove_until(
        &mut self,
        cached_bytes: usize,
        keys: Vec<Key>,
        may_go: impl Fn(&Tracked) -> bool,
    ) -> Vec<Tracked> {
        let mut removed = Vec::new();
        for key in keys {
            if self.statistics.cached_bytes > cached_bytes && may_go(&self.by_size[&key]) {
                removed.push(self.remove(key));
            }
        }
        removed
    }

    fn insert(&mut self, block: Tracked) {
        self.releases += 1;
        self.statistics.cached_bytes += block.size();
        let key = (block.size(), self.releases);
        // A whole segment has no neighbour that could look for it.
        if !block.is_whole() {
            self.by_address.insert(block.start(), key);
        }
        self.by_size.insert(key, block);
    }

    fn remove(&mut self, key: Key) -> Tracked {
        let block = self.by_size.remove(&key).expect("the key is that of a free block");
        self.statistics.cached_bytes -= block.size();
        if !block.is_whole() {
            self.by_address.remove(&block.start());
        }
        block
    }
}
