//! Classes of NumPy and PyTorch. The package imports neither: until a program has, it has no instances of them.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};

pub(crate) static NUMPY_ARRAY: Class = Class::new("numpy", "ndarray");
pub(crate) static NUMPY_SCALAR: Class = Class::new("numpy", "generic");
pub(crate) static NUMPY_BOOL: Class = Class::new("numpy", "bool_");
pub(crate) static NUMPY_COMPLEX: Class = Class::new("numpy", "complexfloating");
pub(crate) static MASKED_ARRAY: Class = Class::new("numpy.ma", "MaskedArray");
pub(crate) static TORCH_DTYPE: Class = Class::new("torch", "dtype");
pub(crate) static TORCH_TENSOR: Class = Class::new("torch", "Tensor");

pub(crate) struct Class {
    module: &'static str,
    name: &'static str,
    found: PyOnceLock<Py<PyType>>,
}

impl Class {
    const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, found: PyOnceLock::new() }
    }

    /// Whether `value` is of this class, or of a subclass.
    pub(crate) fn has_instance(&self, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.get(value.py())?.map_or(Ok(false), |class| value.get_type().is_subclass(class))
    }

    /// Whether `value` is of this very class.
    pub(crate) fn is_type_of(&self, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(self.get(value.py())?.is_some_and(|class| value.is_exact_instance(class)))
    }

    fn get<'py>(&self, py: Python<'py>) -> PyResult<Option<&Bound<'py, PyType>>> {
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        if self.found.get(py).is_none()
            && let Some(module) = MODULES.import(py, "sys", "modules")?.get_item(self.module)?
            && let Some(class) = module.getattr_opt(self.name)?
            && let Ok(class) = class.cast_into::<PyType>()
        {
            self.found.get_or_init(py, || class.unbind());
        }
        Ok(self.found.get(py).map(|class| class.bind(py)))
    }
}
