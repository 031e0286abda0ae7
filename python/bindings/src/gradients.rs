//! Gradients of a Python function of tensors.

use opwright_runtime::autograd::Tape;
use opwright_runtime::{Tensor, ensure};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::arguments::each;
use crate::error::{Result, in_op};
use crate::gil;
use crate::tensor::{PyTensor, tensor};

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
        let parameters =
            each(parameters, tensor).map_err(|failure| failure.in_argument("parameters"))?;
        let seeds = seeds
            .map(|seeds| each(seeds, |seed| (!seed.is_none()).then(|| tensor(seed)).transpose()));
        let seeds = seeds.transpose().map_err(|failure| failure.in_argument("seeds"))?;

        let arguments = PyTuple::new(py, parameters.iter().cloned().map(PyTensor))?;
        let (result, tape) = Tape::record(&parameters, || Ok(function.call1(arguments)))?;
        let result = result?;
        let outputs = tensors_in(&result, 2)?;
        Ok((
            result,
            gil::release_unless(false, py, || backward(tape, &outputs, seeds))?
                .into_iter()
                .map(PyTensor)
                .collect(),
        ))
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
        crate::error::Failure::expected(
            "this package's `Tensor` as its result",
            result,
            error.into(),
        )
    });
    Ok(vec![own.map_err(|failure| failure.in_argument("function"))?.get().0.clone()])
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
    ensure!(
        expected == found,
        "seeds",
        "the result is not one float, so expected {expected} of them, found {found}"
    );
    tape.backward(
        &outputs
            .iter()
            .zip(&seeds)
            .filter_map(|(output, seed)| Some((output, seed.as_ref()?)))
            .collect::<Vec<_>>(),
    )
}
