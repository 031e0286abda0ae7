//! The driver's objects as safe types.
//!
//! The driver is thread-safe, but most of its calls act on the calling thread's current context. So
//! each call here makes its own context current first. Contexts and modules are never released.
#![expect(unsafe_code, reason = "the driver is a C library")]

use std::ffi::{CStr, c_void};
use std::fmt;
use std::ops::Range;
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

pub(super) use self::graph::{Executable, GraphNode};
use super::library::status;
use crate::device::HostSpan;
use crate::error::{Error, Result};
use crate::memory::Owner;
use crate::place::Place;

/// A handle of one of NVIDIA's libraries. Rust never reads through it.
#[derive(Debug)]
pub(super) struct Handle<T>(pub(super) *mut T);

// SAFETY: the driver's handles may be used from any thread. Those of cuBLAS and cuDNN may too, one
// thread at a time, and their owners need `&mut self` for that.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// Calls the driver in `$context`, and turns its status into a `Result`.
macro_rules! call {
    ($context:expr, $function:ident $arguments:tt) => {
        $context.bind().and_then(|()| status!(Driver, $function $arguments)).and_then(|status| {
            check($context.place, stringify!($function), status)
        })
    };
}

mod graph;

fn check(place: Place, function: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let advice = match status {
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUresult::CUDA_ERROR_ASSERT
        | CUresult::CUDA_ERROR_LAUNCH_FAILED => {
            "; a kernel has crashed, and this process can no longer use the GPU"
        }
        CUresult::CUDA_ERROR_INVALID_IMAGE | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => {
            "; the driver may be older than NVRTC"
        }
        _ => "",
    };
    Err(Error::device(place, format!("{function} failed with {status:?}{advice}")))
}

/// How many GPUs there are. `place` is for errors.
pub(super) fn count(place: Place) -> Result<u16> {
    let mut count = 0;
    // SAFETY: the flags must be 0, and the pointer is to a local.
    unsafe {
        match status!(Driver, cuInit(0))? {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
            status => check(place, "cuInit", status)?,
        }
        check(place, "cuDeviceGetCount", status!(Driver, cuDeviceGetCount(&mut count))?)?;
    }
    Ok(count as u16)
}

/// The primary context of one GPU, which other libraries in the process share.
#[derive(Debug)]
pub(super) struct Context {
    pub(super) place: Place,
    /// The compute capability, as in `sm_90`.
    pub(super) architecture: u32,
    raw: Handle<sys::CUctx_st>,
}

impl Context {
    /// `index` is below [`count`].
    pub(super) fn open(place: Place, index: u16) -> Result<&'static Self> {
        let (mut device, mut raw, mut major, mut minor) = (0, null_mut(), 0, 0);
        // SAFETY: the driver is initialised, and the pointers are to locals.
        unsafe {
            check(place, "cuDeviceGet", status!(Driver, cuDeviceGet(&mut device, index.into()))?)?;
            for (value, attribute) in [
                (&mut major, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                (&mut minor, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            ] {
                check(
                    place,
                    "cuDeviceGetAttribute",
                    status!(Driver, cuDeviceGetAttribute(value, attribute, device))?,
                )?;
            }
            check(
                place,
                "cuDevicePrimaryCtxRetain",
                status!(Driver, cuDevicePrimaryCtxRetain(&mut raw, device))?,
            )?;
        }
        Ok(Box::leak(Box::new(Self {
            place,
            architecture: (10 * major + minor) as u32,
            raw: Handle(raw),
        })))
    }

    pub(super) fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained for good.
        check(self.place, "cuCtxSetCurrent", unsafe {
            status!(Driver, cuCtxSetCurrent(self.raw.0))
        }?)
    }

    /// Lets copies from `peer` skip the host, where the hardware can. They work either way.
    pub(super) fn try_direct_access(&self, peer: &Self) {
        // SAFETY: both contexts are retained for good, and the flags must be 0.
        let _ = unsafe { call!(self, cuCtxEnablePeerAccess(peer.raw.0, 0)) };
    }

    /// `None` if there is no room. The memory is not cleared.
    pub(super) fn allocate(&'static self, bytes: usize) -> Result<Option<CudaMemory>> {
        let mut address = 0;
        self.bind()?;
        // SAFETY: the pointer is to a local.
        match unsafe { status!(Driver, cuMemAlloc_v2(&mut address, bytes.max(1))) }? {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            status => check(self.place, "cuMemAlloc", status)
                .map(|()| Some(CudaMemory { context: self, start: address, bytes, owner: None })),
        }
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: it has no arguments.
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    /// For every context.
    pub(super) fn pin(&self, pages: &[u8]) -> Result<()> {
        let (start, flags) = (pages.as_ptr().cast_mut().cast(), sys::CU_MEMHOSTREGISTER_PORTABLE);
        // SAFETY: locking pages does not change them.
        unsafe { call!(self, cuMemHostRegister_v2(start, pages.len(), flags)) }
    }

    pub(super) fn unpin(&self, pages: &[u8]) {
        // SAFETY: as above. It fails only once the GPU is lost, and then there is nothing to undo.
        let _ = unsafe { call!(self, cuMemHostUnregister(pages.as_ptr().cast_mut().cast())) };
    }

    /// Zeroed host memory that kernels can write, with its address on the GPU. It is never freed.
    pub(super) fn mapped_words(&self, count: usize) -> Result<(&'static [AtomicI64], u64)> {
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

    pub(super) fn create_stream(&'static self) -> Result<Stream> {
        let (mut raw, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuStreamCreate(&mut raw, flags)) }?;
        Ok(Stream { context: self, raw: Handle(raw) })
    }

    /// `cubin` is whole, as NVRTC made it.
    pub(super) fn load(&self, cubin: &[u8], entry: &CStr) -> Result<Function> {
        // The image is an ELF file, which is read in place and so must be aligned.
        let mut image = vec![0u64; cubin.len().div_ceil(8) + 1];
        bytemuck::cast_slice_mut(&mut image)[..cubin.len()].copy_from_slice(cubin);
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image states its own length. The driver may load its code lazily, so it is kept.
        unsafe {
            call!(self, cuModuleLoadData(&mut module, image.leak().as_ptr().cast()))?;
            call!(self, cuModuleGetFunction(&mut function, module, entry.as_ptr()))?;
        }
        Ok(Function(Handle(function)))
    }
}

/// One allocation on a GPU.
pub struct CudaMemory {
    pub(super) context: &'static Context,
    pub(super) start: u64,
    bytes: usize,
    /// If it is another library's to free.
    owner: Option<Owner>,
}

impl fmt::Debug for CudaMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaMemory({} bytes at {:#x} on {})", self.bytes, self.start, self.context.place)
    }
}

impl CudaMemory {
    pub(super) fn borrowed(
        context: &'static Context,
        start: u64,
        bytes: usize,
        owner: Owner,
    ) -> Self {
        Self { context, start, bytes, owner: Some(owner) }
    }

    /// The `CUdeviceptr` of its first byte.
    pub fn address(&self) -> u64 {
        super::recording::note_escape(self.start);
        self.start
    }

    /// The address of `range`, if that is inside and `len` bytes long.
    fn address_of(&self, range: &Range<usize>, len: usize) -> Result<u64> {
        if range.end <= self.bytes && range.len() == len && len > 0 {
            return Ok(self.start + range.start as u64);
        }
        Err(Error::faulty(format!(
            "{len} bytes cannot be copied at {range:?} of {} bytes",
            self.bytes
        )))
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the address is freed once. It fails only once the GPU is lost.
            let _ = unsafe { call!(self.context, cuMemFree_v2(self.start)) };
        }
    }
}

#[derive(Debug)]
pub(super) struct Function(Handle<sys::CUfunc_st>);

/// A [`Grid`](super::Grid) that is within the limits.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) blocks: [u32; 3],
    pub(super) threads: [u32; 3],
    pub(super) shared_bytes: u32,
}

#[derive(Debug)]
pub(super) struct Stream {
    pub(super) context: &'static Context,
    pub(super) raw: Handle<sys::CUstream_st>,
}

type Span<'a> = crate::device::Span<'a, CudaMemory>;

impl Stream {
    pub(super) fn clear(&self, memory: &CudaMemory) -> Result<()> {
        // SAFETY: it writes only the GPU's memory.
        unsafe { call!(self.context, cuMemsetD8Async(memory.start, 0, memory.bytes, self.raw.0)) }
    }

    pub(super) fn upload(&self, from: &HostSpan, to: &Span<'_>) -> Result<()> {
        let len = from.range.len();
        let target = to.memory.address_of(&to.range, len)?;
        // SAFETY: only the runtime makes a `HostSpan`, and it neither writes nor frees those bytes
        // until an event after this copy is reached.
        unsafe {
            call!(self.context, cuMemcpyHtoDAsync_v2(target, from.as_ptr().cast(), len, self.raw.0))
        }
    }

    pub(super) fn download(&self, from: &Span<'_>, to: &HostSpan) -> Result<()> {
        let len = to.range.len();
        let source = from.memory.address_of(&from.range, len)?;
        // SAFETY: as for an upload, and until then it does not read them either.
        unsafe {
            call!(self.context, cuMemcpyDtoHAsync_v2(to.as_ptr().cast(), source, len, self.raw.0))
        }
    }

    pub(super) fn copy(&self, from: &Span<'_>, to: &Span<'_>) -> Result<()> {
        let len = to.range.len();
        let (source, target) =
            (from.memory.address_of(&from.range, len)?, to.memory.address_of(&to.range, len)?);
        let (there, here) = (from.memory.context, to.memory.context);
        // SAFETY: it touches only the GPUs' memory.
        unsafe {
            if ptr::eq(there, here) {
                call!(self.context, cuMemcpyDtoDAsync_v2(target, source, len, self.raw.0))
            } else {
                call!(
                    self.context,
                    cuMemcpyPeerAsync(target, here.raw.0, source, there.raw.0, len, self.raw.0)
                )
            }
        }
    }

    /// # Safety
    /// Each of `parameters` points to a value of the type that `function` declares for it.
    pub(super) unsafe fn launch(
        &self,
        function: &Function,
        Shape { blocks: [x, y, z], threads: [width, height, depth], shared_bytes }: Shape,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let (function, stream, parameters) = (function.0.0, self.raw.0, parameters.as_mut_ptr());
        // SAFETY: the driver copies the parameters before it returns, and checks the shape.
        unsafe {
            call!(
                self.context,
                cuLaunchKernel(
                    function,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    shared_bytes,
                    stream,
                    parameters,
                    null_mut()
                )
            )
        }
    }

    pub(super) fn record(&self) -> Result<CudaEvent> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(self.context, cuEventCreate(&mut raw, 0)) }?;
        let event = CudaEvent { context: self.context, raw: Handle(raw) };
        // SAFETY: both are alive, and of one context as they must be.
        unsafe { call!(self.context, cuEventRecord(raw, self.raw.0)) }.map(|()| event)
    }

    pub(super) fn wait(&self, event: &CudaEvent) -> Result<()> {
        // SAFETY: both are alive. The event may be of another context, and be destroyed afterwards.
        unsafe { call!(self.context, cuStreamWaitEvent(self.raw.0, event.raw.0, 0)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. The driver lets its work finish.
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
    pub(super) fn is_reached(&self) -> Result<bool> {
        self.context.bind()?;
        // SAFETY: the event is alive.
        match unsafe { status!(Driver, cuEventQuery(self.raw.0)) }? {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check(self.context.place, "cuEventQuery", status).map(|()| true),
        }
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(self.context, cuEventSynchronize(self.raw.0)) }
    }

    pub(super) fn until(&self, end: &Self) -> Result<Duration> {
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
        // SAFETY: it is destroyed once, which is allowed before it is reached.
        let _ = unsafe { call!(self.context, cuEventDestroy_v2(self.raw.0)) };
    }
}
