//! Operators whose left operand is NumPy's or PyTorch's.
//!
//! Left alone, both libraries hand `a -= tensor` to the tensor's `__rsub__`, and Python then rebinds `a` and writes
//! nothing. Only their protocols for overriding functions show that the operator was in place.

use opwright_runtime::dispatch::Operator;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use super::PyTensor;
use super::operators::{NAMES, Side, assign, binary};
use crate::classes::{NUMPY_ARRAY, NUMPY_SCALAR};
use crate::error::Result;

/// An operator is this package's op, so that a gradient passes. NumPy computes any other call, on arrays.
pub(super) fn array_ufunc<'py>(
    ufunc: &Bound<'py, PyAny>,
    method: &str,
    inputs: &Bound<'py, PyTuple>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    let py = ufunc.py();
    if method == "__call__"
        && let Some(operator) = operator_of_ufunc(name_of(ufunc)?.to_str()?)
        && let Ok((left, right)) = inputs.extract::<(Bound<'_, PyAny>, Bound<'_, PyTensor>)>()
        && (NUMPY_ARRAY.has_instance(&left)? || NUMPY_SCALAR.has_instance(&left)?)
    {
        match options.filter(|options| !options.is_empty()) {
            None => {
                // NumPy turns a scalar into an array of rank 0 before it compares.
                let is_scalar = operator.is_comparison()
                    && NUMPY_ARRAY.is_type_of(&left)?
                    && left.getattr("ndim")?.eq(0)?;
                let left = if is_scalar { left.get_item(())? } else { left };
                let result = binary(operator, &right.get().0, Side::Right, &left)?;
                return Ok(Bound::new(py, result)?.into_any());
            }
            Some(options) if operator.can_assign() && only_write_to(options, &left)? => {
                return assign(operator, &left, &right).map(|()| left);
            }
            Some(_) => {}
        }
    }

    let converted = PyDict::new(py);
    for (name, value) in options.into_iter().flatten() {
        // NumPy would write a tensor without its lock, and unseen by any tape.
        if let Ok(out) = value.cast::<PyTuple>()
            && out.iter().any(|it| it.is_instance_of::<PyTensor>())
        {
            return Ok(py.NotImplemented().into_bound(py));
        }
        converted.set_item(name, as_array(value)?)?;
    }
    let inputs = inputs.iter().map(as_array).collect::<PyResult<Vec<_>>>()?;
    Ok(ufunc.call_method(method, PyTuple::new(py, inputs)?, Some(&converted))?)
}

/// An in-place operator is this package's op. PyTorch refuses any other call, or hands it to a reflected operator.
pub(super) fn torch_function<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyAny>,
    options: Option<&Bound<'py, PyDict>>,
) -> Result<Bound<'py, PyAny>> {
    if let Some(operator) = operator_of_torch_method(name_of(function)?.to_str()?)
        && options.is_none_or(|options| options.is_empty())
        && let Ok((target, right)) = arguments.extract::<(Bound<'_, PyAny>, Bound<'_, PyAny>)>()
    {
        return assign(operator, &target, &right).map(|()| target);
    }
    Ok(function.py().NotImplemented().into_bound(function.py()))
}

fn name_of<'py>(function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyString>> {
    function.getattr(intern!(function.py(), "__name__"))?.str()
}

fn operator_of_ufunc(name: &str) -> Option<Operator> {
    NAMES.iter().find(|(.., ufuncs)| ufuncs.contains(&name)).map(|&(operator, ..)| operator)
}

/// PyTorch reports an in-place operator under its own name, or under that of the method behind it.
fn operator_of_torch_method(name: &str) -> Option<Operator> {
    Some(match name {
        "add_" | "__iadd__" => Operator::Add,
        "sub_" | "__isub__" => Operator::Sub,
        "mul_" | "__imul__" => Operator::Mul,
        "div_" | "__idiv__" | "__itruediv__" => Operator::Div,
        "pow_" | "__ipow__" => Operator::Pow,
        "bitwise_and_" | "__iand__" => Operator::And,
        "bitwise_or_" | "__ior__" => Operator::Or,
        "bitwise_xor_" | "__ixor__" => Operator::Xor,
        _ => return None,
    })
}

/// Whether a ufunc's options are `out=(target,)` alone, as an in-place operator's are.
fn only_write_to(options: &Bound<'_, PyDict>, target: &Bound<'_, PyAny>) -> PyResult<bool> {
    let out = options.get_item(intern!(options.py(), "out"))?.filter(|_| options.len() == 1);
    out.map_or(Ok(false), |out| Ok(out.get_item(0)?.is(target)))
}

fn as_array(value: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    if value.is_instance_of::<PyTensor>() { value.call_method0("__array__") } else { Ok(value) }
}
