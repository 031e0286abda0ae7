//! Gradients of a Python function of tensors.

use std::iter::zip;

use opwright_runtime::autograd::Tape;
use opwright_runtime::{Tensor, ensure};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::aliases::Scope;
use crate::arguments::each;
use crate::call::in_op;
use crate::dlpack::Intent;
use crate::error::{Failure, Result};
use crate::tensor::{PyTensor, tensor};
use crate::{aliases, gil};

/// Calls `function(*parameters)`, and gives its result with the gradient for each parameter.
///
/// Without `seeds`, the result is one float. Otherwise `seeds` has a gradient, or None, for each tensor of the result.
#[pyfunction]
#[pyo3(signature = (function, parameters, seeds = None))]
pub(crate) fn gradients<'py>(
    function: &Bound<'py, PyAny>,
    parameters: &Bound<'py, PyAny>,
    seeds: Option<&Bound<'py, PyAny>>,
) -> Result<(Bound<'py, PyAny>, Vec<PyTensor>)> {
    in_op("gradients", || {
        let py = function.py();
        let read = |it: &Bound<'_, PyAny>| {
            Ok((tensor(it, Intent::Keep)?, !it.is_instance_of::<PyTensor>()))
        };
        let read = each(parameters, read).map_err(|failure| failure.in_argument("parameters"))?;
        let (parameters, are_imported): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        let seeds = seeds.map(|seeds| {
            each(seeds, |seed| (!seed.is_none()).then(|| tensor(seed, Intent::Read)).transpose())
        });
        let seeds = seeds.transpose().map_err(|failure| failure.in_argument("seeds"))?;

        let arguments = parameters.iter().map(|it| Bound::new(py, PyTensor(it.clone())));
        let arguments = arguments.collect::<PyResult<Vec<_>>>()?;
        let call = || -> Result<_> {
            zip(&parameters, are_imported).filter(|it| it.1).for_each(|it| Tape::claim(it.0));
            let result = function.call1(PyTuple::new(py, &arguments)?)?;
            Ok((tensors_in(&result, 2)?, result))
        };
        Scope::run(arguments.iter().map(Bound::get), |scope| {
            let (called, tape) = Tape::record(&parameters, || {
                scope.protect_constants();
                Ok(call())
            })?;
            let (outputs, result) = called?;
            scope.count_outside_writes()?;
            let found = gil::release_unless(false, py, || backward(tape, &outputs, seeds))?;
            Ok((result, found.into_iter().map(PyTensor).collect()))
        })
    })
}

/// A function gives what an op does: at most a tuple of lists.
fn tensors_in(result: &Bound<'_, PyAny>, depth: usize) -> Result<Vec<Tensor>> {
    if depth > 0 && (result.is_instance_of::<PyTuple>() || result.is_instance_of::<PyList>()) {
        return Ok(each(result, |item| tensors_in(item, depth - 1))?.concat());
    }
    if result.is_none() {
        return Ok(Vec::new());
    }
    // Any other library's tensor was made out of the tape's sight.
    let own = result.cast::<PyTensor>().map_err(|error| {
        Failure::expected("this package's `Tensor` as its result", result, error.into())
    });
    let output = own.and_then(|own| aliases::resolve(&own.get().0));
    Ok(vec![output.map_err(|failure| failure.in_argument("function"))?.into_owned()])
}

fn backward(
    tape: Tape,
    outputs: &[Tensor],
    seeds: Option<Vec<Option<Tensor>>>,
) -> opwright_runtime::Result<Vec<Tensor>> {
    let seeds = match (seeds, outputs) {
        (Some(seeds), _) => seeds,
        (None, [loss]) if loss.numel() == 1 => vec![Some(Tensor::ones(loss.dims(), loss.dtype())?)],
        (None, _) => Vec::new(),
    };
    let (expected, found) = (outputs.len(), seeds.len());
    let why = "the result is not one float";
    ensure!(expected == found, "seeds", "{why}, so expected {expected} of them, found {found}");
    let seeded = zip(outputs, &seeds).filter_map(|(output, seed)| Some((output, seed.as_ref()?)));
    tape.backward(&seeded.collect::<Vec<_>>())
}
