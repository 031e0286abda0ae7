//! Memory that streams use: a device's, or pinned. Each block has an *access history*: its last write and the reads
//! since then, which a new use must be ordered after if it conflicts with them.
//!
//! A caller that queues work on a block must hold the lock of its holder, unless nothing shares that holder yet.

use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use smallvec::{Array, SmallVec, smallvec};

use crate::device::{CompletionStatus, Context, HostSpan, Native, Pages, Point, Queue, Span};
use crate::error::Result;

/// How a piece of work accesses a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    /// A write that keeps or reads some of the old contents. If the work that wrote those failed, the failure stays.
    Update,
    /// A write of the whole block. It does not depend on the old contents, so it clears any failure that they had.
    Replace,
}

/// The bytes of a pinned block, which no stream is writing.
pub(crate) type PinnedBytes<'a> = RwLockReadGuard<'a, MmapMut>;

pub(crate) struct Tracked {
    segment: Arc<Segment>,
    /// The bytes of the segment that the block has. Only a device's segments are ever split.
    bytes: Range<usize>,
    history: Mutex<History>,
}

/// A byte of a segment, which goes by the address of its description. Neighbours in a segment are neighbours in this order.
pub(super) type Address = (usize, usize);

/// One allocation, which is freed with the last of its blocks.
struct Segment {
    memory: Memory,
    size: usize,
}

enum Memory {
    Device(&'static Context, Box<Native>),
    /// Pinned host pages, and the devices that were asked to pin them: at most one device of each kind.
    Pinned(Arc<Pages>, Mutex<Vec<&'static Context>>),
}

#[derive(Clone, Default)]
struct History {
    /// The last write. A block that was joined from several has the last on each queue, until it is written again.
    writes: SmallVec<[Point; 1]>,
    /// The last read on each queue since the last write.
    reads: SmallVec<[Point; 2]>,
    /// Whether the work that last wrote this block succeeded.
    status: Option<Arc<CompletionStatus>>,
}

impl History {
    /// The earlier uses that a use of this kind must come after.
    fn conflicts(&self, kind: Use) -> impl Iterator<Item = Point> {
        let reads = if kind == Use::Read { &[] } else { &self.reads[..] };
        self.writes.iter().chain(reads).copied()
    }
}

/// Adds `point` to `points`, which has only the latest of each queue.
fn note<A: Array<Item = Point>>(points: &mut SmallVec<A>, point: Point) {
    match points.iter_mut().find(|earlier| earlier.queue == point.queue) {
        Some(earlier) => *earlier = earlier.or_later(point),
        None => points.push(point),
    }
}

impl Tracked {
    /// Allocates memory on `device`, or pinned memory if there is no device. Returns `None` if there is no room.
    pub(super) fn new(device: Option<&'static Context>, size: usize) -> Result<Option<Self>> {
        let memory = match device {
            Some(device) => device.driver.allocate(size)?.map(|it| Memory::Device(device, it)),
            None => (MmapMut::map_anon(size).ok())
                .map(|pages| Memory::Pinned(Arc::new(Pages::new(pages)), Mutex::default())),
        };
        Ok(memory.map(|memory| Self::whole(memory, size)))
    }

    /// The block has no size, since it never enters a cache.
    pub(super) fn borrowed(device: &'static Context, memory: Box<Native>) -> Self {
        Self::whole(Memory::Device(device, memory), 0)
    }

    fn whole(memory: Memory, size: usize) -> Self {
        Self {
            segment: Arc::new(Segment { memory, size }),
            bytes: 0..size,
            history: Mutex::default(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn segment_size(&self) -> usize {
        self.segment.size
    }

    pub(super) fn is_whole(&self) -> bool {
        self.size() == self.segment.size
    }

    pub(super) fn start(&self) -> Address {
        (Arc::as_ptr(&self.segment).addr(), self.bytes.start)
    }

    pub(super) fn end(&self) -> Address {
        (Arc::as_ptr(&self.segment).addr(), self.bytes.end)
    }

    /// Keeps the first `size` bytes, and returns the rest. Any earlier use may have touched either, so both get all of them.
    pub(super) fn split_off(&mut self, size: usize) -> Self {
        let rest = self.bytes.start + size..self.bytes.end;
        self.bytes.end = rest.start;
        let history = Mutex::new(self.history.get_mut().clone());
        Self { segment: Arc::clone(&self.segment), bytes: rest, history }
    }

    /// Joins the block with the `next` of its segment. A use of the result comes after the earlier uses of both.
    pub(super) fn joined(mut self, next: Self) -> Self {
        debug_assert_eq!(self.end(), next.start());
        let (own, History { writes, reads, .. }) =
            (self.history.get_mut(), next.history.into_inner());
        writes.into_iter().for_each(|point| note(&mut own.writes, point));
        reads.into_iter().for_each(|point| note(&mut own.reads, point));
        self.bytes.end = next.bytes.end;
        self
    }

    /// The uses that must end before the library that owns the block may have it back. That library orders the work on
    /// its own streams.
    pub(super) fn own_uses(&self) -> impl Iterator<Item = Point> + use<> {
        self.conflicts(Use::Replace).into_iter().filter(|point| !point.queue.is_borrowed)
    }

    /// The device that the block is on, or `None` for pinned memory.
    pub(crate) fn device(&self) -> Option<&'static Context> {
        if let Memory::Device(device, _) = self.segment.memory { Some(device) } else { None }
    }

    /// Returns a range of a block that is on a device.
    pub(crate) fn span(&self, range: Range<usize>) -> Span<'_, Native> {
        let Memory::Device(_, memory) = &self.segment.memory else {
            unreachable!("it is on a device")
        };
        Span {
            memory: &**memory,
            range: self.bytes.start + range.start..self.bytes.start + range.end,
        }
    }

    /// Returns a range of a pinned block for `device` to copy, and has that kind of device pin it if none has yet.
    pub(crate) fn host_span(
        &self,
        device: &'static Context,
        range: Range<usize>,
    ) -> Result<HostSpan> {
        let Memory::Pinned(pages, pinners) = &self.segment.memory else {
            unreachable!("it is pinned")
        };
        let mut pinners = pinners.lock();
        if pinners.iter().all(|other| other.place.kind() != device.place.kind()) {
            device.driver.pin(&pages.bytes.read_recursive())?;
            pinners.push(device);
        }
        Ok(HostSpan { pages: Arc::clone(pages), range })
    }

    /// Waits for the last write to the block, and returns that work's error if it failed. The error of a failed
    /// in-place write is returned only once, normally to the thread that queued the write.
    pub(crate) fn await_contents(&self) -> Result<()> {
        self.block_before(Use::Read)?;
        self.status().map_or(Ok(()), |status| status.report())
    }

    /// Waits until the host may read a pinned block, and returns its bytes.
    pub(crate) fn read_pinned(&self) -> Result<PinnedBytes<'_>> {
        self.await_contents()?;
        Ok(self.pages().read_recursive())
    }

    /// Waits until the host may write a pinned block, and returns its bytes.
    pub(crate) fn write_pinned(&self, kind: Use) -> Result<RwLockWriteGuard<'_, MmapMut>> {
        self.block_before(kind)?;
        if kind == Use::Replace {
            self.forget_failure();
        }
        Ok(self.pages().write())
    }

    /// Prepares a use of the block by work on `queue`: makes the queue wait for conflicting uses, and makes the work's
    /// `status` inherit any failure of the block's contents, unless the work replaces them.
    pub(super) fn admit(&self, kind: Use, queue: &Queue, status: &CompletionStatus) -> Result<()> {
        let history = self.history.lock();
        if let Some(source) = history.status.as_ref().filter(|_| kind != Use::Replace) {
            status.depend_on(source);
        }
        if history.conflicts(kind).all(|point| point.queue == queue) {
            return Ok(());
        }
        drop(history);
        self.conflicts(kind).into_iter().try_for_each(|point| queue.follow(point))
    }

    /// The status of the work that last wrote this block.
    pub(crate) fn status(&self) -> Option<Arc<CompletionStatus>> {
        self.history.lock().status.clone()
    }

    /// Adds a use that ends at `point` in a stream to the access history. A write also sets the block's completion
    /// status to `status`, if there is one.
    pub(super) fn record(&self, kind: Use, point: Point, status: Option<&Arc<CompletionStatus>>) {
        let mut history = self.history.lock();
        if kind != Use::Read {
            let status = status.cloned().or(history.status.take());
            *history = History { writes: smallvec![point], reads: SmallVec::new(), status };
        } else {
            note(&mut history.reads, point);
        }
    }

    /// Whether work on `queue`, or the host if that is `None`, could overwrite the block without waiting.
    pub(super) fn is_ready_for(&self, queue: Option<&Queue>) -> bool {
        let is_past = |point| {
            queue.is_some_and(|queue| queue.follows(point)) || point.is_reached().unwrap_or(false)
        };
        self.conflicts(Use::Replace).into_iter().all(is_past)
    }

    /// As [`Tracked::is_ready_for`], as far as that is known without asking the device.
    pub(super) fn is_known_ready_for(&self, queue: &Queue) -> bool {
        self.conflicts(Use::Replace).into_iter().all(|point| queue.follows(point))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_ready_for(None)
    }

    pub(crate) fn block_until_unused(&self) -> Result<()> {
        self.block_before(Use::Replace)
    }

    pub(super) fn forget_failure(&self) {
        self.history.lock().status = None;
    }

    fn block_before(&self, kind: Use) -> Result<()> {
        self.conflicts(kind).into_iter().try_for_each(Point::block)
    }

    fn conflicts(&self, kind: Use) -> SmallVec<[Point; 3]> {
        self.history.lock().conflicts(kind).collect()
    }

    fn pages(&self) -> &RwLock<MmapMut> {
        let Memory::Pinned(pages, _) = &self.segment.memory else { unreachable!("it is pinned") };
        &pages.bytes
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if let Memory::Pinned(pages, pinners) = &mut self.memory {
            pinners.get_mut().iter().for_each(|device| device.driver.unpin(&pages.bytes.read()));
        }
    }
}
