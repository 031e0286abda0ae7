//! The shared, locked memory behind tensors.

use std::any::Any;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use triomphe::{Arc, UniqueArc};

use super::allocator::{Allocator, HOST, Pool};
use super::foreign::Foreign;
use super::host_pool::{HostPool, Lease};
use super::thread_cache;
use super::tracked::Tracked;
use super::tracked_pool::{TrackedLease, TrackedPool};
use crate::device::{Context, Device, Stream};
use crate::error::{Error, Result};
use crate::place::Place;

const INLINE_BYTES: usize = 64;

/// A reference-counted block of memory. Tensors that share data have the same holder.
#[derive(Clone)]
pub struct Holder(Arc<Shared>);

struct Shared {
    /// The holder's bytes, if they are on the CPU. Wherever the memory is, a call holds this lock while it uses it.
    storage: RwLock<Storage>,
    /// The [updates](super::Update) that are under way share this lock, and a snapshot waits for them by taking it alone.
    updates: RwLock<()>,
    /// The memory if it is not on the CPU, in which case `storage` serves only as a lock.
    off_cpu: Option<Box<OffCpu>>,
    size: usize,
    version: AtomicU64,
    read_only: AtomicBool,
    /// The [serial number](Holder::serial), or 0 until one is asked for.
    serial: AtomicU64,
}

enum OffCpu {
    Tracked(TrackedLease),
    /// No memory, as for the tensors of a graph capture: only a place, and a tag by which the maker recognises it.
    Placeholder(Place, Box<dyn Any + Send + Sync>),
}

impl Shared {
    #[inline]
    fn new(storage: Storage, off_cpu: Option<Box<OffCpu>>, size: usize) -> Self {
        let (version, read_only) = (AtomicU64::new(0), AtomicBool::new(false));
        let (storage, updates) = (RwLock::new(storage), RwLock::new(()));
        Self { storage, updates, off_cpu, size, version, read_only, serial: 0.into() }
    }
}

pub(super) enum Storage {
    /// Bytes inside the holder, which spare the smallest tensors a second allocation and the allocator's lock. They
    /// are aligned to 16, since another library may load a complex double as one vector.
    Inline([u128; INLINE_BYTES / 16]),
    Leased(Lease),
    Foreign(Box<Foreign>),
}

impl Storage {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(words) => bytemuck::cast_slice(words),
            Self::Leased(lease) => lease.block.bytes(),
            Self::Foreign(foreign) => foreign.bytes(),
        }
    }

    #[inline]
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Inline(words) => bytemuck::cast_slice_mut(words),
            Self::Leased(lease) => lease.block.bytes_mut(),
            Self::Foreign(foreign) => foreign.bytes_mut(),
        }
    }
}

impl Holder {
    /// A holder of `size` bytes, which are initialised but otherwise arbitrary.
    pub fn new(allocator: &Allocator, size: usize) -> Result<Self> {
        match &allocator.0 {
            Pool::Host(pool) => Ok(UniqueHolder::from_pool(|| pool, size)?.share()),
            Pool::Tracked(pool) => Ok(Self::off_cpu(OffCpu::Tracked(pool.lease(size)?), size)),
        }
    }

    pub(super) fn foreign(foreign: Foreign, size: usize) -> Self {
        Self(Arc::new(Shared::new(Storage::Foreign(Box::new(foreign)), None, size)))
    }

    /// A holder of `size` bytes that another library has allocated on the device at `place`, and that the back end `D`
    /// has wrapped as `memory`. The runtime drops `memory` once its own streams are done with it, and never caches it.
    pub fn borrowed<D: Device>(place: Place, memory: D::Memory, size: usize) -> Result<Self> {
        Context::of(place)?.typed::<D>()?;
        Ok(Self::off_cpu(OffCpu::Tracked(TrackedPool::of(place)?.borrow(Box::new(memory))), size))
    }

    /// Makes `stream` wait for the runtime's uses of [borrowed](Holder::borrowed) memory so far, so that dropping the
    /// holder need not. The memory's owner must order its next use after that stream. Any other holder is unaffected.
    pub fn hand_over(&self, stream: &Stream) -> Result<()> {
        self.lease().map_or(Ok(()), |lease| lease.hand_over(stream.queue()))
    }

    /// Whether the holder was made by [`Holder::borrowed`].
    pub(super) fn is_borrowed(&self) -> bool {
        self.lease().is_some_and(TrackedLease::is_borrowed)
    }

    #[inline]
    fn lease(&self) -> Option<&TrackedLease> {
        if let OffCpu::Tracked(lease) = self.0.off_cpu.as_deref()? { Some(lease) } else { None }
    }

    /// Returns the address of memory on the CPU, for another library. The address is valid for as long as the holder
    /// lives. Writes through it take no lock, and do not raise the [version](Holder::version).
    pub fn as_ptr(&self) -> Option<*mut u8> {
        self.is_on_cpu().then(|| match &mut *self.write() {
            Storage::Foreign(foreign) => foreign.start(),
            own => own.bytes_mut().as_mut_ptr(),
        })
    }

    /// Makes a holder that has a place and a size but no memory. `tag` lets the caller recognise it later.
    pub(crate) fn placeholder(place: Place, size: usize, tag: impl Any + Send + Sync) -> Self {
        Self::off_cpu(OffCpu::Placeholder(place, Box::new(tag)), size)
    }

    fn off_cpu(off_cpu: OffCpu, size: usize) -> Self {
        let unused = Storage::Inline(Default::default());
        Self(Arc::new(Shared::new(unused, Some(Box::new(off_cpu)), size)))
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The place of the holder's memory.
    #[inline]
    pub fn place(&self) -> Place {
        match self.0.off_cpu.as_deref() {
            None => Place::Cpu,
            Some(OffCpu::Tracked(lease)) => lease.pool.place,
            Some(&OffCpu::Placeholder(place, _)) => place,
        }
    }

    /// A counter that rises with every write to the holder through any tensor, and so shows that its contents changed.
    pub fn version(&self) -> u64 {
        self.0.version.load(Relaxed)
    }

    /// Whether calls that would write to the holder's memory are refused with an error.
    pub fn is_read_only(&self) -> bool {
        self.0.read_only.load(Relaxed)
    }

    /// From now on, makes every call that would write to this holder, through any tensor, an error.
    pub fn make_read_only(&self) {
        self.0.read_only.store(true, Relaxed);
    }

    /// A number that tells live holders apart, and orders them for locking.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The holder's *serial number*, by which a tape follows it. It is assigned on first use, and never reused.
    pub(crate) fn serial(&self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        if self.0.serial.load(Relaxed) == 0 {
            let _ =
                self.0.serial.compare_exchange(0, LAST.fetch_add(1, Relaxed) + 1, Relaxed, Relaxed);
        }
        self.0.serial.load(Relaxed)
    }

    /// Whether the holder has been given a [serial number](Holder::serial). If not, no tape can be following it.
    #[inline]
    pub(crate) fn has_serial(&self) -> bool {
        self.0.serial.load(Relaxed) != 0
    }

    /// The holder's block of memory with its access history, if the memory is pinned or on a device.
    #[inline]
    pub(crate) fn tracked(&self) -> Option<&Tracked> {
        self.lease().map(TrackedLease::block)
    }

    /// Whether a queued write to the holder updates state, such as a weight, as opposed to filling a new result. The
    /// holder is a new result if its version is 0, or if a `computing_results` call that is still running allocated it.
    pub(super) fn is_written_in_place(&self) -> bool {
        let is_finished =
            |off_cpu: &OffCpu| matches!(off_cpu, OffCpu::Tracked(it) if !it.is_unfinished());
        self.version() > 0 && self.0.off_cpu.as_deref().is_some_and(is_finished)
    }

    /// If the holder is a [placeholder](Holder::placeholder) without memory, returns the tag that identifies it.
    #[inline]
    pub(crate) fn placeholder_tag(&self) -> Option<&dyn Any> {
        let OffCpu::Placeholder(_, tag) = self.0.off_cpu.as_deref()? else { return None };
        Some(&**tag)
    }

    /// The reference count of this holder, by which a capture finds out that one of its tensors was kept after it.
    pub(crate) fn handles(&self) -> usize {
        Arc::count(&self.0)
    }

    /// Whether this is the only handle to the holder.
    pub(crate) fn is_unique(&self) -> bool {
        self.0.is_unique()
    }

    #[inline]
    pub(crate) fn is_on_cpu(&self) -> bool {
        self.0.off_cpu.is_none()
    }

    /// The allocator to take a new holder from, when a resized tensor outgrows this one.
    pub(crate) fn allocator(&self) -> Result<Allocator> {
        match &*self.read() {
            Storage::Leased(lease) => Ok(Allocator(Pool::Host(lease.pool.clone()))),
            Storage::Inline(_) | Storage::Foreign(_) => Allocator::of(self.place()),
        }
    }

    #[inline]
    pub(super) fn read(&self) -> RwLockReadGuard<'_, Storage> {
        self.0.storage.read()
    }

    #[inline]
    pub(super) fn try_read(&self) -> Option<RwLockReadGuard<'_, Storage>> {
        self.0.storage.try_read()
    }

    pub(super) fn write(&self) -> RwLockWriteGuard<'_, Storage> {
        self.0.storage.write()
    }

    pub(super) fn updates(&self) -> &RwLock<()> {
        &self.0.updates
    }

    /// Adds 1 to the holder's version, which counts its writes. The caller must hold the write lock.
    pub(crate) fn count_write(&self) {
        self.0.version.store(self.version() + 1, Relaxed);
    }

    /// Raises the version for a captured write, which tells a tape that a value it has saved is stale. This takes no
    /// lock, since a capture writes no memory.
    pub(crate) fn count_captured_write(&self) {
        self.0.version.fetch_add(1, Relaxed);
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_read_only() { Err(Error::invalid("the tensor is read-only")) } else { Ok(()) }
    }
}

impl PartialEq for Holder {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Holder {}

impl fmt::Debug for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Holder({} bytes on {})", self.size(), self.place())
    }
}

/// A holder on the CPU that nothing shares yet, so it can be filled without locking.
pub(crate) struct UniqueHolder(UniqueArc<Shared>);

impl Holder {
    /// The holder as one that can be filled without locking, if it is on the CPU and nothing shares it.
    pub(crate) fn into_unique(self) -> Result<UniqueHolder, Self> {
        if self.is_on_cpu() {
            Arc::try_unique(self.0).map(UniqueHolder).map_err(Self)
        } else {
            Err(self)
        }
    }

    /// Drops this handle. If it is the last one to a tiny CPU holder, the thread keeps that for its next small tensor.
    #[inline]
    pub(crate) fn recycle(self) {
        if self.size() <= INLINE_BYTES
            && self.is_on_cpu()
            && let Ok(mut unique) = Arc::try_unique(self.0)
            && matches!(unique.storage.get_mut(), Storage::Inline(_))
        {
            thread_cache::keep_holder(UniqueHolder(unique));
        }
    }
}

impl UniqueHolder {
    #[inline(always)]
    pub(crate) fn new(size: usize) -> Result<Self> {
        Self::from_pool(|| &HOST, size)
    }

    #[inline(always)]
    fn from_pool<'a>(pool: impl FnOnce() -> &'a HostPool, size: usize) -> Result<Self> {
        if size <= INLINE_BYTES
            && let Some(Self(mut spare)) = thread_cache::take_holder()
        {
            (spare.size, spare.version, spare.read_only) = (size, 0.into(), false.into());
            spare.serial = 0.into();
            return Ok(Self(spare));
        }
        let storage = if size <= INLINE_BYTES {
            Storage::Inline(Default::default())
        } else {
            Storage::Leased(pool().lease(size)?)
        };
        Ok(Self(UniqueArc::new(Shared::new(storage, None, size))))
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let shared = &mut *self.0;
        &mut shared.storage.get_mut().bytes_mut()[..shared.size]
    }

    #[inline]
    pub(crate) fn share(self) -> Holder {
        Holder(self.0.shareable())
    }
}
