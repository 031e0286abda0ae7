//! Lends a tensor to another library.

use dlpark::metadata::Dynamic;
use dlpark::python::{CudaStreamRequest, ExportRequest};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use opwright_cuda::Cuda;
use opwright_runtime::Tensor;
use opwright_runtime::device::{self, Stream};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use super::exposure::Exposure;
use super::{
    DEFAULT_STREAM, IS_ON_BORROWED_STREAM, address, current_cuda_stream, data_type, device_of,
    gpu_of, place_of,
};
use crate::error::{Failure, Result};
use crate::gil;

/// It lasts until the consumer is done, but for work that is still queued on a GPU. The memory must not be reused
/// before that.
enum Loan {
    Host(Tensor),
    /// The consumer works on this stream.
    InOrder(Tensor, Stream),
    /// It works on a stream that may be gone by then.
    Apart(Tensor, &'static Cuda),
}

impl Drop for Loan {
    fn drop(&mut self) {
        // Either fails only once the GPU is lost.
        let _ = match self {
            Self::Host(_) => Ok(()),
            Self::InOrder(tensor, stream) => stream.scope(|| tensor.join_current_stream()),
            Self::Apart(_, gpu) => gpu.synchronize_all(),
        };
    }
}

/// Answers a call of `__dlpack__`.
pub(crate) fn export(
    py: Python<'_>,
    tensor: &Tensor,
    request: ExportRequest<'_>,
    copy: Option<bool>,
) -> Result<Py<PyAny>> {
    let place = tensor.place()?;
    let wanted = request.device().map_or(Ok(place), place_of)?;
    let copied = match (wanted == place, copy) {
        (true, None | Some(false)) => None,
        (true, Some(true)) => Some(gil::release_unless(false, py, || tensor.copy())?),
        (false, None | Some(true)) => Some(gil::release_unless(false, py, || tensor.to(wanted))?),
        (false, Some(false)) => {
            let message = format!("a tensor on {place} cannot reach {wanted} without a copy");
            return Err(PyBufferError::new_err(message).into());
        }
    };
    let tensor = copied.as_ref().unwrap_or(tensor);
    let mut access = DlpackFlags::empty();
    access.set(DlpackFlags::READ_ONLY, tensor.holder().is_some_and(|it| it.is_read_only()));
    let flags = if copied.is_some() { DlpackFlags::IS_COPIED } else { access };
    let legacy = || Ok(lend(py, tensor, &request)?.described(flags)?);
    let versioned = || Ok(lend(py, tensor, &request)?.described(flags)?);
    Ok(request.export_zero_copy(py, device_of(tensor)?, access, legacy, versioned)?)
}

fn lend(py: Python<'_>, tensor: &Tensor, request: &ExportRequest<'_>) -> Result<Loan> {
    let Some(index) = gpu_of(tensor.place()?)? else { return Ok(Loan::Host(tensor.clone())) };
    let (stream, handle) = current_cuda_stream(index)?;
    let consumer = match request.cuda_stream()? {
        CudaStreamRequest::Omitted | CudaStreamRequest::LegacyDefault => Some(DEFAULT_STREAM),
        CudaStreamRequest::Pointer(handle) => Some(handle),
        CudaStreamRequest::NoSync | CudaStreamRequest::PerThreadDefault => None,
    };
    tensor.join_current_stream()?;
    if IS_ON_BORROWED_STREAM.get() && consumer == Some(handle.addr()) {
        return Ok(Loan::InOrder(tensor.clone(), stream));
    }
    gil::release_unless(false, py, || tensor.wait())?;
    Ok(Loan::Apart(tensor.clone(), device::get(index)?))
}

impl Loan {
    #[expect(unsafe_code, reason = "DLPack takes memory as an address")]
    fn described<M: ManagedTensorBase>(self, flags: DlpackFlags) -> Result<Managed<M>> {
        let (Self::Host(tensor) | Self::InOrder(tensor, _) | Self::Apart(tensor, _)) = &self;
        let (data, device, dtype) =
            (address(tensor)?, device_of(tensor)?, data_type(tensor.dtype()));
        let exposure = Exposure::new(data.addr().wrapping_sub(tensor.offset()));
        let prepared = Dynamic::new(tensor.dims(), tensor.strides()).prepare_as::<M>();
        let mut described = prepared
            .map_err(|error| Failure::invalid(error.to_string()))?
            .initialize(Box::new((exposure, self)));
        described.set_data(data.cast()).set_device(device).set_dtype(dtype);
        // SAFETY: `export` claims `IS_COPIED` only for a copy that it has made and then drops, and leaves
        // out `READ_ONLY` only for a holder that may be written.
        unsafe { described.set_flags_unchecked(flags) };
        // SAFETY: it describes the tensor's elements, whose holder the loan keeps alive until the deleter runs.
        Ok(unsafe { described.finish() })
    }
}
