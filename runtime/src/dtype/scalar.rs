//! One number of any dtype.

use std::fmt;

use super::{DType, Element, Family, Value, c128, with_element};

/// A bool, integer, float or complex number, held without loss. It is the type of a `Scalar` attribute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A complex number.
    Complex(c128),
}

impl Scalar {
    /// The value as a `T`, by the rules of [`Element::cast`].
    #[inline(always)]
    pub fn to<T: Value>(self) -> T {
        T::from_element(T::Element::from_scalar(self))
    }

    /// The value that an element of `dtype` holds after this one is cast to it.
    pub(crate) fn rounded_to(self, dtype: DType) -> Self {
        with_element!(dtype, T => self.to::<T>().to_scalar())
    }

    /// Casts the value to `dtype`, and returns its bytes padded with zeros, as for an argument of a GPU function.
    pub fn to_bytes(self, dtype: DType) -> [u8; 16] {
        let mut bytes = [0; 16];
        with_element!(dtype, T => {
            bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&self.to::<T>()));
        });
        bytes
    }

    /// Whether the value is a bool, an integer, a float or a complex number.
    pub fn family(self) -> Family {
        self.default_dtype().family()
    }

    /// The dtype of a tensor made from this number alone: bool, int64, float32 or complex64.
    pub fn default_dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F32,
            Self::Complex(_) => DType::C64,
        }
    }

    /// The dtype in which an op combines this number with a tensor of dtype `tensor`. That is the tensor's own, unless
    /// the number is of a higher family, as a float is beside an integer tensor.
    pub fn promote(self, tensor: DType) -> DType {
        if self.family() <= tensor.family() { tensor } else { tensor.promote(self.default_dtype()) }
    }
}

impl<T: Value> From<T> for Scalar {
    #[inline]
    fn from(value: T) -> Self {
        value.to_element().to_scalar()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Complex(value) => value.fmt(f),
        }
    }
}
