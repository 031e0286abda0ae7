//! The class `Tensor`.

mod operators;
mod overrides;
mod pickle;

use std::borrow::Cow;

use dlpark::python::ExportRequest;
use opwright_runtime::dispatch::Operator;
use opwright_runtime::{DType, Family, Lod, Place, Scalar, Tensor, c128, ensure};
use pyo3::IntoPyObjectExt;
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyInt, PyTuple, PyType};

use crate::arguments::Value;
use crate::call::in_op;
use crate::dlpack::Intent;
use crate::error::{Failure, Result};
use crate::{aliases, dlpack, gil};
use operators::{Side, assign, binary, compare, refuse_modulus, unary};

/// Strided elements, on the CPU or on a device. `from_dlpack` makes one.
#[pyclass(frozen, name = "Tensor", module = "opwright")]
pub(crate) struct PyTensor(pub(crate) Tensor);

/// A tensor of this package, or whatever can lend its memory.
#[inline]
pub(crate) fn tensor(value: &Bound<'_, PyAny>, intent: Intent) -> Result<Tensor> {
    let read = || match value.cast::<PyTensor>() {
        Ok(own) => Ok(own.get().0.clone()),
        Err(_) => dlpack::import(value, intent),
    };
    if !aliases::is_any_scope_open() {
        return read();
    }
    let tensor = read()?;
    aliases::resolve(&tensor).map(Cow::into_owned)
}

/// As [`tensor`] for one that is only read, without cloning one of this package.
#[inline]
fn borrowed<'a>(value: &'a Bound<'_, PyAny>) -> Result<Cow<'a, Tensor>> {
    match value.cast::<PyTensor>() {
        Ok(own) => aliases::resolve(&own.get().0),
        Err(_) => tensor(value, Intent::Read).map(Cow::Owned),
    }
}

/// A tensor that shares the memory of `source`: a NumPy array, a PyTorch tensor, or anything else with `__dlpack__`.
#[pyfunction]
pub(crate) fn from_dlpack(source: &Bound<'_, PyAny>) -> Result<PyTensor> {
    in_op("from_dlpack", || tensor(source, Intent::Keep).map(PyTensor))
}

/// `shape`, with the size that makes it hold `numel` elements in place of a -1.
fn infer_dims(shape: &[i64], numel: usize) -> opwright_runtime::Result<Vec<usize>> {
    let unknown = shape.iter().filter(|&&size| size == -1).count();
    let is_valid = unknown <= 1 && shape.iter().all(|&size| size >= -1);
    ensure!(is_valid, "shape", "expected sizes of at least 0 and at most one -1, found {shape:?}");
    let known =
        shape.iter().filter_map(|&size| usize::try_from(size).ok()).fold(1, usize::saturating_mul);
    let fits = unknown == 0 || known > 0 && numel.is_multiple_of(known);
    ensure!(fits, "shape", "no single size for the -1 makes {shape:?} hold {numel} elements");
    Ok(shape.iter().map(|&size| usize::try_from(size).unwrap_or_else(|_| numel / known)).collect())
}

impl PyTensor {
    fn changed(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&Tensor) -> opwright_runtime::Result<Tensor> + Send,
    ) -> Result<Self> {
        let tensor = aliases::resolve(&self.0)?;
        Ok(Self(gil::release_unless(false, py, || change(&tensor))?))
    }

    /// Its only element.
    fn item(&self, py: Python<'_>) -> Result<Scalar> {
        let tensor = &self.0;
        let read = || match tensor.dtype().family() {
            Family::Bool => tensor.to_scalar().map(Scalar::Bool),
            Family::Integer => tensor.to_dtype(DType::I64)?.to_scalar().map(Scalar::Int),
            Family::Float => tensor.to_dtype(DType::F64)?.to_scalar().map(Scalar::Float),
            Family::Complex => tensor.to_dtype(DType::C128)?.to_scalar().map(Scalar::Complex),
        };
        Ok(gil::release_unless(false, py, read)?)
    }

    fn real_item(&self, py: Python<'_>) -> Result<Scalar> {
        match self.item(py)? {
            Scalar::Complex(_) => {
                Err(Failure::invalid(format!("expected a real number, found {}", self.0.dtype())))
            }
            real => Ok(real),
        }
    }
}

fn to_python(py: Python<'_>, number: Scalar) -> PyResult<Bound<'_, PyAny>> {
    match number {
        Scalar::Bool(it) => it.into_bound_py_any(py),
        Scalar::Int(it) => it.into_bound_py_any(py),
        Scalar::Float(it) => it.into_bound_py_any(py),
        Scalar::Complex(it) => Ok(PyComplex::from_doubles(py, it.re, it.im).into_any()),
    }
}

#[pymethods]
impl PyTensor {
    /// So `matrix * tensor` and the like are this package's ops, for classes that do not ask `__array_ufunc__`.
    #[classattr]
    #[pyo3(name = "__array_priority__")]
    const ARRAY_PRIORITY: f64 = 1000.0;

    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.dims())
    }

    /// The name of the element type, such as `float32`.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    /// Where the memory is, such as `cpu` or `cuda:0`.
    #[getter]
    fn place(&self) -> Result<String> {
        Ok(self.0.place()?.to_string())
    }

    /// This tensor if it is in `place`, else a copy there.
    fn to(&self, place: &Bound<'_, PyAny>) -> Result<Self> {
        in_op("to", || {
            let target = Place::of(place).map_err(|failure| failure.in_argument("place"))?;
            self.changed(place.py(), |tensor| tensor.to(target))
        })
    }

    /// A contiguous copy.
    fn copy(&self, py: Python<'_>) -> Result<Self> {
        in_op("copy", || {
            self.changed(py, |tensor| {
                if tensor.is_contiguous() { tensor.copy() } else { tensor.contiguous() }
            })
        })
    }

    /// A copy through which no gradient passes.
    fn detach(&self, py: Python<'_>) -> Result<Self> {
        in_op("detach", || Ok(Self(gil::release_unless(false, py, || self.0.detach())?)))
    }

    /// The same elements in another shape: a view where the strides allow one. One size may be -1.
    fn reshape(&self, shape: &Bound<'_, PyAny>) -> Result<Self> {
        in_op("reshape", || {
            let sizes = Vec::of(shape).map_err(|failure| failure.in_argument("shape"))?;
            let dims = infer_dims(&sizes, self.0.numel())?;
            self.changed(shape.py(), |tensor| tensor.reshape(&dims))
        })
    }

    /// A view with two axes swapped.
    fn transpose(&self, a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> Result<Self> {
        in_op("transpose", || Ok(Self(self.0.transpose(i64::of(a)?, i64::of(b)?)?)))
    }

    /// A view whose rows are grouped into sequences. Each level lists offsets into the next.
    fn with_lod(&self, levels: &Bound<'_, PyAny>) -> Result<Self> {
        in_op("with_lod", || {
            let levels = Vec::of(levels).map_err(|failure| failure.in_argument("levels"))?;
            let mut tensor = self.0.clone();
            tensor.set_lod(Lod::new(levels)?)?;
            Ok(Self(tensor))
        })
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__(
        &self,
        py: Python<'_>,
        stream: Option<&Bound<'_, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> Result<Py<PyAny>> {
        in_op("__dlpack__", || {
            aliases::check_may_leave(self)?;
            aliases::note_export(&self.0)?;
            let request = ExportRequest::parse(stream, max_version, dl_device, None)?;
            dlpack::export(py, &self.0, request, copy)
        })
    }

    fn __dlpack_device__(&self) -> Result<(u32, i32)> {
        in_op("__dlpack_device__", || Ok(dlpack::device_of(&self.0)?.into()))
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (numpy, options) = (this.py().import("numpy")?, PyDict::new(this.py()));
        options.set_item("copy", copy)?;
        let shared = numpy.call_method1("from_dlpack", (this,))?;
        numpy.call_method("array", (shared, dtype), Some(&options))
    }

    #[pyo3(signature = (ufunc, method, /, *inputs, **options))]
    fn __array_ufunc__<'py>(
        &self,
        ufunc: &Bound<'py, PyAny>,
        method: &str,
        inputs: &Bound<'py, PyTuple>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        overrides::array_ufunc(ufunc, method, inputs, options)
    }

    #[classmethod]
    #[pyo3(signature = (function, _types, args, kwargs = None))]
    fn __torch_function__<'py>(
        _class: &Bound<'py, PyType>,
        function: &Bound<'py, PyAny>,
        _types: &Bound<'py, PyAny>,
        args: &Bound<'py, PyAny>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        overrides::torch_function(function, args, kwargs)
    }

    fn __copy__(&self, py: Python<'_>) -> Result<Self> {
        self.copy(py)
    }

    fn __deepcopy__(&self, memo: &Bound<'_, PyAny>) -> Result<Self> {
        self.copy(memo.py())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyAny>, (pickle::State,))> {
        in_op("pickle", || {
            aliases::check_may_leave(self)?;
            Ok((py.get_type::<Self>().getattr("_unpickle")?, (pickle::state(py, &self.0)?,)))
        })
    }

    #[classmethod]
    fn _unpickle(class: &Bound<'_, PyType>, state: pickle::State) -> Result<Self> {
        in_op("unpickle", || pickle::restore(class.py(), state).map(Self))
    }

    fn __bool__(&self, py: Python<'_>) -> Result<bool> {
        in_op("bool", || Ok(self.item(py)?.to()))
    }

    fn __int__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        in_op("int", || match self.real_item(py)? {
            Scalar::Float(number) if !number.is_finite() => {
                Err(Failure::invalid(format!("expected a finite number, found {number}")))
            }
            number => Ok(py.get_type::<PyInt>().call1((to_python(py, number)?,))?),
        })
    }

    fn __float__(&self, py: Python<'_>) -> Result<f64> {
        in_op("float", || Ok(self.real_item(py)?.to()))
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        in_op("complex", || Ok(to_python(py, Scalar::Complex(self.item(py)?.to::<c128>()))?))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        gil::release_unless(false, py, || self.0.to_string())
    }

    /// With a format, such as `.2f`, its only element.
    fn __format__(&self, py: Python<'_>, format: &str) -> Result<String> {
        if format.is_empty() {
            return Ok(self.__repr__(py));
        }
        in_op("format", || {
            Ok(to_python(py, self.item(py)?)?.call_method1("__format__", (format,))?.extract()?)
        })
    }

    /// By identity, as PyTorch's is, so that a tensor can be the key of its optimiser's state.
    fn __hash__(this: &Bound<'_, Self>) -> usize {
        this.as_ptr().addr() / align_of::<Self>()
    }

    fn __richcmp__(&self, other: &Bound<'_, PyAny>, comparison: CompareOp) -> Result<Py<PyAny>> {
        compare(comparison, &self.0, other)
    }

    fn __neg__(&self, py: Python<'_>) -> Result<Self> {
        unary(py, "neg", |operators| operators.neg, &self.0)
    }

    fn __pos__(&self, py: Python<'_>) -> Result<Self> {
        self.copy(py)
    }

    fn __abs__(&self, py: Python<'_>) -> Result<Self> {
        unary(py, "abs", |operators| operators.abs, &self.0)
    }

    fn __add__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Add, &self.0, Side::Left, other)
    }

    fn __radd__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Add, &self.0, Side::Right, other)
    }

    fn __iadd__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::Add, this, other)
    }

    fn __sub__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Sub, &self.0, Side::Left, other)
    }

    fn __rsub__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Sub, &self.0, Side::Right, other)
    }

    fn __isub__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::Sub, this, other)
    }

    fn __mul__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Mul, &self.0, Side::Left, other)
    }

    fn __rmul__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Mul, &self.0, Side::Right, other)
    }

    fn __imul__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::Mul, this, other)
    }

    fn __truediv__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Div, &self.0, Side::Left, other)
    }

    fn __rtruediv__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Div, &self.0, Side::Right, other)
    }

    fn __itruediv__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::Div, this, other)
    }

    fn __pow__(
        &self,
        other: &Bound<'_, PyAny>,
        modulus: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        refuse_modulus(modulus)?;
        binary(Operator::Pow, &self.0, Side::Left, other)
    }

    fn __rpow__(
        &self,
        other: &Bound<'_, PyAny>,
        modulus: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        refuse_modulus(modulus)?;
        binary(Operator::Pow, &self.0, Side::Right, other)
    }

    fn __ipow__(
        this: &Bound<'_, Self>,
        other: &Bound<'_, PyAny>,
        modulus: Option<&Bound<'_, PyAny>>,
    ) -> Result<()> {
        refuse_modulus(modulus)?;
        assign(Operator::Pow, this, other)
    }

    fn __invert__(&self, py: Python<'_>) -> Result<Self> {
        unary(py, "logical_not", |operators| operators.not, &self.0)
    }

    fn __and__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::And, &self.0, Side::Left, other)
    }

    fn __rand__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::And, &self.0, Side::Right, other)
    }

    fn __iand__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::And, this, other)
    }

    fn __or__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Or, &self.0, Side::Left, other)
    }

    fn __ror__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Or, &self.0, Side::Right, other)
    }

    fn __ior__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::Or, this, other)
    }

    fn __xor__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Xor, &self.0, Side::Left, other)
    }

    fn __rxor__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::Xor, &self.0, Side::Right, other)
    }

    fn __ixor__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::Xor, this, other)
    }

    fn __matmul__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::MatMul, &self.0, Side::Left, other)
    }

    fn __rmatmul__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        binary(Operator::MatMul, &self.0, Side::Right, other)
    }

    /// It raises, where Python would otherwise rebind the name and write nothing.
    fn __imatmul__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> Result<()> {
        assign(Operator::MatMul, this, other)
    }
}
