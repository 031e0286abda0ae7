//! The arguments of a function in CUDA C. Each has a C type, which the function must declare.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use super::recording::note_escape;
use super::{Cuda, CudaMemory};
use crate::device::{Device, Elements};
use crate::dtype::{DType, Element, Scalar, with_element};
use crate::error::{Error, Result};
use crate::kernel::erased::InputParam;
use crate::kernel::{DeviceTensor, OnDevice};
use crate::random::Generator;
use crate::shape::{MAX_RANK, Strides, memory_order};
use crate::tensor::Tensor;
use crate::transform::merge_axes;

/// A value that a function in CUDA C can take.
///
/// | in Rust | in C |
/// |---|---|
/// | an input | `const T*`, to its first element |
/// | an output, or scratch memory | `T*` |
/// | an optional input | `const T*`, which is null if it is absent |
/// | `f32`, `i64` and the other elements; `bool` | the type of the same name |
/// | `usize`, `isize` | `i64` |
/// | `[usize; N]`, `[isize; N]` | `Array<N>` |
/// | `(Scalar, DType)` | that dtype |
/// | [`Axes`] | `Axes<N>`, for some `N` |
/// | [`Generator`], [`Failure`](super::Failure) | the type of the same name |
pub trait Argument {
    /// Its C type and its bytes.
    fn parameter(&self) -> Result<Parameter>;
}

/// An [`Argument`] as the driver takes it.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub(super) ty: CType,
    /// At least as large as the type.
    pub(super) words: SmallVec<[i64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum CType {
    Element(DType),
    Pointer { dtype: DType, is_const: bool },
    Failure,
    Named(&'static str),
    Sized(&'static str, usize),
    Walk { is_wide: bool, operands: usize, axes: usize },
}

impl fmt::Display for CType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; DType::ALL.len()] =
            ["Bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "c64", "c128"];
        match *self {
            Self::Element(dtype) => f.write_str(NAMES[dtype as usize]),
            Self::Pointer { dtype, is_const } => {
                write!(f, "{}{}*", if is_const { "const " } else { "" }, Self::Element(dtype))
            }
            Self::Failure => f.write_str("Failure"),
            Self::Named(name) => f.write_str(name),
            Self::Sized(name, size) => write!(f, "{name}<{size}>"),
            Self::Walk { is_wide, operands, axes } => {
                write!(f, "Walk<{}, {operands}, {axes}>", if is_wide { "i64" } else { "i32" })
            }
        }
    }
}

impl Parameter {
    pub(super) fn pointer(elements: &Elements<'_, CudaMemory>, is_const: bool) -> Self {
        Self {
            ty: CType::Pointer { dtype: elements.dtype, is_const },
            words: smallvec![address(elements) as i64],
        }
    }

    /// As the driver takes a kernel's parameters.
    pub(super) fn pointers(all: &mut [Self]) -> SmallVec<[*mut std::ffi::c_void; 16]> {
        all.iter_mut().map(|parameter| parameter.words.as_mut_ptr().cast()).collect()
    }

    pub(super) fn number(value: Scalar, dtype: DType) -> Self {
        with_element!(dtype, T => Self::element(value.to::<T>()))
    }

    fn element<T: Element>(value: T) -> Self {
        let mut words = [0; 2];
        bytemuck::cast_slice_mut(&mut words)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        Self { ty: CType::Element(T::DTYPE), words: words.into() }
    }
}

/// Of the first element.
pub(super) fn address(elements: &Elements<'_, CudaMemory>) -> u64 {
    elements.span.memory.start
        + (elements.span.range.start + elements.origin * elements.dtype.size()) as u64
}

/// The address of the first element, for a library.
pub(super) fn address_for_library(tensor: &DeviceTensor<'_>) -> Result<u64> {
    elements_of(tensor).map(|elements| address(&elements)).inspect(|&address| note_escape(address))
}

/// Likewise, of a readable tensor.
pub(super) fn address_of(tensor: &Tensor) -> Result<u64> {
    match tensor.known_holder().place() {
        place if place.kind() == Cuda::KIND => Ok(address(&tensor.elements().typed())),
        place => Err(Error::invalid(format!("expected a tensor on a GPU, found one on {place}"))),
    }
}

fn elements_of<'a>(tensor: &'a DeviceTensor<'_>) -> Result<Elements<'a, CudaMemory>> {
    match tensor.place() {
        place if place.kind() == Cuda::KIND => Ok(tensor.elements().typed()),
        place => Err(Error::faulty(format!("the kernel hands CUDA a tensor on {place}"))),
    }
}

impl Argument for DeviceTensor<'_> {
    fn parameter(&self) -> Result<Parameter> {
        Ok(Parameter::pointer(&elements_of(self)?, !self.is_writable()))
    }
}

impl<P> Argument for OnDevice<'_, P> {
    fn parameter(&self) -> Result<Parameter> {
        DeviceTensor::parameter(self)
    }
}

/// An absent input of any dtype is a `const Bool*`.
impl<'a, P: InputParam<'a>> Argument for Option<OnDevice<'a, P>> {
    fn parameter(&self) -> Result<Parameter> {
        let absent = || Null::Input(P::REQUIREMENT.dtype.unwrap_or(DType::Bool)).parameter();
        self.as_ref().map_or_else(absent, Argument::parameter)
    }
}

/// A null pointer.
#[derive(Clone, Copy, Debug)]
pub enum Null {
    /// A `const T*`.
    Input(DType),
    /// A `T*`.
    Output(DType),
}

impl Argument for Null {
    fn parameter(&self) -> Result<Parameter> {
        let (Self::Input(dtype) | Self::Output(dtype)) = *self;
        Ok(Parameter {
            ty: CType::Pointer { dtype, is_const: matches!(self, Self::Input(_)) },
            words: smallvec![0],
        })
    }
}

impl<T: Element> Argument for T {
    fn parameter(&self) -> Result<Parameter> {
        Ok(Parameter::element(*self))
    }
}

impl Argument for (Scalar, DType) {
    fn parameter(&self) -> Result<Parameter> {
        Ok(Parameter::number(self.0, self.1))
    }
}

impl Argument for bool {
    fn parameter(&self) -> Result<Parameter> {
        Ok(Parameter { ty: CType::Named("bool"), words: smallvec![i64::from(*self)] })
    }
}

macro_rules! sizes {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn parameter(&self) -> Result<Parameter> {
                Ok(Parameter::element(*self as i64))
            }
        }

        impl<const N: usize> Argument for [$type; N] {
            fn parameter(&self) -> Result<Parameter> {
                Ok(Parameter { ty: CType::Sized("Array", N), words: self.iter().map(|&it| it as i64).collect() })
            }
        }
    )*};
}

sizes!(usize, isize);

impl Argument for Generator {
    fn parameter(&self) -> Result<Parameter> {
        Ok(Parameter {
            ty: CType::Named("Generator"),
            words: self.words().map(u64::cast_signed).into(),
        })
    }
}

/// Strided axes, whose `offset(index)` in C says how far from the first element the `index`th is.
#[derive(Clone, Debug)]
pub struct Axes(SmallVec<[(usize, isize); 4]>);

impl Axes {
    /// Counts the elements in row-major order.
    pub fn new(dims: &[usize], strides: &[isize]) -> Self {
        Self::merged(dims, strides, &(0..dims.len()).collect::<crate::shape::Dims>())
    }

    /// Counts the elements in the order in which a tensor with strides `model` has them in memory.
    pub fn in_order_of(model: &[isize], dims: &[usize], strides: &[isize]) -> Self {
        Self::merged(dims, strides, &memory_order(model))
    }

    fn merged(dims: &[usize], strides: &[isize], order: &[usize]) -> Self {
        let mut strides = [Strides::from_slice(strides)];
        let dims = merge_axes(dims, order, &mut strides);
        let [strides] = strides;
        Self(dims.into_iter().zip(strides).rev().filter(|&(dim, _)| dim > 1).collect())
    }
}

impl Argument for Axes {
    fn parameter(&self) -> Result<Parameter> {
        // Each size is compiled apart, and nearly all calls fit the small one.
        let room = if self.0.len() <= 4 { 4 } else { MAX_RANK };
        let mut words: SmallVec<_> = smallvec![self.0.len() as i64];
        words.extend(self.0.iter().flat_map(|&(dim, stride)| [dim as i64, stride as i64]));
        words.resize(1 + 2 * room, 0);
        Ok(Parameter { ty: CType::Sized("Axes", room), words })
    }
}
