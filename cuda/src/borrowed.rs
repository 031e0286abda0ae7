//! The memory and the streams of other libraries in the process, which share each GPU's primary context.
#![expect(unsafe_code, reason = "only their handles are known")]

use std::ffi::c_void;

use opwright_runtime::device::Stream;
use opwright_runtime::memory::{Holder, Owner};
use opwright_runtime::{Result, Tensor};

use crate::arguments::address;
use crate::driver::{self, Handle};
use crate::{Cuda, CudaMemory, CudaStream};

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

    /// The `CUstream` `handle` as a stream that ops can be queued on.
    ///
    /// # Safety
    /// `handle` must be a stream of this GPU's primary context that is never destroyed. PyTorch's streams are such.
    pub unsafe fn borrow_stream(&self, handle: *mut c_void) -> Result<Stream> {
        let context = self.context();
        let native = || CudaStream::new(driver::Stream { context, raw: Handle(handle.cast()) });
        Stream::borrowed::<Self>(context.place, handle.addr(), native)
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
