//! The package's ops inside PyTorch, on which nothing here has a compiled dependency.
//!
//! The Python in `registration` tells PyTorch's dispatcher of each op. The dispatcher then calls a [`Kernel`], which runs
//! the op on PyTorch's memory, streams and threads, and keeps no record of them.

mod allocator;
mod api;
mod gradient;
mod kernel;
mod layout;
mod shortcut;
mod task;

use opwright_runtime::{DType, Family, Place, Tensor};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use self::api::Torch;
use self::kernel::Kernel;
use self::shortcut::Shortcut;
use crate::classes::{TORCH_PARAMETER, TORCH_TENSOR};
use crate::dlpack::{Intent, gpu_of};
use crate::error::Result;
use crate::package::submodule;

/// The modules of the Python package `registration`, each after those that it imports.
const MODULES: [(&str, &str); 8] = [
    ("groups", include_str!("registration/groups.py")),
    ("spec", include_str!("registration/spec.py")),
    ("operators", include_str!("registration/operators.py")),
    ("autocast", include_str!("registration/autocast.py")),
    ("autograd", include_str!("registration/autograd.py")),
    ("batching", include_str!("registration/batching.py")),
    ("fake", include_str!("registration/fake.py")),
    ("library", include_str!("registration/library.py")),
];

/// Makes the package's ops those of PyTorch, and gives their namespace under `torch.ops`.
///
/// They then work under autograd, autocast, `vmap` and `torch.compile`, on PyTorch's memory and current stream.
#[pyfunction]
#[pyo3(pass_module)]
pub(crate) fn register_torch(native: &Bound<'_, PyModule>) -> PyResult<Py<PyAny>> {
    static NAMESPACE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = native.py();
    let register = || {
        let parent = format!("{}._torch", native.getattr("_package")?);
        let given = [
            ("_native", native.clone().into_any()),
            ("_Kernel", py.get_type::<Kernel>().into_any()),
            ("_Shortcut", py.get_type::<Shortcut>().into_any()),
        ];
        let mut last = submodule(py, &parent, include_str!("registration/__init__.py"), given)?;
        for (name, source) in MODULES {
            let given = [("__package__", parent.as_str().into_pyobject(py)?.into_any())];
            last = submodule(py, &format!("{parent}.{name}"), source, given)?;
        }
        last.call_method0("register").map(Bound::unbind)
    };
    Ok(NAMESPACE.get_or_try_init(py, register)?.clone_ref(py))
}

/// Imports an ordinary tensor of PyTorch's on the CPU, for one call to read. It gives `None` for any other value or use,
/// which takes the general import with its checks.
#[inline]
pub(crate) fn import(value: &Bound<'_, PyAny>, intent: Intent) -> Result<Option<Tensor>> {
    let py = value.py();
    if intent != Intent::Read
        || !(TORCH_TENSOR.is_type_of(value)? || TORCH_PARAMETER.is_type_of(value)?)
    {
        return Ok(None);
    }
    let torch = Torch::get(py)?;
    if value.getattr(intern!(py, "requires_grad"))?.is_truthy()? && torch.is_grad_enabled(py)?
        || value.call_method0(intern!(py, "is_neg"))?.is_truthy()?
    {
        return Ok(None);
    }
    let is_ordinary =
        |place, dtype: DType| place == Place::Cpu && dtype.family() != Family::Complex;
    Ok(torch.borrow_if(value, is_ordinary).ok().flatten())
}

/// If `source` is PyTorch's, makes its current stream, and not the host, wait for the package's uses of `imported`.
pub(crate) fn give_back_on_its_stream(source: &Bound<'_, PyAny>, imported: &Tensor) -> Result<()> {
    if TORCH_TENSOR.has_instance(source)?
        && let Some((gpu, holder)) = gpu_of(imported.place()?)?.zip(imported.holder())
    {
        holder.give_back_on(Torch::get(source.py())?.current_stream(source.py(), gpu)?);
    }
    Ok(())
}
