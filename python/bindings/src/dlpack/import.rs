//! Borrows another library's tensor.
#![expect(unsafe_code, reason = "DLPack gives memory as an address")]

use std::ffi::c_void;
use std::ptr::NonNull;

use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::python::consumer::stream::cuda;
use dlpark::python::{DlpackStream, ImportRequest, ImportedDlpack, StreamArg, from_dlpack};
use dlpark::{DlpackFlags, TensorRef};
use opwright_runtime::cuda::Cuda;
use opwright_runtime::memory::{Allocator, Holder};
use opwright_runtime::{DType, Meta, Place, Tensor, device};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

use super::{DEFAULT_STREAM, current_cuda_stream, data_type};
use crate::error::{Failure, Result};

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

pub(crate) fn import(source: &Bound<'_, PyAny>) -> Result<Tensor> {
    let refusal =
        |error| Failure::expected("a tensor, or an array with `__dlpack__`", source, error);
    check_plain(source).map_err(refusal)??;
    let request = ImportRequest::new(source.as_borrowed()).map_err(refusal)?;
    let gpu = request.device().ok().map(gpu_of).transpose()?.flatten();
    let stream = gpu.map(current_cuda_stream).transpose()?.map(|(_, handle)| CudaStream(handle));
    match request.import(stream.as_ref().map(|it| it as _), None) {
        // Before DLPack 1.0, as in NumPy 1, a producer took no `max_version`.
        Err(error) if error.is_instance_of::<PyTypeError>(source.py()) => {
            let capsule = source.call_method0("__dlpack__").map_err(refusal)?;
            borrow(from_dlpack(capsule.as_borrowed(), None, None).map_err(refusal)?, false)
        }
        imported => borrow(imported.map_err(refusal)?, stream.is_some()),
    }
}

/// DLPack cannot say what these of PyTorch's flags do, and PyTorch does not always refuse them.
fn check_plain(source: &Bound<'_, PyAny>) -> PyResult<Result<()>> {
    let py = source.py();
    let Some(requires_grad) = source.getattr_opt(intern!(py, "requires_grad"))? else {
        return Ok(Ok(()));
    };
    if requires_grad.is_truthy()? {
        return Ok(Err(Failure::invalid(
            "it requires a gradient, which would be lost; `detach` it, or call the op through `register_torch`",
        )));
    }
    for (flag, remedy) in
        [(intern!(py, "is_conj"), "resolve_conj"), (intern!(py, "is_neg"), "resolve_neg")]
    {
        if source.getattr_opt(flag)?.map_or(Ok(false), |flag| flag.call0()?.is_truthy())? {
            return Ok(Err(Failure::invalid(format!(
                "its memory does not hold its values; call its `{remedy}`"
            ))));
        }
    }
    Ok(Ok(()))
}

/// `None` for the host.
fn gpu_of(DLDevice { device_type, device_id }: DLDevice) -> Result<Option<u16>> {
    match (device_type, u16::try_from(device_id)) {
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Ok(None),
        (DLDeviceType::CUDA, Ok(index)) => Ok(Some(index)),
        _ => Err(Failure::invalid(format!(
            "expected memory of the CPU or of CUDA, found DLPack's device {device_id} of type {}",
            device_type.0
        ))),
    }
}

/// Unless it `is_ordered`, the producer has not been told of our stream.
fn borrow(imported: ImportedDlpack, is_ordered: bool) -> Result<Tensor> {
    let described = imported
        .validate()
        .map_err(|error| Failure::invalid(format!("its DLPack description is faulty: {error}")))?;
    let (gpu, is_read_only) =
        (gpu_of(described.device())?, imported.flags().contains(DlpackFlags::READ_ONLY));
    let (meta, strides) = geometry(&described)?;
    if meta.numel() == 0 {
        return Ok(Tensor::new_in(
            &Allocator::of(gpu.map_or(Place::Cpu, device::place_of::<Cuda>))?,
            meta,
        )?);
    }
    let (start, offset, len) = window(&described, &meta, &strides)?;
    let owner = Box::new(imported.into_deleter());
    // SAFETY: the producer vouches for the bytes until the deleter runs, and `window` has checked their alignment.
    // `Function::separate` keeps a call from writing them while it reaches them through another holder. Other threads
    // are the program's to keep apart, as they are with any array in Python.
    let holder = unsafe {
        match gpu.map(device::get::<Cuda>).transpose()? {
            None => Holder::from_raw_parts(NonNull::slice_from_raw_parts(start, len), owner),
            Some(gpu) if is_ordered => gpu.borrow_memory(start.addr().get() as u64, len, owner)?,
            Some(gpu) => gpu
                .synchronize_all()
                .and_then(|()| gpu.borrow_memory(start.addr().get() as u64, len, owner))?,
        }
    };
    if is_read_only {
        holder.make_read_only();
    }
    let tensor = Tensor::from_holder(holder, meta, &strides, offset)?;
    // Another stream must wait for what the producer has had this one wait for.
    tensor.join_current_stream()?;
    Ok(tensor)
}

fn geometry(described: &TensorRef<'_>) -> Result<(Meta, Vec<isize>)> {
    let found = described.dtype();
    let dtype =
        DType::ALL.into_iter().find(|&dtype| data_type(dtype).matches(found)).ok_or_else(|| {
            let names: Vec<_> = DType::ALL.map(DType::name).into();
            Failure::invalid(format!(
                "expected one of {}; found DLPack's type {} of {} bits",
                names.join(", "),
                found.code.0,
                found.bits
            ))
        })?;
    let meta =
        Meta::new(&described.shape().iter().map(|&dim| dim as usize).collect::<Vec<_>>(), dtype)?;
    let strides = match described.strides() {
        Some(strides) => strides.iter().map(|&stride| stride as isize).collect(),
        None => opwright_runtime::Layout::RowMajor.strides(meta.dims()).to_vec(),
    };
    Ok((meta, strides))
}

/// The bytes from the lowest element to the highest: their start, where the first element is in them, and how many.
fn window(
    described: &TensorRef<'_>,
    meta: &Meta,
    strides: &[isize],
) -> Result<(NonNull<u8>, usize, usize)> {
    let (size, data) = (meta.dtype().size() as i128, described.data_ptr().cast_mut().cast::<u8>());
    let reaches = || {
        meta.dims().iter().zip(strides).map(|(&dim, &stride)| (dim as i128 - 1) * stride as i128)
    };
    let [below, above] = [-1, 1].map(|sign| {
        reaches()
            .map(|reach| (sign * reach).max(0))
            .fold(0, i128::saturating_add)
            .saturating_mul(size)
    });
    let (shift, len) = (
        i128::from(described.byte_offset()) - below,
        below.saturating_add(above).saturating_add(size),
    );
    let lowest = data.addr() as i128 + shift;
    if data.is_null() || lowest <= 0 || lowest.saturating_add(len) > isize::MAX as i128 {
        return Err(Failure::invalid("its elements are not in memory"));
    }
    if lowest % meta.dtype().alignment() as i128 != 0 {
        return Err(Failure::invalid(format!(
            "its memory is not aligned for {}; copy it",
            meta.dtype()
        )));
    }
    let start = NonNull::new(data.wrapping_offset(shift as isize)).expect("it is above 0");
    Ok((start, below as usize, len as usize))
}
