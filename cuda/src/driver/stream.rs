//! Streams and events.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};
use opwright_runtime::device::HostSpan;
use opwright_runtime::{Error, Result};

use super::{Context, CudaMemory, Function, Handle, LIBRARY, Shape};
use crate::library::{allocating, call, status};

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) context: &'static Context,
    raw: AtomicPtr<sys::CUstream_st>,
    /// Whether this stands for other libraries' streams, one after another.
    pub(crate) is_borrowed: bool,
}

type Span<'a> = opwright_runtime::device::Span<'a, CudaMemory>;

impl Stream {
    /// Makes a stand-in for other libraries' streams, which is at first CUDA's legacy default stream.
    pub(crate) fn borrowed(context: &'static Context) -> Self {
        Self { context, raw: AtomicPtr::default(), is_borrowed: true }
    }

    /// # Safety
    /// `raw` is a stream of this context, which lives for as long as `self` is used for it.
    pub(crate) unsafe fn point_at(&self, raw: *mut c_void) {
        self.raw.store(raw.cast(), Relaxed);
    }

    pub(crate) fn raw(&self) -> sys::CUstream {
        self.raw.load(Relaxed)
    }

    /// Whether the library that owns this stream is capturing it into a CUDA graph.
    pub(crate) fn is_captured_by_owner(&self) -> Result<bool> {
        // The driver writes the number of a status, and 0 stands for no capture.
        let mut status = 0u32;
        if self.is_borrowed {
            // SAFETY: the stream is alive, and the pointer is to a local of the enum's size.
            unsafe {
                call!(self.context, cuStreamIsCapturing(self.raw(), (&raw mut status).cast()))
            }?;
        }
        Ok(status != 0)
    }

    /// A replay of another library's graph would repeat a copy long after its pinned memory has been reused, and waiting
    /// for an event would spoil the capture.
    fn check_may_reach_host(&self) -> Result<()> {
        if self.is_captured_by_owner()? {
            let cause = "it involves the host, which a CUDA graph cannot capture";
            return Err(Error::unsupported(cause));
        }
        Ok(())
    }

    pub(crate) fn clear(&self, memory: &CudaMemory) -> Result<()> {
        // SAFETY: the call writes only the GPU's memory.
        unsafe { call!(self.context, cuMemsetD8Async(memory.start, 0, memory.bytes, self.raw())) }
    }

    pub(crate) fn upload(&self, from: &HostSpan, to: &Span<'_>) -> Result<()> {
        self.check_may_reach_host()?;
        let len = from.len();
        let target = to.memory.address_of(&to.range, len)?;
        // SAFETY: only the runtime makes a `HostSpan`, and it neither writes nor frees those bytes
        // until an event after this copy is reached.
        unsafe {
            call!(self.context, cuMemcpyHtoDAsync_v2(target, from.as_ptr().cast(), len, self.raw()))
        }
    }

    pub(crate) fn download(&self, from: &Span<'_>, to: &HostSpan) -> Result<()> {
        self.check_may_reach_host()?;
        let len = to.len();
        let source = from.memory.address_of(&from.range, len)?;
        // SAFETY: only the runtime makes a `HostSpan`, and it neither uses nor frees those bytes until an event after
        // this copy is reached.
        unsafe {
            call!(self.context, cuMemcpyDtoHAsync_v2(to.as_ptr().cast(), source, len, self.raw()))
        }
    }

    pub(crate) fn copy(&self, from: &Span<'_>, to: &Span<'_>) -> Result<()> {
        let len = to.range.len();
        let source = from.memory.address_of(&from.range, len)?;
        let target = to.memory.address_of(&to.range, len)?;
        let (there, here, stream) =
            (from.memory.context.raw.0, to.memory.context.raw.0, self.raw());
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
        let (function, stream, parameters) = (function.0.0, self.raw(), parameters.as_mut_ptr());
        let extra = null_mut();
        // SAFETY: the driver copies the parameters before it returns, and checks the shape.
        let launch = || unsafe {
            status!(cuLaunchKernel(
                function, x, y, z, width, height, depth, shared, stream, parameters, extra
            ))
        };
        // A function belongs to one context. So if another library has made a different one current, the driver
        // refuses the launch and queues nothing, and the second attempt binds first.
        if self.context.was_current() && launch()?.is_success() {
            return Ok(());
        }
        self.context.with_room(launch)
    }

    pub(crate) fn record(&self) -> Result<CudaEvent> {
        self.check_may_reach_host()?;
        let event = CudaEvent::new(self.context)?;
        // SAFETY: the event and the stream are alive, and of one context as they must be.
        unsafe { call!(self.context, cuEventRecord(event.raw.0, self.raw())) }.map(|()| event)
    }

    pub(crate) fn wait(&self, event: &CudaEvent) -> Result<()> {
        // SAFETY: the stream and the event are alive. The event may be of another context, and be destroyed afterwards.
        unsafe { call!(self.context, cuStreamWaitEvent(self.raw(), event.raw.0, 0)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: the stream is destroyed once. The driver lets its work finish.
            let _ = unsafe { call!(self.context, cuStreamDestroy_v2(self.raw())) };
        }
    }
}

/// A position in a stream of a GPU.
#[derive(Debug)]
pub struct CudaEvent {
    context: &'static Context,
    raw: Handle<sys::CUevent_st>,
}

impl CudaEvent {
    fn new(context: &'static Context) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(context, cuEventCreate(&mut raw, 0)) }?;
        Ok(Self { context, raw: Handle(raw) })
    }

    pub(crate) fn is_reached(&self) -> Result<bool> {
        let _bound = self.context.bind()?;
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

impl Context {
    /// Creates a stream that waits for no other.
    pub(crate) fn create_stream(&'static self) -> Result<Stream> {
        self.stream_with(sys::CUstream_flags::CU_STREAM_NON_BLOCKING)
    }

    /// Creates a stream that keeps order with CUDA's legacy default stream.
    pub(crate) fn create_blocking_stream(&'static self) -> Result<Stream> {
        self.stream_with(sys::CUstream_flags::CU_STREAM_DEFAULT)
    }

    fn stream_with(&'static self, flags: sys::CUstream_flags) -> Result<Stream> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { allocating!(self, cuStreamCreate(&mut raw, flags as u32)) }?;
        Ok(Stream { context: self, raw: raw.into(), is_borrowed: false })
    }

    /// Records an event after all the work that any library has queued on any stream of the context.
    pub(crate) fn record_all(&'static self) -> Result<CudaEvent> {
        let event = CudaEvent::new(self)?;
        // SAFETY: the event is alive, and of this context. A stream capture would refuse the call, and be spoiled.
        self.between_captures(|| unsafe {
            call!(self, cuCtxRecordEvent(self.raw.0, event.raw.0))
        })?;
        Ok(event)
    }
}
