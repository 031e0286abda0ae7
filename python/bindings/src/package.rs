//! Puts a package together. Its Python code is in the library, so a crate of ops needs no Python files.

use std::ffi::CString;

use opwright_runtime::random;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::arguments::Value;
use crate::call::in_op;
use crate::error::{Error, Result};
use crate::function::{Function, PyFunction};
use crate::tensor::{PyTensor, from_dlpack};
use crate::{gil, gradients, pytorch};

/// The ops of the spec's root, or of one submodule.
#[derive(Debug)]
pub struct Namespace {
    /// `None` for the root.
    pub module: Option<&'static str>,
    /// Python that defines a function for each item of `_functions`.
    pub source: &'static str,
    /// Each form of each op.
    pub functions: &'static [Function],
}

/// Makes `native` the package `name`. The root comes first among `namespaces`.
pub fn fill(
    native: &Bound<'_, PyModule>,
    name: &str,
    namespaces: &'static [Namespace],
) -> PyResult<()> {
    let py = native.py();
    native.add_class::<PyTensor>()?;
    native.add("Error", py.get_type::<Error>())?;
    // A pickle finds a class by its module, and each package has classes of its own.
    for class in [py.get_type::<PyTensor>(), py.get_type::<Error>()] {
        class.setattr("__module__", name)?;
    }
    native.add_function(wrap_pyfunction!(from_dlpack, native)?)?;
    native.add_function(wrap_pyfunction!(gradients::gradients, native)?)?;
    native.add_function(wrap_pyfunction!(set_seed, native)?)?;

    // Python skips an entry that is no path too.
    let folders = py.import("sys")?.getattr("path")?.try_iter()?;
    opwright_cuda::search_wheels(folders.filter_map(|folder| folder.ok()?.extract().ok()));

    let mut modules: Vec<Bound<'_, PyModule>> = Vec::new();
    for Namespace { module, source, functions } in namespaces {
        let path =
            module.map_or_else(|| format!("{name}.ops"), |module| format!("{name}.ops.{module}"));
        let functions =
            functions.iter().map(PyFunction::new).collect::<Vec<_>>().into_pyobject(py)?;
        let given = [("_functions", functions), ("Tensor", native.getattr("Tensor")?)];
        let ops = submodule(py, &path, source, given)?;
        match module.zip(modules.first()) {
            Some((module, root)) => root.setattr(module, &ops)?,
            None => native.add("ops", &ops)?,
        }
        modules.push(ops);
    }

    pytorch::add_to(native, name, modules)?;

    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        let before = wrap_pyfunction!(gil::finish_calls_before_fork, native)?;
        register.call((), Some(&[("before", before)].into_py_dict(py)?))?;
    }
    Ok(())
}

/// Runs `source` as the module `name`, which starts with the `given` names.
pub(crate) fn submodule<'py>(
    py: Python<'py>,
    name: &str,
    source: &str,
    given: impl IntoIterator<Item = (&'static str, Bound<'py, PyAny>)>,
) -> PyResult<Bound<'py, PyModule>> {
    let module = PyModule::new(py, name)?;
    given.into_iter().try_for_each(|(name, value)| module.setattr(name, value))?;
    py.import("sys")?.getattr("modules")?.cast_into::<PyDict>()?.set_item(name, &module)?;
    py.run(&CString::new(source)?, Some(&module.dict()), None).map(|()| module)
}

/// Restarts the random numbers of the package's ops.
#[pyfunction]
fn set_seed(seed: &Bound<'_, PyAny>) -> Result<()> {
    in_op("set_seed", || u64::of(seed).map(random::set_seed))
}
