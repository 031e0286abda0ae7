//! Borrows another library's tensor.
#![expect(unsafe_code, reason = "DLPack gives memory as an address")]

use std::ffi::c_void;

use dlpark::DlpackFlags;
use dlpark::ffi::DLDevice;
use dlpark::python::consumer::stream::cuda;
use dlpark::python::{DlpackStream, ImportRequest, ImportedDlpack, StreamArg, from_dlpack};
use opwright_cuda::Cuda;
use opwright_runtime::Tensor;
use opwright_runtime::device::{self, Stream};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyString};

use super::exposure::Exposure;
use super::memory::Memory;
use super::versions::Registration;
use super::{DEFAULT_STREAM, current_cuda_stream, gpu_of, place_of};
use crate::classes::{MASKED_ARRAY, NUMPY_ARRAY, TORCH_TENSOR};
use crate::error::{Failure, Result};
use crate::pytorch;

struct CudaStream(*mut c_void);

// SAFETY: it is the current stream of the GPU that it is given for, which is never destroyed.
unsafe impl DlpackStream for CudaStream {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(cuda(self.0))
    }

    unsafe fn wait_for_producer(&self, _: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        Ok(producer.addr().max(DEFAULT_STREAM) == self.0.addr())
    }
}

/// What may happen to an import.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// One call reads it.
    Read,
    /// One call reads it, and may give a view of it, which is then kept.
    View,
    /// It outlives the call, and a later one may write it.
    Keep,
    /// The call writes it, for the caller to find the result in its source.
    Write,
}

pub(crate) fn import(source: &Bound<'_, PyAny>, intent: Intent) -> Result<Tensor> {
    let refusal = |failure| match failure {
        Failure::Python(error) => refusal(source, error),
        own => own,
    };
    let is_array = NUMPY_ARRAY.is_type_of(source)?;
    if !is_array && let Some(detached) = check_plain(source).map_err(refusal)? {
        return import(&detached, intent);
    }
    let mut exported = Exported::by(source)?;
    let is_torch = !is_array && intent != Intent::Read && TORCH_TENSOR.has_instance(source)?;
    if intent == Intent::Write && !is_array && !is_torch {
        exported.check_shared_with(source)?;
    }
    let lender = exported.lender.take().filter(|_| intent != Intent::Keep);
    let tensor = exported.borrow(is_torch.then_some(source))?;
    lender.into_iter().for_each(|stream| pytorch::hand_over_later(&tensor, stream));
    Ok(tensor)
}

fn refusal(source: &Bound<'_, PyAny>, error: PyErr) -> Failure {
    Failure::expected("a tensor, or an array with `__dlpack__`", source, error)
}

/// DLPack cannot carry a mask or these of PyTorch's flags, and their producers do not always refuse them.
///
/// Under `no_grad` no gradient is lost, so it gives the detached tensor to import, which shares the source's version.
fn check_plain<'py>(source: &Bound<'py, PyAny>) -> Result<Option<Bound<'py, PyAny>>> {
    let py = source.py();
    pytorch::check_untransformed(source)?;
    let cause = match source.getattr_opt(intern!(py, "requires_grad"))? {
        Some(requires_grad) if requires_grad.is_truthy()? => {
            if TORCH_TENSOR.has_instance(source)?
                && !py.import("torch")?.call_method0("is_grad_enabled")?.is_truthy()?
            {
                return Ok(Some(source.call_method0("detach")?));
            }
            "it requires a gradient, which would be lost; `detach` it, use `no_grad`, or call the op through `register_torch`"
        }
        Some(_) => {
            check_resolved(source, intern!(py, "is_conj"), "resolve_conj")?;
            return check_resolved(source, intern!(py, "is_neg"), "resolve_neg").map(|()| None);
        }
        None if MASKED_ARRAY.has_instance(source)? => {
            "it has a mask, which would be lost; call its `filled` or `compressed`"
        }
        None => return Ok(None),
    };
    Err(Failure::invalid(cause))
}

/// Refuses a view of PyTorch's whose method `flag` says that a sign is still to be applied.
fn check_resolved(view: &Bound<'_, PyAny>, flag: &Bound<'_, PyString>, remedy: &str) -> Result<()> {
    if view.getattr_opt(flag)?.map_or(Ok(false), |flag| flag.call0()?.is_truthy())? {
        let message = format!("its memory does not hold its values; call its `{remedy}`");
        return Err(Failure::invalid(message));
    }
    Ok(())
}

/// What a producer has handed over.
struct Exported {
    managed: ImportedDlpack,
    /// Whether the producer has been told of our stream.
    is_ordered: bool,
    /// Whether the source is a bare capsule, which is used up and has no memory of its own to show a write.
    is_capsule: bool,
    /// PyTorch's current stream, if the source is one of its tensors on a GPU.
    lender: Option<Stream>,
}

impl Exported {
    fn by(source: &Bound<'_, PyAny>) -> Result<Self> {
        let refusal = |error| refusal(source, error);
        let request = ImportRequest::new(source.as_borrowed()).map_err(refusal)?;
        let gpu = request.device().map_or(Ok(None), |device| gpu_of(place_of(device)?))?;
        let lender = gpu.map_or(Ok(None), |gpu| pytorch::lending_stream(source, gpu))?;
        let stream = gpu.map(current_cuda_stream).transpose()?.map(CudaStream);
        let (managed, is_ordered) = match request.import(stream.as_ref().map(|it| it as _), None) {
            // Before DLPack 1.0, as in NumPy 1, a producer took no `max_version`.
            Err(error) if error.is_instance_of::<PyTypeError>(source.py()) => {
                let capsule = source.call_method0("__dlpack__").map_err(refusal)?;
                (from_dlpack(capsule.as_borrowed(), None, None).map_err(refusal)?, false)
            }
            managed => (managed.map_err(refusal)?, stream.is_some()),
        };
        Ok(Self {
            managed,
            is_ordered,
            lender,
            is_capsule: source.is_exact_instance_of::<PyCapsule>(),
        })
    }

    fn memory(&self) -> Result<Memory> {
        Memory::of(self.managed.validate())
    }

    /// Whether the producer says that a write would miss its own memory.
    fn is_copy(&self) -> bool {
        !self.is_capsule && self.managed.flags().contains(DlpackFlags::IS_COPIED)
    }

    /// Not every producer says that it has made a copy. But if it has, a second export lies elsewhere.
    fn check_shared_with(&self, source: &Bound<'_, PyAny>) -> Result<()> {
        let address = |exported: &Self| exported.memory().map(|memory| memory.address());
        if self.is_copy() || !self.is_capsule && address(self)? != address(&Self::by(source)?)? {
            let message = "it exports a copy of its memory, so a write would be lost";
            return Err(Failure::invalid(message));
        }
        Ok(())
    }

    /// Writes to the result raise the version of `torch_source`.
    fn borrow(self, torch_source: Option<&Bound<'_, PyAny>>) -> Result<Tensor> {
        let memory = self.memory()?;
        let is_read_only = self.managed.flags().contains(DlpackFlags::READ_ONLY) || self.is_copy();
        let Some(address) = memory.address() else { return memory.into_empty() };
        let gpu = gpu_of(memory.place)?.map(device::get::<Cuda>).transpose()?;
        if let Some(gpu) = gpu.filter(|_| !self.is_ordered) {
            gpu.synchronize_all()?;
        }
        let registration = torch_source.map(|source| Registration::new(address, source));
        let exposure = gpu.map(|_| Exposure::new(address));
        let owner = Box::new((registration, exposure, self.managed.into_deleter()));
        // SAFETY: the producer vouches for the bytes until the deleter runs.
        let tensor = unsafe { memory.into_tensor(owner) }?;
        if is_read_only {
            tensor.holder().inspect(|holder| holder.make_read_only());
        }
        // Another stream must wait for what the producer has had this one wait for.
        tensor.join_current_stream()?;
        Ok(tensor)
    }
}
