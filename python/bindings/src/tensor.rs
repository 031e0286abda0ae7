//! The class `Tensor`.

use opwright_runtime::{DType, Lod, Scalar, Tensor, autograd};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};

use crate::arguments::Value;
use crate::error::{Failure, Result, in_op};
use crate::{dlpack, gil};

/// Strided elements, on the CPU or on a device. `from_dlpack` makes one.
#[pyclass(frozen, name = "Tensor", module = "opwright")]
pub(crate) struct PyTensor(pub(crate) Tensor);

/// A tensor of this package, or whatever can lend its memory.
pub(crate) fn tensor(value: &Bound<'_, PyAny>) -> Result<Tensor> {
    value.cast::<PyTensor>().map_or_else(|_| dlpack::import(value), |own| Ok(own.get().0.clone()))
}

/// A tensor that shares the memory of `source`: a NumPy array, a PyTorch tensor, or anything else with `__dlpack__`.
#[pyfunction]
pub(crate) fn from_dlpack(source: &Bound<'_, PyAny>) -> Result<PyTensor> {
    in_op("from_dlpack", || tensor(source).map(PyTensor))
}

/// The right side of an operator.
enum Operand {
    Tensor(Tensor),
    Int(i64),
    Float(f64),
}

impl Operand {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        if !value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyFloat>() {
            return tensor(value).map(Self::Tensor);
        }
        Ok(match Scalar::of(value)? {
            Scalar::Float(number) => Self::Float(number),
            whole => Self::Int(whole.to()),
        })
    }
}

macro_rules! operate {
    ($name:literal, $own:ident, $other:ident, |$a:ident, $b:ident| $result:expr) => {
        in_op($name, || {
            let ($a, operand) = (&$own.0, Operand::of($other)?);
            let tensors = [$a].into_iter().chain(if let Operand::Tensor(it) = &operand {
                Some(it)
            } else {
                None
            });
            let result =
                gil::release_unless(gil::are_small(tensors), $other.py(), || match &operand {
                    Operand::Tensor($b) => $result,
                    &Operand::Int($b) => $result,
                    &Operand::Float($b) => $result,
                });
            Ok(Self(result?))
        })
    };
}

impl PyTensor {
    fn changed(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&Tensor) -> opwright_runtime::Result<Tensor> + Send,
    ) -> Result<Self> {
        Ok(Self(gil::release_unless(false, py, || change(&self.0))?))
    }

    fn only_element<T: Send>(
        &self,
        py: Python<'_>,
        dtype: DType,
        read: impl FnOnce(&Tensor) -> opwright_runtime::Result<T> + Send,
    ) -> Result<T> {
        Ok(gil::release_unless(false, py, || read(&self.0.to_dtype(dtype)?))?)
    }
}

#[pymethods]
impl PyTensor {
    /// So `array * tensor` is this package's op, as `tensor * array` is.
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
            let target = opwright_runtime::Place::of(place)
                .map_err(|failure| failure.in_argument("place"))?;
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
        in_op("detach", || self.changed(py, Tensor::detach))
    }

    /// The same elements in another shape: a view where the strides allow one.
    fn reshape(&self, shape: &Bound<'_, PyAny>) -> Result<Self> {
        in_op("reshape", || {
            let dims = Vec::of(shape).map_err(|failure| failure.in_argument("shape"))?;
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
            let mut tensor = self.0.clone();
            tensor.set_lod(Lod::new(
                Vec::of(levels).map_err(|failure| failure.in_argument("levels"))?,
            )?)?;
            Ok(Self(tensor))
        })
    }

    /// Whether it is contiguous, and shares its holder with none of `others`.
    fn _stands_alone(&self, others: Vec<PyRef<'_, Self>>) -> bool {
        self.0.is_contiguous()
            && self.0.offset() == 0
            && !others.iter().any(|other| other.0.is_shared_with(&self.0))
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
            if autograd::is_followed(&self.0) {
                return Err(Failure::invalid(
                    "its gradient cannot be followed outside this package; `detach` it, or use PyTorch's autograd",
                ));
            }
            let copied = copy.filter(|&copy| copy).map(|_| self.copy(py)).transpose()?;
            let request =
                dlpark::python::ExportRequest::parse(stream, max_version, dl_device, None)?;
            dlpack::export(py, &copied.as_ref().unwrap_or(self).0, &request)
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
        numpy.call_method(
            "array",
            (numpy.call_method1("from_dlpack", (this,))?, dtype),
            Some(&options),
        )
    }

    fn __bool__(&self, py: Python<'_>) -> Result<bool> {
        in_op("bool", || self.only_element(py, DType::Bool, Tensor::to_scalar))
    }

    fn __int__(&self, py: Python<'_>) -> Result<i64> {
        in_op("int", || self.only_element(py, DType::I64, Tensor::to_scalar))
    }

    fn __float__(&self, py: Python<'_>) -> Result<f64> {
        in_op("float", || self.only_element(py, DType::F64, Tensor::to_scalar))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        gil::release_unless(false, py, || self.0.to_string())
    }

    fn __add__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("add", self, other, |a, b| a + b)
    }

    fn __radd__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("add", self, other, |a, b| b + a)
    }

    fn __sub__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("subtract", self, other, |a, b| a - b)
    }

    fn __rsub__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("subtract", self, other, |a, b| b - a)
    }

    fn __mul__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("multiply", self, other, |a, b| a * b)
    }

    fn __rmul__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("multiply", self, other, |a, b| b * a)
    }

    fn __truediv__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("divide", self, other, |a, b| a / b)
    }

    fn __rtruediv__(&self, other: &Bound<'_, PyAny>) -> Result<Self> {
        operate!("divide", self, other, |a, b| b / a)
    }
}
