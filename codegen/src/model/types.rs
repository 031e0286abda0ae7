//! The types of arguments, and the constants of those types.

use std::fmt;

/// The type of an argument, a parameter or an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// A tensor or a list of tensors.
    Tensor(TensorType),
    /// Anything else.
    Attr(AttrType),
}

/// The four forms of a tensor argument or output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorType {
    /// Declared as `Tensor[]`.
    pub list: bool,
    /// Named under `optional`.
    pub optional: bool,
}

/// The type of an attribute. Spellings that mean the same are one type:
/// `IntArray` is `int64_t[]`, and `Scalar(T)` is `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrType {
    /// One value.
    One(Element),
    /// Any number of values.
    List(Element),
    /// `DataType`.
    DType {
        /// It may be unset, because its default is.
        unsettable: bool,
    },
    /// `DataLayout`.
    Layout {
        /// It may be unset, because its default is.
        unsettable: bool,
    },
    /// `Place`.
    Place {
        /// It may be unset, because its default is.
        unsettable: bool,
    },
}

/// An attribute type that also comes as a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// `bool`.
    Bool,
    /// `int`.
    I32,
    /// `int64_t`.
    I64,
    /// `float`.
    F32,
    /// `double`.
    F64,
    /// `str`.
    Str,
    /// `Scalar`: a bool, an integer or a float.
    Scalar,
}

impl Element {
    /// The type's name in a spec.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I32 => "int",
            Self::I64 => "int64_t",
            Self::F32 => "float",
            Self::F64 => "double",
            Self::Str => "str",
            Self::Scalar => "Scalar",
        }
    }
}

impl AttrType {
    /// Whether a value of this type may be unset.
    pub fn is_unsettable(self) -> bool {
        match self {
            Self::One(_) | Self::List(_) => false,
            Self::DType { unsettable }
            | Self::Layout { unsettable }
            | Self::Place { unsettable } => unsettable,
        }
    }

    pub(crate) fn with_unsettable(self, unsettable: bool) -> Self {
        match self {
            Self::One(_) | Self::List(_) => self,
            Self::DType { .. } => Self::DType { unsettable },
            Self::Layout { .. } => Self::Layout { unsettable },
            Self::Place { .. } => Self::Place { unsettable },
        }
    }
}

impl Type {
    /// Whether this is an optional tensor or an unsettable attribute.
    pub fn is_optional(self) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.optional,
            Self::Attr(attr) => attr.is_unsettable(),
        }
    }

    pub(crate) fn with_optional(self, optional: bool) -> Self {
        match self {
            Self::Tensor(tensor) => Self::Tensor(TensorType { optional, ..tensor }),
            Self::Attr(attr) => Self::Attr(attr.with_unsettable(optional)),
        }
    }
}

impl From<Element> for Type {
    fn from(element: Element) -> Self {
        Self::Attr(AttrType::One(element))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_optional() {
            f.write_str("optional ")?;
        }
        match self {
            Self::Tensor(tensor) => f.write_str(if tensor.list { "Tensor[]" } else { "Tensor" }),
            Self::Attr(AttrType::One(element)) => f.write_str(element.name()),
            Self::Attr(AttrType::List(element)) => write!(f, "{}[]", element.name()),
            Self::Attr(AttrType::DType { .. }) => f.write_str("DataType"),
            Self::Attr(AttrType::Layout { .. }) => f.write_str("DataLayout"),
            Self::Attr(AttrType::Place { .. }) => f.write_str("Place"),
        }
    }
}

/// A constant. Its variant always matches the [`AttrType`] that it is stored beside.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A `bool`.
    Bool(bool),
    /// An `int`.
    I32(i32),
    /// An `int64_t`.
    I64(i64),
    /// A `float`. It may be infinite or NaN, where the spec says so.
    F32(f32),
    /// A `double`. It may be infinite or NaN, where the spec says so.
    F64(f64),
    /// A `str`.
    Str(String),
    /// A `Scalar`.
    Scalar(Number),
    /// The items of a list, all of its element type.
    List(Vec<Value>),
    /// A `DataType` that is set.
    DType(DType),
    /// A `DataLayout` that is set.
    Layout(Layout),
    /// A `Place` that is set.
    Place(Place),
    /// An unset `DataType`, `DataLayout` or `Place`, or an absent tensor.
    Unset,
}

/// The value of a `Scalar`, or an element of a sample's tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// `true` or `false`.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// Any other number.
    Float(f64),
}

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum DType {
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

impl DType {
    /// Every dtype, with the name that it prints as.
    pub const NAMES: [(&'static str, Self); 12] = [
        ("bool", Self::Bool),
        ("uint8", Self::U8),
        ("int8", Self::I8),
        ("int16", Self::I16),
        ("int32", Self::I32),
        ("int64", Self::I64),
        ("float16", Self::F16),
        ("bfloat16", Self::BF16),
        ("float32", Self::F32),
        ("float64", Self::F64),
        ("complex64", Self::C64),
        ("complex128", Self::C128),
    ];
}

/// An order of strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `NCHW` or `NCDHW`.
    RowMajor,
    /// `NHWC` or `NDHWC`.
    ChannelsLast,
}

/// Where a tensor lives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Host memory.
    Cpu,
    /// Page-locked host memory.
    Pinned,
    /// A device, such as `cuda:0`. A default can only name `cuda`; a sample, any back end.
    Device {
        /// The back end's name.
        backend: String,
        /// Which of its devices.
        index: u8,
    },
}
