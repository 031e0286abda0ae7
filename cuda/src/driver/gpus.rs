//! The GPUs that the driver shows. Asking about one does not open it.

use std::ffi::{CStr, c_int};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use opwright_runtime::device::place_of;
use opwright_runtime::{Place, Result};

use super::LIBRARY;
use crate::Cuda;
use crate::library::status;

/// What the driver says of one GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// The GPU's place, such as `cuda:0`.
    pub place: Place,
    /// The name of the GPU's model.
    pub name: String,
    /// The compute capability: 90 for `sm_90`.
    pub architecture: u32,
    /// The size of the GPU's whole memory, in bytes.
    pub memory: usize,
    pub(super) handle: sys::CUdevice,
}

/// Each GPU that the driver shows, whether or not the other libraries are there.
pub fn gpus() -> Result<Vec<Gpu>> {
    (0..count(place_of::<Cuda>(0))?).map(Gpu::at).collect()
}

/// Initialises the driver, and returns the number of GPUs. An error names `place`.
pub(crate) fn count(place: Place) -> Result<u16> {
    let mut count = 0;
    // SAFETY: the flags must be 0, and the pointer is to a local.
    unsafe {
        match status!(cuInit(0))? {
            status if status.is(CUresult::CUDA_ERROR_NO_DEVICE as _) => return Ok(0),
            status => status.check(place)?,
        }
        status!(cuDeviceGetCount(&mut count))?.check(place)?;
    }
    Ok(count as u16)
}

impl Gpu {
    /// Asks the driver about GPU `index`, which is below [`count`].
    pub(super) fn at(index: u16) -> Result<Self> {
        let place = place_of::<Cuda>(index);
        let (mut handle, mut major, mut minor, mut memory, mut name) = (0, 0, 0, 0, [0u8; 256]);
        let room = name.len() as c_int;
        // SAFETY: the driver is initialised, and the pointers are to locals of the sizes given.
        unsafe {
            status!(cuDeviceGet(&mut handle, index.into()))?.check(place)?;
            for (value, attribute) in [
                (&mut major, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                (&mut minor, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            ] {
                status!(cuDeviceGetAttribute(value, attribute, handle))?.check(place)?;
            }
            status!(cuDeviceTotalMem_v2(&mut memory, handle))?.check(place)?;
            status!(cuDeviceGetName(name.as_mut_ptr().cast(), room, handle))?.check(place)?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        Ok(Self { place, name, architecture: (10 * major + minor) as u32, memory, handle })
    }
}
