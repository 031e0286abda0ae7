//! The driver's objects as safe types.
//!
//! The driver is thread-safe, but most of its calls act on the calling thread's current context. So each call here
//! makes its own context current first, except a launch on a thread that has done so already. Contexts and modules
//! are never released.
#![expect(unsafe_code, reason = "the driver is a C library")]

mod gpus;
mod graph;

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::fmt;
use std::ops::Range;
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};
use opwright_runtime::device::HostSpan;
use opwright_runtime::memory::{Owner, make_room};
use opwright_runtime::{Error, Place, Result};
use parking_lot::ReentrantMutex;

pub(crate) use self::gpus::count;
pub use self::gpus::{Gpu, gpus};
pub(crate) use self::graph::{Executable, GraphNode};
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

thread_local! {
    /// The context that this crate last made current on the thread. Another library may have replaced it since.
    static LAST_BOUND: Cell<*const Context> = const { Cell::new(ptr::null()) };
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
        let mut attempt = || self.bind().and_then(|()| call());
        let mut status = attempt()?;
        if status.may_lack_memory() {
            make_room(self.place);
            status = attempt()?;
        }
        status.check(self.place)
    }

    /// Makes this context the calling thread's current one.
    pub(crate) fn bind(&self) -> Result<()> {
        LAST_BOUND.set(self);
        // SAFETY: the context is retained for good.
        unsafe { status!(cuCtxSetCurrent(self.raw.0)) }?.check(self.place)
    }

    /// Lets copies from `peer` skip the host, where the hardware can. Without direct access the copies still work.
    pub(crate) fn try_direct_access(&self, peer: &Self) {
        // SAFETY: both contexts are retained for good, and the flags must be 0.
        let _ = unsafe { call!(self, cuCtxEnablePeerAccess(peer.raw.0, 0)) };
    }

    /// Allocates memory without clearing it. Returns `None` if there is no room.
    pub(crate) fn allocate(&'static self, bytes: usize) -> Result<Option<CudaMemory>> {
        let mut address = 0;
        self.bind()?;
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
        unsafe {
            call!(self, cuMemHostAlloc(&mut host, count * size_of::<AtomicI64>(), flags))?;
            call!(self, cuMemHostGetDevicePointer_v2(&mut device, host, 0))?;
            host.cast::<AtomicI64>().write_bytes(0, count);
            Ok((std::slice::from_raw_parts(host.cast(), count), device))
        }
    }

    pub(crate) fn create_stream(&'static self) -> Result<Stream> {
        let (mut raw, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a local.
        unsafe { allocating!(self, cuStreamCreate(&mut raw, flags)) }?;
        Ok(Stream { context: self, raw: Handle(raw) })
    }

    /// Loads the function `entry` from `cubin`, which must be complete as NVRTC made it.
    pub(crate) fn load(&self, cubin: &[u8], entry: &CStr) -> Result<Function> {
        // The image is an ELF file, which is read in place and so must be aligned.
        let mut image = vec![0u64; cubin.len().div_ceil(8) + 1];
        bytemuck::cast_slice_mut(&mut image)[..cubin.len()].copy_from_slice(cubin);
        let (image, mut module, mut function) = (image.leak().as_ptr(), null_mut(), null_mut());
        // SAFETY: the image states its own length. The driver may load its code lazily, so it is kept.
        unsafe {
            allocating!(self, cuModuleLoadData(&mut module, image.cast()))?;
            allocating!(self, cuModuleGetFunction(&mut function, module, entry.as_ptr()))?;
        }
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

    /// The `CUdeviceptr` of the allocation's first byte.
    pub fn address(&self) -> u64 {
        crate::recording::note_escape(self.start);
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

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) context: &'static Context,
    pub(crate) raw: Handle<sys::CUstream_st>,
}

type Span<'a> = opwright_runtime::device::Span<'a, CudaMemory>;

impl Stream {
    pub(crate) fn clear(&self, memory: &CudaMemory) -> Result<()> {
        // SAFETY: the call writes only the GPU's memory.
        unsafe { call!(self.context, cuMemsetD8Async(memory.start, 0, memory.bytes, self.raw.0)) }
    }

    pub(crate) fn upload(&self, from: &HostSpan, to: &Span<'_>) -> Result<()> {
        let len = from.len();
        let target = to.memory.address_of(&to.range, len)?;
        // SAFETY: only the runtime makes a `HostSpan`, and it neither writes nor frees those bytes
        // until an event after this copy is reached.
        unsafe {
            call!(self.context, cuMemcpyHtoDAsync_v2(target, from.as_ptr().cast(), len, self.raw.0))
        }
    }

    pub(crate) fn download(&self, from: &Span<'_>, to: &HostSpan) -> Result<()> {
        let len = to.len();
        let source = from.memory.address_of(&from.range, len)?;
        // SAFETY: only the runtime makes a `HostSpan`, and it neither uses nor frees those bytes until an event after
        // this copy is reached.
        unsafe {
            call!(self.context, cuMemcpyDtoHAsync_v2(to.as_ptr().cast(), source, len, self.raw.0))
        }
    }

    pub(crate) fn copy(&self, from: &Span<'_>, to: &Span<'_>) -> Result<()> {
        let len = to.range.len();
        let source = from.memory.address_of(&from.range, len)?;
        let target = to.memory.address_of(&to.range, len)?;
        let (there, here, stream) =
            (from.memory.context.raw.0, to.memory.context.raw.0, self.raw.0);
        // SAFETY: the copy touches only the GPUs' memory.
        unsafe {
            if ptr::eq(from.memory.context, to.memory.context) {
                call!(self.context, cuMemcpyDtoDAsync_v2(target, source, len, stream))
            } else {
                call!(self.context, cuMemcpyPeerAsync(target, here, source, there, len, stream))
            }
        }
    }

    /// # Safety
    /// Each of `parameters` points to a value of the type that `function` declares for it.
    pub(crate) unsafe fn launch(
        &self,
        function: &Function,
        Shape { blocks: [x, y, z], threads: [width, height, depth], shared_bytes: shared }: Shape,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let (function, stream, parameters) = (function.0.0, self.raw.0, parameters.as_mut_ptr());
        let extra = null_mut();
        // SAFETY: the driver copies the parameters before it returns, and checks the shape.
        let launch = || unsafe {
            status!(cuLaunchKernel(
                function, x, y, z, width, height, depth, shared, stream, parameters, extra
            ))
        };
        // A function belongs to one context. So if another library has made a different one current, the driver
        // refuses the launch and queues nothing, and the second attempt binds first.
        if ptr::eq(LAST_BOUND.get(), self.context) && launch()?.is_success() {
            return Ok(());
        }
        self.context.with_room(launch)
    }

    pub(crate) fn record(&self) -> Result<CudaEvent> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(self.context, cuEventCreate(&mut raw, 0)) }?;
        let event = CudaEvent { context: self.context, raw: Handle(raw) };
        // SAFETY: the event and the stream are alive, and of one context as they must be.
        unsafe { call!(self.context, cuEventRecord(raw, self.raw.0)) }.map(|()| event)
    }

    pub(crate) fn wait(&self, event: &CudaEvent) -> Result<()> {
        // SAFETY: the stream and the event are alive. The event may be of another context, and be destroyed afterwards.
        unsafe { call!(self.context, cuStreamWaitEvent(self.raw.0, event.raw.0, 0)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is destroyed once. The driver lets its work finish.
        let _ = unsafe { call!(self.context, cuStreamDestroy_v2(self.raw.0)) };
    }
}

/// A position in a stream of a GPU.
#[derive(Debug)]
pub struct CudaEvent {
    context: &'static Context,
    raw: Handle<sys::CUevent_st>,
}

impl CudaEvent {
    pub(crate) fn is_reached(&self) -> Result<bool> {
        self.context.bind()?;
        // SAFETY: the event is alive.
        match unsafe { status!(cuEventQuery(self.raw.0)) }? {
            status if status.is(CUresult::CUDA_ERROR_NOT_READY as _) => Ok(false),
            status => status.check(self.context.place).map(|()| true),
        }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(self.context, cuEventSynchronize(self.raw.0)) }
    }

    pub(crate) fn until(&self, end: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the events are alive, and the pointer is to a local.
        unsafe {
            call!(self.context, cuEventElapsedTime_v2(&mut milliseconds, self.raw.0, end.raw.0))
        }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the event is destroyed once, which is allowed before it is reached.
        let _ = unsafe { call!(self.context, cuEventDestroy_v2(self.raw.0)) };
    }
}
