//! Sharing memory with other libraries.

mod export;
mod exposure;
mod import;
mod loans;
mod memory;
mod versions;

use std::ffi::c_void;
use std::ops::Range;

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code, DLDevice, DLDeviceType};
use opwright_cuda::Cuda;
use opwright_runtime::device::{self, Device, Stream};
use opwright_runtime::{DType, Family, Place, Tensor};

pub(crate) use export::export;
pub(crate) use exposure::is_exposed;
pub(crate) use import::{Intent, import};
pub(crate) use loans::take_back_loans;
pub(crate) use memory::Memory;
pub(crate) use versions::{increment_version, raise_version};

use crate::error::{Failure, Result};

/// What DLPack calls CUDA's default stream, which the driver takes too.
const DEFAULT_STREAM: usize = 1;

/// The `CUstream` that ops on GPU `index` are queued on.
fn current_cuda_stream(index: u16) -> Result<*mut c_void> {
    let stream = Stream::current(device::place_of::<Cuda>(index))?;
    let handle = || stream.native::<Cuda>().expect("it is a GPU's").handle();
    Ok(device::get::<Cuda>(index)?.in_context(handle)??)
}

/// `None` for the CPU.
pub(crate) fn gpu_of(place: Place) -> Result<Option<u16>> {
    match place {
        Place::Cpu => Ok(None),
        Place::Device(_, index) if place.kind() == Cuda::KIND => Ok(Some(index)),
        _ => Err(Failure::invalid(format!(
            "no other library can use memory on {place}; move the tensor with `to(\"cpu\")`"
        ))),
    }
}

pub(crate) fn device_of(tensor: &Tensor) -> Result<DLDevice> {
    Ok(gpu_of(tensor.place()?)?.map_or(DLDevice::CPU, |index| DLDevice::cuda(index.into())))
}

/// The place that is DLPack's `device`.
fn place_of(DLDevice { device_type, device_id }: DLDevice) -> Result<Place> {
    match (device_type, u16::try_from(device_id)) {
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Ok(Place::Cpu),
        (DLDeviceType::CUDA, Ok(index)) => Ok(device::place_of::<Cuda>(index)),
        _ => Err(Failure::invalid(format!(
            "expected memory of the CPU or of CUDA, found DLPack's device {device_id} of type {}",
            device_type.0
        ))),
    }
}

fn data_type(dtype: DType) -> DLDataType {
    let code = match (dtype, dtype.family()) {
        (DType::U8, _) => Code::UINT,
        (DType::BF16, _) => Code::BFLOAT,
        (_, Family::Bool) => Code::BOOL,
        (_, Family::Integer) => Code::INT,
        (_, Family::Float) => Code::FLOAT,
        (_, Family::Complex) => Code::COMPLEX,
    };
    DLDataType::scalar(code, 8 * dtype.size() as u8)
}

/// Where the first element of a dense tensor is.
pub(crate) fn address(tensor: &Tensor) -> Result<*mut u8> {
    match (gpu_of(tensor.place()?)?, tensor.holder().and_then(|holder| holder.as_ptr())) {
        (None, Some(start)) => Ok(start.wrapping_add(tensor.offset())),
        _ => Ok(Cuda::address(tensor)? as *mut u8),
    }
}

/// The addresses of all of its holder, if another library could have them too. CUDA's never coincide with the host's.
pub(crate) fn address_range(tensor: &Tensor) -> Option<Range<usize>> {
    let on_gpu = || {
        gpu_of(tensor.place().ok()?).ok()??;
        Some((Cuda::address(tensor).ok()? as usize).wrapping_sub(tensor.offset()))
    };
    let start = tensor.holder()?.address().or_else(on_gpu)?;
    Some(start..start + tensor.capacity())
}
