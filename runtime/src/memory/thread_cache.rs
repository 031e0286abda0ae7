//! The memory that each thread keeps for itself, so that what it needs again and again costs no lock and no
//! allocation.

use std::cell::{Cell, RefCell};

use super::block::CacheLine;
use super::holder::UniqueHolder;
use super::host_pool::Lease;

/// The bounds on the scratch blocks that a thread keeps.
const MOST_BLOCKS: usize = 16;
const MOST_BYTES: usize = 16 << 20;

struct ThreadCache {
    /// The last inline holder that the thread has dropped. A chain of small ops frees one for each that it makes.
    holder: Cell<Option<UniqueHolder>>,
    /// Dropped scratch blocks, from the smallest to the largest.
    scratch: RefCell<Vec<Lease>>,
    tiles: RefCell<Vec<CacheLine>>,
}

// A thread that is ending has no cache, and then takes from the allocator and gives back to it.
thread_local! {
    static CACHE: ThreadCache = const {
        ThreadCache {
            holder: Cell::new(None),
            scratch: RefCell::new(Vec::new()),
            tiles: RefCell::new(Vec::new()),
        }
    };
}

#[inline(always)]
pub(super) fn take_holder() -> Option<UniqueHolder> {
    CACHE.try_with(|cache| cache.holder.take()).ok().flatten()
}

#[inline(always)]
pub(super) fn keep_holder(holder: UniqueHolder) {
    let _ = CACHE.try_with(|cache| cache.holder.set(Some(holder)));
}

/// The smallest kept block that has at least `bytes`.
pub(super) fn take_scratch(bytes: usize) -> Option<Lease> {
    let take = |cache: &ThreadCache| {
        let mut blocks = cache.scratch.borrow_mut();
        blocks.iter().position(|block| size(block) >= bytes).map(|index| blocks.remove(index))
    };
    CACHE.try_with(take).ok().flatten()
}

/// Keeps `block`, and drops the smallest blocks if the thread then has too many.
pub(super) fn keep_scratch(block: Lease) {
    if size(&block) > MOST_BYTES {
        return;
    }
    let _ = CACHE.try_with(|cache| {
        let mut blocks = cache.scratch.borrow_mut();
        let index = blocks.partition_point(|other| size(other) < size(&block));
        blocks.insert(index, block);
        while blocks.len() > MOST_BLOCKS || blocks.iter().map(size).sum::<usize>() > MOST_BYTES {
            blocks.remove(0);
        }
    });
}

/// Lends `body` the buffer of `bytes` in which the strided copy stages its tiles. Unlike scratch memory it cannot
/// fail, since a copy that has begun must finish.
pub(crate) fn with_tile_buffer(bytes: usize, body: impl FnOnce(&mut [u8])) {
    CACHE.with(|cache| {
        let (mut tiles, lines) = (cache.tiles.borrow_mut(), bytes.div_ceil(size_of::<CacheLine>()));
        if tiles.len() < lines {
            *tiles = bytemuck::zeroed_vec(lines);
        }
        body(&mut bytemuck::cast_slice_mut(&mut tiles)[..bytes]);
    });
}

fn size(lease: &Lease) -> usize {
    lease.block.bytes().len()
}
