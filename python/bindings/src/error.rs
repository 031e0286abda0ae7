//! Every failure as the package's one exception.

use std::panic::{AssertUnwindSafe, catch_unwind};

use opwright_runtime as runtime;
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;

pyo3::create_exception!(
    opwright,
    Error,
    PyException,
    "A call has failed. The message names the op, the argument and the cause."
);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) enum Failure {
    Own(runtime::Error),
    /// One that is not ours to change: that of a function that we have called, or an interrupt.
    Python(PyErr),
}

impl Failure {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Own(runtime::Error::invalid(message))
    }

    /// Python has refused to convert `found`.
    pub(crate) fn expected(what: &str, found: &Bound<'_, PyAny>, refusal: PyErr) -> Self {
        let py = found.py();
        if !refusal.is_instance_of::<PyException>(py) {
            return Self::Python(refusal);
        }
        let name =
            found.get_type().name().map_or_else(|_| "another type".into(), |name| name.to_string());
        // A type error says no more than the name of the type does.
        if refusal.is_instance_of::<PyTypeError>(py) {
            return Self::invalid(format!("expected {what}, found {name}"));
        }
        // PyTorch appends a C++ backtrace.
        let cause = refusal.value(py).to_string();
        Self::invalid(format!(
            "expected {what}, found {name}: {}",
            cause.lines().next().unwrap_or_default()
        ))
    }

    pub(crate) fn in_argument(self, argument: &'static str) -> Self {
        if let Self::Own(error) = self { Self::Own(error.in_argument(argument)) } else { self }
    }

    fn in_op(self, op: &'static str) -> Self {
        if let Self::Own(error) = self { Self::Own(error.in_op(op)) } else { self }
    }
}

/// The error for a refused request for `count` items.
pub(crate) fn out_of_memory<T>(count: usize) -> Failure {
    let bytes = count.saturating_mul(size_of::<T>());
    Failure::Own(runtime::Cause::OutOfMemory { place: runtime::Place::Cpu, bytes }.into())
}

/// As `Vec::with_capacity`, which would abort the process.
pub(crate) fn reserved<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| out_of_memory::<T>(count))?;
    Ok(items)
}

impl From<runtime::Error> for Failure {
    fn from(error: runtime::Error) -> Self {
        Self::Own(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Own(error) => Error::new_err(error.to_string()),
            Failure::Python(error) => error,
        }
    }
}

/// Runs `body`, and names `op` in its error. A kernel's panic is an error too.
#[inline]
pub(crate) fn naming<T>(op: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref().copied());
        Err(Failure::invalid(format!("it panicked: {}", message.unwrap_or("no message"))))
    });
    result.map_err(|failure| failure.in_op(op))
}
