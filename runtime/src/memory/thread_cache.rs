//! The memory that each thread keeps for itself, so that what it needs again and again costs no lock and no
//! allocation.

use std::cell::{Cell, RefCell};
use std::mem;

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
    /// Dropped staging buffers. There are only as many as were ever in use at once.
    staging: RefCell<Vec<Vec<CacheLine>>>,
}

// A thread that is ending has no cache, and then takes from the allocator and gives back to it.
thread_local! {
    static CACHE: ThreadCache = const {
        ThreadCache {
            holder: Cell::new(None),
            scratch: RefCell::new(Vec::new()),
            staging: RefCell::new(Vec::new()),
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

/// A buffer in which the runtime's own loops stage strips and tiles, and which goes back to the thread when dropped.
///
/// Its size does not grow with any tensor's. So unlike scratch memory it cannot fail, and no allocator counts it.
pub(crate) struct Staging {
    lines: Vec<CacheLine>,
    len: usize,
}

impl Staging {
    /// `len` bytes, which are initialised but otherwise arbitrary.
    #[inline]
    pub(crate) fn new(len: usize) -> Self {
        let kept = CACHE.try_with(|cache| cache.staging.borrow_mut().pop()).ok().flatten();
        let count = len.div_ceil(size_of::<CacheLine>());
        let lines = kept.filter(|lines| lines.len() >= count);
        Self { lines: lines.unwrap_or_else(|| bytemuck::zeroed_vec(count)), len }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}

impl Drop for Staging {
    #[inline]
    fn drop(&mut self) {
        let _ = CACHE.try_with(|cache| cache.staging.borrow_mut().push(mem::take(&mut self.lines)));
    }
}

fn size(lease: &Lease) -> usize {
    lease.block.bytes().len()
}
