//! From Python's values to an op's arguments.

use opwright_runtime::dispatch::Flag;
use opwright_runtime::kernel::erased::{Attr, Group};
use opwright_runtime::{DType, Layout, Place, Scalar, c128};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyTuple};

use crate::classes::{NUMPY_BOOL, NUMPY_COMPLEX, NUMPY_SCALAR, TORCH_DTYPE};
use crate::error::{Failure, Result, reserved};
use crate::tensor::PyTensor;

/// A tensor argument.
#[derive(Debug)]
pub struct Parameter {
    /// Its name in the spec.
    pub name: &'static str,
    /// Whether it takes a list of tensors.
    pub is_list: bool,
    /// Whether it takes None.
    pub is_optional: bool,
    /// Whether the call may write it.
    pub is_written: bool,
    /// Whether the call is sure to, as an in-place form is.
    pub is_overwritten: bool,
    /// Whether it is broadcast against others and promoted with them. Unless it is written, it then takes a number.
    pub is_operand: bool,
    /// Which conversions the spec allows.
    pub flag: Flag,
}

impl Parameter {
    pub(crate) fn read<T>(
        &self,
        value: &Bound<'_, PyAny>,
        item: impl Fn(&Bound<'_, PyAny>) -> Result<T>,
    ) -> Result<Group<T>> {
        let group = match () {
            () if self.is_optional && value.is_none() => Ok(Group::Absent),
            () if self.is_list => each(value, item).map(Group::List),
            () => item(value).map(Group::One),
        };
        group.map_err(|failure| failure.in_argument(self.name))
    }
}

/// Any other argument.
#[derive(Debug)]
pub struct Attribute {
    name: &'static str,
    read: fn(&Bound<'_, PyAny>) -> Result<Attr<'static>>,
}

impl Attribute {
    pub(crate) fn read(&self, value: &Bound<'_, PyAny>) -> Result<Attr<'static>> {
        (self.read)(value).map_err(|failure| failure.in_argument(self.name))
    }
}

/// An attribute that Rust takes as a `T`.
#[expect(private_bounds, reason = "only generated code names the types")]
pub const fn attribute<T: ToAttr>(name: &'static str) -> Attribute {
    Attribute { name, read: T::read }
}

/// A list or a tuple. Any other sequence could be a tensor or a string, or have no end.
pub(crate) fn each<T>(
    value: &Bound<'_, PyAny>,
    item: impl Fn(&Bound<'_, PyAny>) -> Result<T>,
) -> Result<Vec<T>> {
    let items = match value.cast::<PyList>() {
        // Unlike `to_tuple`, this does not panic when memory runs out.
        Ok(list) => list.as_sequence().to_tuple()?,
        Err(_) => value
            .cast::<PyTuple>()
            .cloned()
            .map_err(|error| Failure::expected("a list", value, error.into()))?,
    };
    let mut values = reserved(items.len())?;
    for it in items.iter_borrowed() {
        values.push(item(&it)?);
    }
    Ok(values)
}

/// As `PyList::new`, which panics when memory runs out.
pub(crate) fn list_of<'py>(
    py: Python<'py>,
    items: impl IntoIterator<Item: IntoPyObject<'py>>,
) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    items.into_iter().try_for_each(|item| list.append(item))?;
    Ok(list)
}

/// What one Python value stands for.
pub(crate) trait Value: Sized {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self>;
}

macro_rules! plain {
    ($($type:ty: $what:literal),*) => {$(
        impl Value for $type {
            fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
                value.extract::<$type>().map_err(|error| Failure::expected($what, value, error.into()))
            }
        }
    )*};
}

plain!(bool: "a bool", i32: "an int of 32 bits", i64: "an int of 64 bits", u64: "an int of at least 0", usize: "an int of at least 0");
plain!(f32: "a float", f64: "a float", String: "a str");

/// Its value, if it is a number of Python's or NumPy's.
#[inline]
pub(crate) fn number(value: &Bound<'_, PyAny>) -> Result<Option<Scalar>> {
    let is_number = !value.is_exact_instance_of::<PyTensor>()
        && (value.is_instance_of::<PyInt>()
            || value.is_instance_of::<PyFloat>()
            || value.is_instance_of::<PyComplex>()
            || NUMPY_SCALAR.has_instance(value)?);
    is_number.then(|| Scalar::of(value)).transpose()
}

impl Value for Scalar {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        if let Ok(float) = value.cast::<PyFloat>() {
            return Ok(Self::Float(float.value()));
        }
        // NumPy's bools and complex numbers are not Python's, and would pass for floats.
        if !value.is_exact_instance_of::<PyInt>() {
            if value.is_instance_of::<PyBool>() || NUMPY_BOOL.has_instance(value)? {
                return Ok(Self::Bool(value.is_truthy()?));
            }
            if value.is_instance_of::<PyComplex>() || NUMPY_COMPLEX.has_instance(value)? {
                let part = |name| f64::of(&value.getattr(name)?);
                return Ok(Self::Complex(c128::new(part("real")?, part("imag")?)));
            }
        }
        value.extract().map(Self::Int).or_else(|_: PyErr| f64::of(value).map(Self::Float))
    }
}

impl Value for DType {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        if TORCH_DTYPE.is_type_of(value)? {
            return Ok(value.str()?.to_str()?.trim_start_matches("torch.").parse()?);
        }
        Ok(String::of(value)?.parse()?)
    }
}

impl Value for Place {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        Ok(String::of(value)?.parse()?)
    }
}

impl Value for Layout {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        match String::of(value)?.as_str() {
            "NCHW" | "NCDHW" => Ok(Self::RowMajor),
            "NHWC" | "NDHWC" => Ok(Self::ChannelsLast),
            other => Err(Failure::invalid(format!("expected NCHW or NHWC, found `{other}`"))),
        }
    }
}

impl<T: Value> Value for Option<T> {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        (!value.is_none()).then(|| T::of(value)).transpose()
    }
}

/// One number stands for a list of it, as in `axes=0`.
impl<T: Value> Value for Vec<T> {
    fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        let is_list = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
        if is_list { each(value, T::of) } else { T::of(value).map(|one| vec![one]) }
    }
}

trait ToAttr {
    fn read(value: &Bound<'_, PyAny>) -> Result<Attr<'static>>;
}

macro_rules! attrs {
    ($($type:ty: |$value:ident: $held:ty| $attr:expr;)*) => {$(
        impl ToAttr for $type {
            fn read(value: &Bound<'_, PyAny>) -> Result<Attr<'static>> {
                <$held>::of(value).map(|$value| $attr)
            }
        }
    )*};
    (one: $($type:ty),*) => { attrs!($($type: |value: $type| value.into();)*); };
    (list: $($type:ty),*) => { attrs!($(&[$type]: |items: Vec<$type>| Attr::from(&items[..]).to_static();)*); };
}

attrs!(one: bool, i32, i64, f32, f64, Scalar, DType, Layout, Place, Option<DType>, Option<Layout>, Option<Place>);
attrs!(list: bool, i32, i64, f32, f64, Scalar);
attrs! {
    &str: |text: String| Attr::Str(text.into());
    &[&str]: |texts: Vec<String>| Attr::Strs(texts.into_iter().map(Into::into).collect());
}
