//! Constants before they have a type: `1` may yet become an `int`, a `float` or a `Scalar`.

use std::fmt;
use std::sync::LazyLock;

use crate::model::{AttrType, DType, Element, Layout, Number, Place, Type, Value};

#[derive(Clone, PartialEq)]
pub(crate) enum Constant {
    Bool(bool),
    /// Wider than `int64_t`, so that its lowest value can be written as a negation.
    Int(i128),
    Float(f64),
    Str(String),
    List(Vec<Constant>),
    /// These two are unset if `None`.
    DType(Option<DType>),
    Layout(Option<Layout>),
    Place(Place),
}

/// Why a constant or an expression is not of some type.
pub(crate) enum Mismatch {
    /// It is this instead.
    Found(String),
    OutOfRange,
}

impl Mismatch {
    pub fn describe(&self, subject: &str, ty: &dyn fmt::Display) -> String {
        match self {
            Self::Found(found) => format!("{subject} must be `{ty}`, but it is {found}"),
            Self::OutOfRange => format!("{subject} is out of range for `{ty}`"),
        }
    }
}

pub(crate) const LAYOUTS: [(&str, Option<Layout>); 7] = [
    ("NCHW", Some(Layout::RowMajor)),
    ("NCDHW", Some(Layout::RowMajor)),
    ("NHWC", Some(Layout::ChannelsLast)),
    ("NDHWC", Some(Layout::ChannelsLast)),
    ("UNDEFINED", None),
    ("ANY", None),
    ("ALL_LAYOUT", None),
];

/// Every constant that has a name.
pub(crate) static NAMED: LazyLock<Vec<(String, Constant)>> = LazyLock::new(|| {
    let limits = [
        ("INT_MAX", Constant::Int(i32::MAX.into())),
        ("INT_MIN", Constant::Int(i32::MIN.into())),
        ("INT32_MAX", Constant::Int(i32::MAX.into())),
        ("INT32_MIN", Constant::Int(i32::MIN.into())),
        ("INT64_MAX", Constant::Int(i64::MAX.into())),
        ("INT64_MIN", Constant::Int(i64::MIN.into())),
        ("FLT_MAX", Constant::Float(f32::MAX.into())),
        ("DBL_MAX", Constant::Float(f64::MAX)),
        ("INFINITY", Constant::Float(f64::INFINITY)),
        ("DataType::UNDEFINED", Constant::DType(None)),
    ];
    let dtypes = DType::NAMES.map(|(name, it)| {
        (format!("DataType::{}", name.to_uppercase()), Constant::DType(Some(it)))
    });
    let layouts = LAYOUTS.map(|(name, it)| (format!("DataLayout::{name}"), Constant::Layout(it)));
    limits.into_iter().map(|(name, it)| (name.into(), it)).chain(dtypes).chain(layouts).collect()
});

pub(crate) fn named_constant(name: &str) -> Option<&'static Constant> {
    NAMED.iter().find(|(known, _)| known == name).map(|(_, constant)| constant)
}

impl Constant {
    pub fn parse_number(text: &str) -> Option<Self> {
        // Rust reads digits that overflow as infinity, which only a word may mean.
        let meant = |it: &f64| it.is_finite() || !text.contains(|c: char| c.is_ascii_digit());
        let float = || text.parse().ok().filter(meant).map(Self::Float);
        text.parse().map(Self::Bool).or(text.parse().map(Self::Int)).ok().or_else(float)
    }

    /// The type that it takes where nothing asks for another.
    pub fn natural_type(&self) -> Type {
        Type::Attr(match self {
            Self::Bool(_) => AttrType::One(Element::Bool),
            Self::Int(_) => AttrType::One(Element::I64),
            Self::Float(_) => AttrType::One(Element::F64),
            Self::Str(_) => AttrType::One(Element::Str),
            Self::List(items) => {
                let float = items.iter().find(|item| matches!(item, Self::Float(_)));
                match float.or(items.first()).map(Self::natural_type) {
                    Some(Type::Attr(AttrType::One(element))) => AttrType::List(element),
                    _ => AttrType::List(Element::I64),
                }
            }
            Self::DType(dtype) => AttrType::DType { unsettable: dtype.is_none() },
            Self::Layout(layout) => AttrType::Layout { unsettable: layout.is_none() },
            Self::Place(_) => AttrType::Place { unsettable: false },
        })
    }

    pub fn to_value(&self, ty: Type) -> Result<Value, Mismatch> {
        let value = match (self, ty) {
            (_, Type::Attr(AttrType::One(element))) => return self.to_element(element),
            (Self::List(items), Type::Attr(AttrType::List(element))) => {
                let items = items.iter().map(|item| item.to_element(element));
                return items.collect::<Result<_, _>>().map(Value::List).map_err(|it| match it {
                    Mismatch::Found(item) => Mismatch::Found(format!("a list that holds {item}")),
                    Mismatch::OutOfRange => it,
                });
            }
            (Self::List(items), _) if items.is_empty() => None,
            (Self::DType(it), Type::Attr(AttrType::DType { .. })) => it.map(Value::DType),
            (Self::Layout(it), Type::Attr(AttrType::Layout { .. })) => it.map(Value::Layout),
            (Self::Place(it), Type::Attr(AttrType::Place { .. })) => Some(Value::Place(it.clone())),
            _ => return Err(Mismatch::Found(self.noun().into())),
        };
        let unset = ty.is_optional().then_some(Value::Unset);
        value.or(unset).ok_or_else(|| Mismatch::Found("unset".into()))
    }

    fn to_element(&self, element: Element) -> Result<Value, Mismatch> {
        let value = match (self, element) {
            (&Self::Bool(it), Element::Bool) => Some(Value::Bool(it)),
            (&Self::Bool(it), Element::Scalar) => Some(Value::Scalar(Number::Bool(it))),
            // As in C, and in Paddle's `int seed = true`.
            (&Self::Bool(it), Element::I32 | Element::I64) => {
                return Self::Int(it.into()).to_element(element);
            }
            (&Self::Int(it @ (0 | 1)), Element::Bool) => Some(Value::Bool(it == 1)),
            (&Self::Int(it), Element::I32) => it.try_into().ok().map(Value::I32),
            (&Self::Int(it), Element::I64) => it.try_into().ok().map(Value::I64),
            (&Self::Int(it), Element::Scalar) => {
                it.try_into().ok().map(Number::Int).map(Value::Scalar)
            }
            (&Self::Int(it), Element::F32 | Element::F64) => {
                return Self::Float(it as f64).to_element(element);
            }
            (&Self::Float(it), Element::F32) => {
                let narrow = it as f32;
                let kept = narrow.is_finite() == it.is_finite() && (narrow == 0.0) == (it == 0.0);
                kept.then_some(Value::F32(narrow))
            }
            (&Self::Float(it), Element::F64) => Some(Value::F64(it)),
            (&Self::Float(it), Element::Scalar) => Some(Value::Scalar(Number::Float(it))),
            (Self::Str(it), Element::Str) => Some(Value::Str(it.clone())),
            _ => return Err(Mismatch::Found(self.noun().into())),
        };
        value.ok_or(Mismatch::OutOfRange)
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self::Bool(_) => "a bool",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Str(_) => "a string",
            Self::List(_) => "a list",
            Self::DType(_) => "a `DataType`",
            Self::Layout(_) => "a `DataLayout`",
            Self::Place(_) => "a `Place`",
        }
    }
}
