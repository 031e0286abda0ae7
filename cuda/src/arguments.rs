//! The arguments of a function in CUDA C. Each has a C type, which the function must declare.

use std::fmt;

use opwright_runtime::device::Elements;
use opwright_runtime::kernel::{AsDeviceArgument, DeviceArgument, DeviceTensor};
use opwright_runtime::shape::{Dims, MAX_RANK, Strides, memory_order, merge_axes};
use opwright_runtime::{DType, Result, Scalar};
use smallvec::{SmallVec, smallvec};

use crate::recording::note_escape;
use crate::{Cuda, CudaMemory};

/// A value that a function in CUDA C can take.
///
/// | in Rust | in C |
/// |---|---|
/// | an input | `const T*`, to its first element |
/// | an output, or scratch memory | `T*` |
/// | an optional input | `const T*`, which is null if it is absent. If it may have any dtype, that null is a `const Bool*`. |
/// | `f32`, `i64` and the other elements; `bool` | the type of the same name |
/// | `usize`, `isize` | `i64` |
/// | `[usize; N]`, `[isize; N]` | `Array<N>` |
/// | `(Scalar, DType)` | that dtype |
/// | [`Axes`] | `Axes<N>`, for some `N` |
/// | `Generator`, [`Failure`](crate::Failure) | the type of the same name |
pub trait Argument {
    /// Its C type and its bytes.
    fn parameter(&self) -> Result<Parameter>;
}

/// An [`Argument`] as the driver takes it.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub(crate) ty: CType,
    /// At least as large as the type.
    pub(crate) words: SmallVec<[i64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CType {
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
    pub(crate) fn pointer(elements: &Elements<'_, CudaMemory>, is_const: bool) -> Self {
        Self {
            ty: CType::Pointer { dtype: elements.dtype, is_const },
            words: smallvec![address(elements) as i64],
        }
    }

    /// As the driver takes a kernel's parameters.
    pub(crate) fn pointers(all: &mut [Self]) -> SmallVec<[*mut std::ffi::c_void; 16]> {
        all.iter_mut().map(|parameter| parameter.words.as_mut_ptr().cast()).collect()
    }

    pub(crate) fn number(value: Scalar, dtype: DType) -> Self {
        let words: [i64; 2] = bytemuck::cast(value.to_bytes(dtype));
        Self { ty: CType::Element(dtype), words: words.into() }
    }

    fn of(argument: DeviceArgument<'_>) -> Result<Self> {
        Ok(match argument {
            DeviceArgument::Tensor(tensor) => {
                Self::pointer(&tensor.elements_on::<Cuda>()?, !tensor.is_writable())
            }
            DeviceArgument::Absent(dtype) => {
                Null::Input(dtype.unwrap_or(DType::Bool)).parameter()?
            }
            DeviceArgument::Number(value, dtype) => Self::number(value, dtype),
            DeviceArgument::Flag(flag) => {
                Self { ty: CType::Named("bool"), words: smallvec![flag.into()] }
            }
            DeviceArgument::Sizes(sizes) => {
                Self { ty: CType::Sized("Array", sizes.len()), words: sizes[..].into() }
            }
            DeviceArgument::Generator(generator) => Self {
                ty: CType::Named("Generator"),
                words: generator.words().map(u64::cast_signed).into(),
            },
        })
    }
}

/// Of the first element.
pub(crate) fn address(elements: &Elements<'_, CudaMemory>) -> u64 {
    elements.span.memory.start
        + (elements.span.range.start + elements.origin * elements.dtype.size()) as u64
}

/// The address of the first element, for a library.
pub(crate) fn address_for_library(tensor: &DeviceTensor<'_>) -> Result<u64> {
    let address = address(&tensor.elements_on::<Cuda>()?);
    note_escape(address);
    Ok(address)
}

impl<T: AsDeviceArgument> Argument for T {
    fn parameter(&self) -> Result<Parameter> {
        Parameter::of(self.as_device_argument())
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

/// Strided axes, whose `offset(index)` in C says how far from the first element the `index`th is.
#[derive(Clone, Debug)]
pub struct Axes(SmallVec<[(usize, isize); 4]>);

impl Axes {
    /// Counts the elements in row-major order.
    pub fn new(dims: &[usize], strides: &[isize]) -> Self {
        Self::merged(dims, strides, &(0..dims.len()).collect::<Dims>())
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
