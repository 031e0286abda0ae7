//! Element types: their names, their promotion, and the Rust types that hold them.

mod element;
pub(crate) mod halves;
mod scalar;

use std::fmt;
use std::str::FromStr;

pub(crate) use element::with_element;
pub use element::{AnalyticElement, Bool, Element, FloatElement, RealElement, Value, c64, c128};
pub use scalar::Scalar;

use crate::error::{Error, Result};

/// The type of a tensor's elements. It prints and parses as `float32`, `uint8` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    /// `bool`: one byte, true unless zero.
    Bool,
    /// `uint8`.
    U8,
    /// `int8`.
    I8,
    /// `int16`.
    I16,
    /// `int32`.
    I32,
    /// `int64`.
    I64,
    /// `float16`.
    F16,
    /// `bfloat16`.
    BF16,
    /// `float32`.
    F32,
    /// `float64`.
    F64,
    /// `complex64`: two `f32`.
    C64,
    /// `complex128`: two `f64`.
    C128,
}

/// A kind of dtype, in rising order: bool, integer, float, complex. Nothing is cast implicitly to a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// `bool`.
    Bool,
    /// The signed integers and `uint8`.
    Integer,
    /// The real floating-point types.
    Float,
    /// The complex types.
    Complex,
}

impl DType {
    /// Every dtype, by family and then by width.
    pub const ALL: [Self; 12] = {
        use DType::*;
        [Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128]
    };

    /// The name that the dtype prints as.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uint8",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::C64 => "complex64",
            Self::C128 => "complex128",
        }
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// What the address of an element must be a multiple of.
    #[inline]
    pub const fn alignment(self) -> usize {
        if matches!(self.family(), Family::Complex) { self.size() / 2 } else { self.size() }
    }

    /// The family that the dtype belongs to.
    #[inline]
    pub const fn family(self) -> Family {
        match self {
            Self::Bool => Family::Bool,
            Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => Family::Integer,
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => Family::Float,
            Self::C64 | Self::C128 => Family::Complex,
        }
    }

    /// The dtype in which an op combines `self` and `other`: that of the higher family, then the wider type.
    #[inline]
    pub fn promote(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::U8, Self::I8) => Self::I16,
            (Self::F16, Self::BF16) => Self::F32,
            (Self::F64, Self::C64) => Self::C128,
            (_, higher) => higher,
        }
    }

    /// The dtype that arithmetic on this one is done in: that of [`Element::Compute`].
    #[inline]
    pub const fn compute(self) -> Self {
        match self {
            Self::Bool => Self::U8,
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == text).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::invalid(format!("`{text}` is not a dtype: expected one of {names}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::DType::{self, *};

    #[test]
    fn promotion_takes_the_higher_family_then_the_wider_type() {
        for (a, b, want) in [
            (Bool, U8, U8),
            (U8, I8, I16),
            (U8, I32, I32),
            (I64, F16, F16),
            (F16, BF16, F32),
            (BF16, F64, F64),
            (F32, C64, C64),
            (F64, C64, C128),
            (I64, C64, C64),
        ] {
            assert_eq!((a.promote(b), b.promote(a)), (want, want), "{a} with {b}");
        }
    }

    #[test]
    fn promotion_does_not_depend_on_the_order_of_three_inputs() {
        for a in DType::ALL {
            for b in DType::ALL {
                for c in DType::ALL {
                    assert_eq!(a.promote(b).promote(c), a.promote(b.promote(c)), "{a} {b} {c}");
                }
            }
        }
    }

    #[test]
    fn names_parse_back() {
        for dtype in DType::ALL {
            assert_eq!(dtype.to_string().parse::<DType>().unwrap(), dtype);
        }
        assert!("f32".parse::<DType>().unwrap_err().to_string().contains("float32"));
    }
}
