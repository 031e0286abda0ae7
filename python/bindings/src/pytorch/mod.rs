//! The package's ops inside PyTorch, on which nothing here has a compiled dependency.
//!
//! The Python in `registration` tells PyTorch's dispatcher of each op. The dispatcher then calls a [`Kernel`], which runs
//! the op on PyTorch's memory, streams and threads, and keeps no record of them.

mod allocator;
mod api;
mod autograd;
mod delivery;
mod direct;
mod gradient;
mod kernel;
mod key;
mod layout;
mod memo;
mod recent;
mod saving;
mod task;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use self::autograd::Rule;
pub(crate) use self::direct::{
    check_untransformed, hand_over_imports, hand_over_later, lending_stream, look_up, may_have_memo,
};
use self::kernel::Kernel;
pub(crate) use self::key::Key;
pub(crate) use self::memo::{Lookup, Memos, watch};
use crate::package::submodule;

/// The modules of the Python package `registration`, each after those that it imports.
const MODULES: [(&str, &str); 10] = [
    ("groups", include_str!("registration/groups.py")),
    ("spec", include_str!("registration/spec.py")),
    ("operators", include_str!("registration/operators.py")),
    ("autocast", include_str!("registration/autocast.py")),
    ("autograd", include_str!("registration/autograd.py")),
    ("batching", include_str!("registration/batching.py")),
    ("caches", include_str!("registration/caches.py")),
    ("sizes", include_str!("registration/sizes.py")),
    ("fake", include_str!("registration/fake.py")),
    ("library", include_str!("registration/library.py")),
];

/// Gives the package's module what registration needs, but exports only [`register_torch`].
pub(crate) fn add_to(
    native: &Bound<'_, PyModule>,
    package: &str,
    namespaces: Vec<Bound<'_, PyModule>>,
) -> PyResult<()> {
    native.setattr("_package", package)?;
    native.setattr("_namespaces", namespaces)?;
    native.setattr("_Kernel", native.py().get_type::<Kernel>())?;
    native.setattr("_Rule", native.py().get_type::<Rule>())?;
    native.add_function(wrap_pyfunction!(register_torch, native)?)
}

/// Makes the package's ops those of PyTorch, and gives their namespace under `torch.ops`.
///
/// They then work under autograd, autocast, `vmap` and `torch.compile`, on PyTorch's memory and current stream.
#[pyfunction]
#[pyo3(pass_module)]
fn register_torch(native: &Bound<'_, PyModule>) -> PyResult<Py<PyAny>> {
    static NAMESPACE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = native.py();
    let register = || {
        let parent = format!("{}._torch", native.getattr("_package")?);
        let given = [("_native", native.clone().into_any())];
        let mut last = submodule(py, &parent, include_str!("registration/__init__.py"), given)?;
        for (name, source) in MODULES {
            let given = [("__package__", parent.as_str().into_pyobject(py)?.into_any())];
            last = submodule(py, &format!("{parent}.{name}"), source, given)?;
        }
        last.call_method0("register").map(Bound::unbind)
    };
    Ok(NAMESPACE.get_or_try_init(py, register)?.clone_ref(py))
}
