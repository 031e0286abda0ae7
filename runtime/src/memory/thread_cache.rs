//! Each thread's own cache of a small holder, scratch blocks and staging buffers, so that reusing them costs no lock
//! and no allocation.

use std::cell::{Cell, RefCell};
use std::mem;

use super::block::CacheLine;
use super::holder::UniqueHolder;
use super::host_pool::Lease;

/// Limits on the freed scratch blocks that a thread keeps for reuse: their number, and their total size in bytes.
const MOST_BLOCKS: usize = 16;
const MOST_BYTES: usize = 16 << 20;

struct ThreadCache {
    /// The last dropped holder that stores its few bytes inside itself, kept for the thread's next tiny tensor.
    holder: Cell<Option<UniqueHolder>>,
    /// The blocks of kernels' dropped `Scratch` slices, kept for reuse, from the smallest to the largest.
    scratch: RefCell<Vec<Lease>>,
    /// The memory of dropped `Staging` buffers, kept for reuse. There are only as many as were ever in use at once.
    staging: RefCell<Vec<Vec<CacheLine>>>,
}

// While a thread is ending, this cache may already be destroyed. The functions below then do without it.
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

/// Takes from this thread's cache the smallest scratch block that has at least `bytes`.
pub(super) fn take_scratch(bytes: usize) -> Option<Lease> {
    let take = |cache: &ThreadCache| {
        let mut blocks = cache.scratch.borrow_mut();
        blocks.iter().position(|block| size(block) >= bytes).map(|index| blocks.remove(index))
    };
    CACHE.try_with(take).ok().flatten()
}

/// Puts a freed scratch block in this thread's cache, and drops the smallest blocks if that is then over its limits.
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

/// A small buffer for the strip or tile that one of the runtime's loops is working on. A thread reuses dropped ones.
///
/// Its size does not depend on any tensor's, so unlike `Scratch` it returns no error and no allocator counts it.
pub(crate) struct Staging {
    lines: Vec<CacheLine>,
    len: usize,
}

impl Staging {
    /// Takes a buffer of `len` bytes, which are initialised but otherwise arbitrary.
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
