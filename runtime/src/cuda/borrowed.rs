//! The memory and the streams of other libraries in the process, which share each GPU's primary context.
#![expect(unsafe_code, reason = "only their handles are known")]

use std::ffi::c_void;

use super::arguments::address_of;
use super::driver::{self, Handle};
use super::{Cuda, CudaMemory, CudaStream};
use crate::device::{Context, Stream};
use crate::error::Result;
use crate::memory::{Holder, Owner};
use crate::tensor::Tensor;

impl Cuda {
    /// A holder of memory on this GPU that `owner` keeps alive. That is dropped with the last tensor, once the
    /// runtime's own streams are done with it.
    ///
    /// # Safety
    /// Until then the bytes must stay allocated, and be aligned for each dtype that they are read as. Their owner's
    /// uses must be ordered with the runtime's, and a call that writes them must not reach them through another holder.
    pub unsafe fn borrow_memory(&self, address: u64, bytes: usize, owner: Owner) -> Result<Holder> {
        let context = self.context();
        Holder::borrowed(
            context.place,
            Box::new(CudaMemory::borrowed(context, address, bytes, owner)),
            bytes,
        )
    }

    /// The `CUstream` `handle` as a stream that ops can be queued on.
    ///
    /// # Safety
    /// It must be a stream of this GPU's primary context that is never destroyed, as those of PyTorch are not.
    pub unsafe fn borrow_stream(&self, handle: *mut c_void) -> Result<Stream> {
        let context = self.context();
        let native = || {
            Box::new(CudaStream::new(driver::Stream { context, raw: Handle(handle.cast()) })) as _
        };
        Ok(Stream::borrowed(Context::of(context.place)?, handle.addr(), native))
    }

    /// The `CUdeviceptr` of the first element of a dense tensor on a GPU.
    pub fn address(tensor: &Tensor) -> Result<u64> {
        tensor.readable().and_then(|_| address_of(tensor))
    }

    /// Blocks until the GPU has done all that any library in the process has queued.
    pub fn synchronize_all(&self) -> Result<()> {
        self.context().synchronize()
    }
}
