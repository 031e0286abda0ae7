//! The values that a kernel hands to a device's compiled function, in a form that any back end can encode.

use smallvec::SmallVec;

use super::inputs::InputParam;
use super::{DeviceTensor, OnDevice};
use crate::dtype::{DType, Element, Scalar};
use crate::random::Generator;

/// One argument of a device's compiled function.
#[derive(Debug)]
pub enum DeviceArgument<'a> {
    /// An input, an output or scratch memory.
    Tensor(&'a DeviceTensor<'a>),
    /// An optional input that the call left out. The dtype, if the kernel states one, is for typing a null pointer.
    Absent(Option<DType>),
    /// A number, and the dtype to pass it in. A `usize` or an `isize` is an int64.
    Number(Scalar, DType),
    /// A Rust `bool`, such as an option of the kernel, as opposed to an element of a tensor of dtype bool.
    Flag(bool),
    /// An array of `usize` or `isize`, such as dims or strides, which is passed by value as an array of int64.
    Sizes(SmallVec<[i64; 4]>),
    /// The generator of one call of a random op, from which the compiled function computes its random numbers.
    Generator(Generator),
}

/// A type that can be passed as a [`DeviceArgument`]. A back end can cover all such types with one blanket `impl`.
pub trait AsDeviceArgument {
    /// Describes the value in the form that a back end encodes for a launch.
    fn as_device_argument(&self) -> DeviceArgument<'_>;
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty: |$value:ident| $argument:expr;)*) => {$(
        impl<$($generics)*> AsDeviceArgument for $type {
            #[inline]
            fn as_device_argument(&self) -> DeviceArgument<'_> {
                use DeviceArgument::*;
                let $value = self;
                $argument
            }
        }
    )*};
}

arguments! {
    [] DeviceTensor<'_>: |tensor| Tensor(tensor);
    [P] OnDevice<'_, P>: |tensor| Tensor(tensor);
    ['a, P: InputParam<'a>] Option<OnDevice<'a, P>>: |input| {
        input.as_deref().map_or(Absent(P::REQUIREMENT.dtype), Tensor)
    };
    [T: Element] T: |element| Number(element.to_scalar(), T::DTYPE);
    [] (Scalar, DType): |pair| Number(pair.0, pair.1);
    [] bool: |flag| Flag(*flag);
    [] usize: |size| Number(Scalar::Int(*size as i64), DType::I64);
    [] isize: |size| Number(Scalar::Int(*size as i64), DType::I64);
    [const N: usize] [usize; N]: |sizes| Sizes(sizes.iter().map(|&size| size as i64).collect());
    [const N: usize] [isize; N]: |sizes| Sizes(sizes.iter().map(|&size| size as i64).collect());
    [] Generator: |generator| Generator(*generator);
}
