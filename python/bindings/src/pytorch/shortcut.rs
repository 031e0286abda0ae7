//! The kernel for PyTorch's autograd keys. A call that needs no gradient goes from there straight to the op, which
//! spares it a second trip through the dispatcher and any Python.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::api::Torch;
use super::kernel::Kernel;
use crate::classes::TORCH_TENSOR;
use crate::error::Result;

#[pyclass(frozen, module = "opwright")]
pub(super) struct Shortcut {
    kernel: Py<Kernel>,
    /// Takes the bits of a set of dispatch keys, and tells whether nothing comes between autograd and the kernel.
    are_plain: Py<PyAny>,
    /// The module that knows whether forward-mode differentiation is on.
    forward_ad: Py<PyModule>,
    /// Takes any other call, with its set of keys first.
    otherwise: Py<PyAny>,
}

#[pymethods]
impl Shortcut {
    #[new]
    fn new(
        py: Python<'_>,
        kernel: Py<Kernel>,
        are_plain: Py<PyAny>,
        otherwise: Py<PyAny>,
    ) -> PyResult<Self> {
        let forward_ad = py.import("torch.autograd.forward_ad")?.unbind();
        Ok(Self { kernel, are_plain, forward_ad, otherwise })
    }

    #[pyo3(signature = (*keys_and_arguments))]
    fn __call__(&self, keys_and_arguments: &Bound<'_, PyTuple>) -> Result<Py<PyAny>> {
        let (py, all) = (keys_and_arguments.py(), Vec::from_iter(keys_and_arguments));
        match all.split_first() {
            Some((keys, arguments)) if self.applies(keys, arguments)? => {
                self.kernel.get().run(py, arguments, false)
            }
            _ => Ok(self.otherwise.call1(py, keys_and_arguments)?),
        }
    }
}

impl Shortcut {
    fn applies(&self, keys: &Bound<'_, PyAny>, arguments: &[Bound<'_, PyAny>]) -> PyResult<bool> {
        let py = keys.py();
        let dual_level: i64 =
            self.forward_ad.getattr(py, intern!(py, "_current_level"))?.extract(py)?;
        Ok(dual_level < 0
            && !(any_requires_grad(arguments)? && Torch::get(py)?.is_grad_enabled(py)?)
            && self
                .are_plain
                .call1(py, (keys.call_method0(intern!(py, "raw_repr"))?,))?
                .is_truthy(py)?)
    }
}

fn any_requires_grad(values: &[Bound<'_, PyAny>]) -> PyResult<bool> {
    for value in values {
        let requires_grad = match value.cast::<PyList>() {
            Ok(list) => any_requires_grad(&Vec::from_iter(list))?,
            Err(_) => {
                TORCH_TENSOR.has_instance(value)?
                    && value.getattr(intern!(value.py(), "requires_grad"))?.is_truthy()?
            }
        };
        if requires_grad {
            return Ok(true);
        }
    }
    Ok(false)
}
