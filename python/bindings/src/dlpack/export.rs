//! Lends a tensor to another library.

use dlpark::metadata::Dynamic;
use dlpark::python::ExportRequest;
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use opwright_runtime::Tensor;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use super::exposure::Exposure;
use super::loans::Loan;
use super::{address, data_type, device_of, gpu_of, place_of};
use crate::error::{Failure, Result};
use crate::gil;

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
    let legacy = || Ok(lend(py, tensor)?.described(flags)?);
    let versioned = || Ok(lend(py, tensor)?.described(flags)?);
    Ok(request.export_zero_copy(py, device_of(tensor)?, access, legacy, versioned)?)
}

/// The host waits for a tensor on a GPU, so that a failure of its work is raised here, and any stream may then use it.
fn lend(py: Python<'_>, tensor: &Tensor) -> Result<Loan> {
    if gpu_of(tensor.place()?)?.is_some() {
        gil::release_unless(false, py, || {
            tensor.join_current_stream().and_then(|()| tensor.wait())
        })?;
    }
    Ok(Loan(tensor.clone()))
}

impl Loan {
    #[expect(unsafe_code, reason = "DLPack takes memory as an address")]
    fn described<M: ManagedTensorBase>(self, flags: DlpackFlags) -> Result<Managed<M>> {
        let tensor = &self.0;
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
