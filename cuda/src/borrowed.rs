//! The memory and the streams of other libraries in the process, which share each GPU's primary context.
#![expect(unsafe_code, reason = "only their handles are known")]

use std::ffi::c_void;

use opwright_runtime::device::Stream;
use opwright_runtime::memory::{Holder, Owner};
use opwright_runtime::{Result, Tensor};

use crate::arguments::address;
use crate::{Cuda, CudaMemory, CudaStream, driver};

impl Cuda {
    /// Returns a holder of memory on this GPU that `owner` keeps alive. `owner` is dropped with the last tensor, once
    /// the runtime's own streams are done with the memory.
    ///
    /// # Safety
    /// Until `owner` is dropped, the bytes must stay allocated, and be aligned for each dtype that they are read as.
    /// Their owner's uses must be ordered with the runtime's, and a call that writes them must not reach them through
    /// another holder.
    pub unsafe fn borrow_memory(&self, address: u64, bytes: usize, owner: Owner) -> Result<Holder> {
        let memory = CudaMemory::borrowed(self.context(), address, bytes, owner);
        Holder::borrowed::<Self>(self.context().place, memory, bytes)
    }

    /// The `CUstream` `handle` as a [borrowed stream](Stream::borrowed) that ops can be queued on.
    ///
    /// A kernel's [`Failure`](crate::Failure) in external work is reported by [`Cuda::check_external_work`].
    ///
    /// # Safety
    /// `handle` must be a stream of this GPU's primary context, which outlives the result and its clones.
    pub unsafe fn borrow_stream(&self, handle: *mut c_void) -> Result<Stream> {
        let context = self.context();
        let native = || CudaStream::new(driver::Stream::borrowed(context));
        let stream = Stream::borrowed::<Self>(context.place, native)?;
        // SAFETY: the caller vouches for the handle.
        unsafe { stream.native::<Self>().expect("it is this GPU's").raw.point_at(handle) };
        Ok(stream)
    }

    /// Returns the error of a kernel that has failed in [external work](Stream::borrowed) on this GPU, once. It waits for
    /// nothing, so it knows only of the kernels that have run.
    pub fn check_external_work(&self) -> Result<()> {
        self.mailbox.collect()
    }

    /// Runs `body` with this GPU's context current, and then restores the thread's own, which another library takes
    /// for its current device.
    pub fn in_context<R>(&self, body: impl FnOnce() -> R) -> Result<R> {
        self.context().bind().map(|_bound| body())
    }

    /// Makes `stream`, and not the host, wait for all that any library in the process has queued on its GPU.
    pub fn wait_for_all(stream: &CudaStream) -> Result<()> {
        stream.raw.wait(&stream.raw.context.record_all()?)
    }

    /// The `CUdeviceptr` of the first element of a dense tensor on a GPU.
    pub fn address(tensor: &Tensor) -> Result<u64> {
        tensor.elements_on::<Self>().map(|elements| address(&elements))
    }

    /// Blocks until the GPU has done all that any library in the process has queued.
    pub fn synchronize_all(&self) -> Result<()> {
        self.context().synchronize()
    }
}

impl CudaStream {
    /// Whether this is another library's stream, which that library is capturing into a CUDA graph.
    pub fn is_captured_by_owner(&self) -> Result<bool> {
        self.raw.is_captured_by_owner()
    }
}
