//! The driver's objects as safe types.
//!
//! The driver is thread-safe, but most of its calls act on the calling thread's current context. So each call here
//! [binds](Context::bind) its own context first. Contexts and modules are never released.
#![expect(unsafe_code, reason = "the driver is a C library")]

mod current;
mod gpus;
mod graph;
mod stream;

use std::ffi::CStr;
use std::fmt;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicI64;

use cudarc::driver::sys;
use opwright_runtime::memory::{Owner, make_room};
use opwright_runtime::{Error, Place, Result};
use parking_lot::ReentrantMutex;

pub(crate) use self::gpus::count;
pub use self::gpus::{Gpu, gpus};
pub(crate) use self::graph::{Executable, GraphNode};
pub use self::stream::CudaEvent;
pub(crate) use self::stream::Stream;
use crate::library::{Library, Status, allocating, call, status};

const LIBRARY: Library = Library::Driver;

/// A handle of one of NVIDIA's libraries. Rust never reads through it.
#[derive(Debug)]
pub(crate) struct Handle<T>(pub(crate) *mut T);

impl<T> Default for Handle<T> {
    fn default() -> Self {
        Self(null_mut())
    }
}

// SAFETY: the driver's handles may be used from any thread. Those of cuBLAS and cuDNN may too, one
// thread at a time, and their owners need `&mut self` for that.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a shared handle is only passed to the libraries, under the same rules as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

/// The primary context of one GPU, which other libraries in the process share.
#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) place: Place,
    /// The compute capability, as in `sm_90`.
    pub(crate) architecture: u32,
    raw: Handle<sys::CUctx_st>,
    /// This lock is held during a stream capture, and during any call that may wait for the whole GPU.
    captures: ReentrantMutex<()>,
}

impl Context {
    /// Retains the primary context of GPU `index`, which is below [`count`].
    pub(crate) fn open(index: u16) -> Result<&'static Self> {
        let (Gpu { place, architecture, handle, .. }, mut raw) = (Gpu::at(index)?, null_mut());
        // SAFETY: the driver is initialised, and the pointer is to a local.
        unsafe { status!(cuDevicePrimaryCtxRetain(&mut raw, handle)) }?.check(place)?;
        let captures = ReentrantMutex::new(());
        Ok(Box::leak(Box::new(Self { place, architecture, raw: Handle(raw), captures })))
    }

    /// Runs `body`, which may wait for the whole GPU, while no thread is in a stream capture. During a stream capture
    /// such a wait fails, and spoils the capture too.
    pub(crate) fn between_captures<R>(&self, body: impl FnOnce() -> R) -> R {
        let _captures = self.captures.lock();
        body()
    }

    /// Runs `call` in this context. If it fails for want of memory, the runtime frees what it can, and `call` runs once
    /// more.
    pub(crate) fn with_room(&self, mut call: impl FnMut() -> Result<Status>) -> Result<()> {
        let mut attempt = || self.bind().and_then(|_bound| call());
        let mut status = attempt()?;
        if status.may_lack_memory() {
            make_room(self.place);
            status = attempt()?;
        }
        status.check(self.place)
    }

    /// Lets copies from `peer` skip the host, where the hardware can. Without direct access the copies still work.
    pub(crate) fn try_direct_access(&self, peer: &Self) {
        // SAFETY: both contexts are retained for good, and the flags must be 0.
        let _ = unsafe { call!(self, cuCtxEnablePeerAccess(peer.raw.0, 0)) };
    }

    /// Allocates memory without clearing it. Returns `None` if there is no room.
    pub(crate) fn allocate(&'static self, bytes: usize) -> Result<Option<CudaMemory>> {
        let mut address = 0;
        let _bound = self.bind()?;
        // SAFETY: the pointer is to a local.
        match unsafe { status!(cuMemAlloc_v2(&mut address, bytes.max(1))) }? {
            status if status.may_lack_memory() => return Ok(None),
            status => status.check(self.place)?,
        }
        Ok(Some(CudaMemory { context: self, start: address, bytes, owner: None }))
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the function has no arguments.
        self.between_captures(|| unsafe { call!(self, cuCtxSynchronize()) })
    }

    /// Locks `pages` in memory, for the copies of every context.
    pub(crate) fn pin(&self, pages: &[u8]) -> Result<()> {
        let (start, flags) = (pages.as_ptr().cast_mut().cast(), sys::CU_MEMHOSTREGISTER_PORTABLE);
        // SAFETY: locking pages does not change them.
        unsafe { call!(self, cuMemHostRegister_v2(start, pages.len(), flags)) }
    }

    pub(crate) fn unpin(&self, pages: &[u8]) {
        // SAFETY: unlocking pages does not change them. The call fails only once the GPU is lost, and then there is
        // nothing to undo.
        let _ = unsafe { call!(self, cuMemHostUnregister(pages.as_ptr().cast_mut().cast())) };
    }

    /// Allocates zeroed host memory that kernels can write, and returns it with its address on the GPU. It is never
    /// freed.
    pub(crate) fn mapped_words(&self, count: usize) -> Result<(&'static [AtomicI64], u64)> {
        let (mut host, mut device) = (null_mut(), 0);
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the driver gives that many bytes, aligned to a page, which are zeroed before use.
        // Atomics allow for the GPU's writes.
        self.despite_captures(|| unsafe {
            call!(self, cuMemHostAlloc(&mut host, count * size_of::<AtomicI64>(), flags))?;
            call!(self, cuMemHostGetDevicePointer_v2(&mut device, host, 0))?;
            host.cast::<AtomicI64>().write_bytes(0, count);
            Ok((std::slice::from_raw_parts(host.cast(), count), device))
        })
    }

    /// Loads the function `entry` from `cubin`, which must be complete as NVRTC made it.
    pub(crate) fn load(&self, cubin: &[u8], entry: &CStr) -> Result<Function> {
        // The image is an ELF file, which is read in place and so must be aligned.
        let mut image = vec![0u64; cubin.len().div_ceil(8) + 1];
        bytemuck::cast_slice_mut(&mut image)[..cubin.len()].copy_from_slice(cubin);
        let (image, mut module, mut function) = (image.leak().as_ptr(), null_mut(), null_mut());
        // SAFETY: the image states its own length. The driver may load its code lazily, so it is kept.
        self.despite_captures(|| unsafe {
            allocating!(self, cuModuleLoadData(&mut module, image.cast()))?;
            allocating!(self, cuModuleGetFunction(&mut function, module, entry.as_ptr()))
        })?;
        Ok(Function(Handle(function)))
    }
}

/// One allocation on a GPU.
pub struct CudaMemory {
    pub(crate) context: &'static Context,
    pub(crate) start: u64,
    bytes: usize,
    /// What keeps the memory alive if another library allocated it. Without an owner, dropping this value frees the
    /// memory.
    owner: Option<Owner>,
}

impl fmt::Debug for CudaMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaMemory({} bytes at {:#x} on {})", self.bytes, self.start, self.context.place)
    }
}

impl CudaMemory {
    pub(crate) fn borrowed(
        context: &'static Context,
        start: u64,
        bytes: usize,
        owner: Owner,
    ) -> Self {
        Self { context, start, bytes, owner: Some(owner) }
    }

    /// The `CUdeviceptr` of the allocation's first byte. A span's `range` counts from there.
    pub fn address(&self) -> u64 {
        crate::recording::note_escape_of(self.start..self.start + self.bytes as u64);
        self.start
    }

    /// Returns the address of `range`, or an error unless the range is inside the allocation and `len` bytes long.
    fn address_of(&self, range: &Range<usize>, len: usize) -> Result<u64> {
        if range.end <= self.bytes && range.len() == len && len > 0 {
            return Ok(self.start + range.start as u64);
        }
        let bytes = self.bytes;
        Err(Error::faulty(format!("{len} bytes cannot be copied at {range:?} of {bytes} bytes")))
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the address is freed once. The call fails only once the GPU is lost.
            let _ = unsafe { call!(self.context, cuMemFree_v2(self.start)) };
        }
    }
}

#[derive(Debug)]
pub(crate) struct Function(Handle<sys::CUfunc_st>);

/// A [`Grid`](crate::Grid) that has been checked against a GPU's limits.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) blocks: [u32; 3],
    pub(crate) threads: [u32; 3],
    pub(crate) shared_bytes: u32,
}
