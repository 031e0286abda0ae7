//! The arguments of a function in CUDA C. Each has a C type, which the function must declare.

use std::ffi::c_void;
use std::fmt;

use opwright_runtime::device::Elements;
use opwright_runtime::kernel::{AsDeviceArgument, DeviceArgument, DeviceTensor};
use opwright_runtime::shape::{Dims, MAX_RANK, Strides, memory_order, merge_axes};
use opwright_runtime::{DType, Result, Scalar};
use smallvec::SmallVec;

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
    /// Appends the value to the parameters of a launch.
    fn push_to(&self, parameters: &mut Parameters) -> Result<()>;
}

/// The [`Argument`]s of one launch, encoded for the driver. Those of a usual launch need no allocation.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    types: SmallVec<[CType; 16]>,
    /// The index in `words` at which each parameter starts.
    starts: SmallVec<[u32; 16]>,
    /// The bytes of all parameters. Each parameter takes whole words, and at least the size of its type.
    words: SmallVec<[i64; 64]>,
}

/// The type of a parameter in C. It prints as C spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CType {
    Element(DType),
    Pointer { dtype: DType, is_const: bool },
    Bool,
    Generator,
    Failure,
    Array(u32),
    Axes(u32),
    Walk { is_wide: bool, operands: u32, axes: u8 },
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
            Self::Bool => f.write_str("bool"),
            Self::Generator => f.write_str("Generator"),
            Self::Array(len) => write!(f, "Array<{len}>"),
            Self::Axes(room) => write!(f, "Axes<{room}>"),
            Self::Walk { is_wide, operands, axes } => {
                write!(f, "Walk<{}, {operands}, {axes}>", if is_wide { "i64" } else { "i32" })
            }
        }
    }
}

impl Parameters {
    pub(crate) fn push(&mut self, ty: CType, words: &[i64]) {
        self.types.push(ty);
        self.starts.push(self.words.len() as u32);
        self.words.extend_from_slice(words);
    }

    /// Appends a pointer to the first of `elements`.
    pub(crate) fn push_pointer(&mut self, elements: &Elements<'_, CudaMemory>, is_const: bool) {
        self.push(CType::Pointer { dtype: elements.dtype, is_const }, &[address(elements) as i64]);
    }

    pub(crate) fn push_number(&mut self, value: Scalar, dtype: DType) {
        self.push(CType::Element(dtype), &bytemuck::cast::<_, [i64; 2]>(value.to_bytes(dtype)));
    }

    pub(crate) fn push_all(&mut self, arguments: &[&dyn Argument]) -> Result<()> {
        arguments.iter().try_for_each(|argument| argument.push_to(self))
    }

    pub(crate) fn types(&self) -> &[CType] {
        &self.types
    }

    /// The words from the start of the parameter at `position`.
    pub(crate) fn words(&self, position: usize) -> &[i64] {
        &self.words[self.starts[position] as usize..]
    }

    pub(crate) fn words_mut(&mut self, position: usize) -> &mut [i64] {
        &mut self.words[self.starts[position] as usize..]
    }

    /// A pointer to each parameter, which is how the driver takes them.
    pub(crate) fn pointers(&mut self) -> SmallVec<[*mut c_void; 16]> {
        let words = self.words.as_mut_ptr();
        self.starts.iter().map(|&start| words.wrapping_add(start as usize).cast()).collect()
    }
}

/// The address of the first element.
pub(crate) fn address(elements: &Elements<'_, CudaMemory>) -> u64 {
    elements.span.memory.start
        + (elements.span.range.start + elements.origin * elements.dtype.size()) as u64
}

/// The address of the first element, to hand to a library. A recording cannot patch such an address.
pub(crate) fn address_for_library(tensor: &DeviceTensor<'_>) -> Result<u64> {
    let address = address(&tensor.elements_on::<Cuda>()?);
    note_escape(address);
    Ok(address)
}

impl<T: AsDeviceArgument> Argument for T {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        match self.as_device_argument() {
            DeviceArgument::Tensor(tensor) => {
                parameters.push_pointer(&tensor.elements_on::<Cuda>()?, !tensor.is_writable())
            }
            DeviceArgument::Absent(dtype) => {
                Null::Input(dtype.unwrap_or(DType::Bool)).push_to(parameters)?
            }
            DeviceArgument::Number(value, dtype) => parameters.push_number(value, dtype),
            DeviceArgument::Flag(flag) => parameters.push(CType::Bool, &[flag.into()]),
            DeviceArgument::Sizes(sizes) => {
                parameters.push(CType::Array(sizes.len() as u32), &sizes)
            }
            DeviceArgument::Generator(generator) => {
                parameters.push(CType::Generator, &generator.words().map(u64::cast_signed))
            }
        }
        Ok(())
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
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        let (Self::Input(dtype) | Self::Output(dtype)) = *self;
        parameters.push(CType::Pointer { dtype, is_const: matches!(self, Self::Input(_)) }, &[0]);
        Ok(())
    }
}

/// The dims and strides of a strided tensor. In C, `offset(index)` is the distance from its first element to element
/// number `index`.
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
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        // Each capacity costs a compilation, so there are only two. Nearly all calls fit the small one.
        let room = if self.0.len() <= 4 { 4 } else { MAX_RANK };
        parameters.push(CType::Axes(room as u32), &[self.0.len() as i64]);
        let axes = (0..room).map(|axis| self.0.get(axis).copied().unwrap_or_default());
        axes.for_each(|(dim, by)| parameters.words.extend_from_slice(&[dim as i64, by as i64]));
        Ok(())
    }
}
