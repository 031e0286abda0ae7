//! Freed blocks of host memory, kept for the next request of their size class. On a large tensor fresh pages cost more than
//! filling them.

use std::collections::VecDeque;

use super::block::Block;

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

impl Statistics {
    /// Counts a block that was newly allocated from the system or the device.
    pub(super) fn count_fresh(&mut self, size: usize) {
        self.system_allocations += 1;
        self.count_live(size);
    }

    pub(super) fn count_live(&mut self, size: usize) {
        self.live_bytes += size;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
    }
}

/// The block size for a request of `bytes`: a multiple of `unit`, and one of eight sizes per doubling, so that freed
/// blocks often fit later requests and little is wasted.
pub(super) fn size_class(bytes: usize, unit: usize) -> Option<usize> {
    let step = (bytes.checked_next_power_of_two()? / 16).max(unit);
    Some(bytes.max(1).next_multiple_of(step))
}

pub(super) struct Cache {
    /// The cached blocks, grouped by rising size, and oldest first within a size. Each has the value of `releases` when
    /// it was freed, so that the oldest of all sizes can be evicted first. [`size_class`] allows a few hundred sizes.
    free: Vec<(usize, VecDeque<(u64, Block)>)>,
    releases: u64,
    limit: usize,
    pub(super) statistics: Statistics,
}

impl Cache {
    pub(super) fn new(limit: usize) -> Self {
        Self { free: Vec::new(), releases: 0, limit, statistics: Statistics::default() }
    }

    /// Takes the newest cached block of `size`, which is likeliest to be in the CPU's cache.
    pub(super) fn take(&mut self, size: usize) -> Option<Block> {
        let class = self.class_of(size).ok()?;
        let (_, block) = self.free[class].1.pop_back()?;
        self.statistics.cache_hits += 1;
        self.statistics.cached_bytes -= size;
        self.statistics.count_live(size);
        Some(block)
    }

    /// Puts a freed `block` in the cache, and frees others to keep within the limit.
    pub(super) fn release(&mut self, block: Block) {
        let size = block.bytes().len();
        self.statistics.live_bytes -= size;
        let Some(room) = self.limit.checked_sub(size) else { return };
        self.shrink_to(room);
        self.releases += 1;
        self.statistics.cached_bytes += size;
        let class = self.class_of(size).unwrap_or_else(|class| {
            self.free.insert(class, (size, VecDeque::new()));
            class
        });
        self.free[class].1.push_back((self.releases, block));
    }

    pub(super) fn set_limit(&mut self, bytes: usize) {
        self.limit = bytes;
        self.shrink_to(bytes);
    }

    /// Frees cached blocks, the oldest first, until at most `bytes` are cached.
    fn shrink_to(&mut self, bytes: usize) {
        while self.statistics.cached_bytes > bytes {
            let classes = self.free.iter_mut().filter(|(_, blocks)| !blocks.is_empty());
            let Some((size, blocks)) = classes.min_by_key(|(_, blocks)| blocks[0].0) else {
                return;
            };
            blocks.pop_front();
            self.statistics.cached_bytes -= *size;
        }
    }

    pub(super) fn drain(&mut self) -> Vec<Block> {
        self.statistics.cached_bytes = 0;
        self.free.drain(..).flat_map(|(_, blocks)| blocks).map(|(_, block)| block).collect()
    }

    /// The index of `size` in `free`, or as the error, the index at which it belongs.
    fn class_of(&self, size: usize) -> Result<usize, usize> {
        self.free.binary_search_by_key(&size, |&(size, _)| size)
    }
}
