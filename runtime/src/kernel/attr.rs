//! The value of an attribute, whatever its type.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::dtype::{DType, Scalar};
use crate::place::Place;
use crate::random::Generator;
use crate::shape::Layout;

/// A Rust type that a kernel, a shape rule or a function can take an attribute as.
pub trait FromAttr<'a>: Sized {
    /// Reads the attribute, or gives `None` if it has another type.
    fn from_attr(attr: &'a Attr<'_>) -> Option<Self>;
}

macro_rules! attrs {
    (
        plain { $($plain:ident: $plain_type:ty),* }
        unsettable { $($unsettable:ident: $unsettable_type:ty),* }
        borrowed { $($borrowed:ident: $borrowed_type:ty),* }
    ) => {
        /// The value of an attribute. It borrows from the caller until it is made owned.
        #[derive(Clone, Debug, PartialEq)]
        #[expect(missing_docs, reason = "each variant is named after the type that it holds")]
        pub enum Attr<'a> {
            $($plain($plain_type),)*
            $($unsettable(Option<$unsettable_type>),)*
            $($borrowed(Cow<'a, $borrowed_type>),)*
            Strs(Vec<Cow<'a, str>>),
        }

        impl fmt::Display for Attr<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$plain(value) => write!(f, "{value:?}"),)*
                    $(Self::$unsettable(Some(value)) => write!(f, "{value}"),)*
                    $(Self::$unsettable(None) => f.write_str("unset"),)*
                    $(Self::$borrowed(value) => write!(f, "{value:?}"),)*
                    Self::Strs(items) => write!(f, "{items:?}"),
                }
            }
        }

        impl Attr<'_> {
            /// A copy of the attribute that owns its strings and lists, so that it can outlive the call.
            pub fn to_static(&self) -> Attr<'static> {
                match self {
                    $(Self::$plain(value) => Attr::$plain(*value),)*
                    $(Self::$unsettable(value) => Attr::$unsettable(*value),)*
                    $(Self::$borrowed(value) => Attr::$borrowed(Cow::Owned(value.clone().into_owned())),)*
                    Self::Strs(items) => Attr::Strs(items.iter().map(|item| item.to_string().into()).collect()),
                }
            }
        }

        $(attrs!(@convert $plain_type, |value| Attr::$plain(value), Attr::$plain(value) => Some(*value));)*
        $(attrs!(@convert $unsettable_type, |value| Attr::$unsettable(Some(value)), Attr::$unsettable(value) => *value);)*
        $(attrs!(@convert Option<$unsettable_type>, |value| Attr::$unsettable(value), Attr::$unsettable(value) => Some(*value));)*
        $(
            impl<'a> From<&'a $borrowed_type> for Attr<'a> {
                #[inline]
                fn from(value: &'a $borrowed_type) -> Self {
                    Self::$borrowed(Cow::Borrowed(value))
                }
            }

            impl<'a> FromAttr<'a> for &'a $borrowed_type {
                fn from_attr(attr: &'a Attr<'_>) -> Option<Self> {
                    if let Attr::$borrowed(value) = attr { Some(value) } else { None }
                }
            }
        )*
    };
    (@convert $type:ty, |$value:ident| $wrap:expr, $pattern:pat => $unwrap:expr) => {
        impl From<$type> for Attr<'_> {
            #[inline]
            fn from($value: $type) -> Self {
                $wrap
            }
        }

        impl FromAttr<'_> for $type {
            #[inline]
            fn from_attr(attr: &Attr<'_>) -> Option<Self> {
                if let $pattern = attr { $unwrap } else { None }
            }
        }
    };
}

attrs! {
    plain { Bool: bool, I32: i32, I64: i64, F32: f32, F64: f64, Scalar: Scalar, Generator: Generator }
    unsettable { DType: DType, Layout: Layout, Place: Place }
    borrowed { Str: str, Bools: [bool], I32s: [i32], I64s: [i64], F32s: [f32], F64s: [f64], Scalars: [Scalar] }
}

impl Attr<'_> {
    /// Hashes the whole value, for a call's signature. Floats hash by their bits, so NaN matches NaN but -0 is not 0.
    #[inline]
    pub(crate) fn hash_bits<H: Hasher>(&self, state: &mut H) {
        let scalar = |value: &Scalar, state: &mut H| match *value {
            Scalar::Bool(value) => (0u8, value).hash(state),
            Scalar::Int(value) => (1u8, value).hash(state),
            Scalar::Float(value) => (2u8, value.to_bits()).hash(state),
            Scalar::Complex(value) => (3u8, value.re.to_bits(), value.im.to_bits()).hash(state),
        };
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Bool(value) => value.hash(state),
            Self::I32(value) => value.hash(state),
            Self::I64(value) => value.hash(state),
            Self::F32(value) => value.to_bits().hash(state),
            Self::F64(value) => value.to_bits().hash(state),
            Self::Scalar(value) => scalar(value, state),
            Self::Generator(value) => value.hash(state),
            Self::DType(value) => value.hash(state),
            Self::Layout(value) => value.hash(state),
            Self::Place(value) => value.hash(state),
            Self::Str(text) => text.as_bytes().hash(state),
            Self::Bools(values) => values.hash(state),
            Self::I32s(values) => values.hash(state),
            Self::I64s(values) => values.hash(state),
            Self::F32s(values) => bytemuck::cast_slice::<_, u32>(values).hash(state),
            Self::F64s(values) => bytemuck::cast_slice::<_, u64>(values).hash(state),
            Self::Scalars(values) => {
                values.len().hash(state);
                values.iter().for_each(|value| scalar(value, state));
            }
            Self::Strs(texts) => {
                texts.len().hash(state);
                texts.iter().for_each(|text| text.as_bytes().hash(state));
            }
        }
    }

    /// Converts a literal of a spec's `fuses` pattern, which has no exact type, to the type of the attribute `model`,
    /// so that it can be compared with that or passed for it. The empty list also stands for an unset dtype, layout or
    /// place. Returns `None` if the literal does not fit the type.
    pub(crate) fn in_type_of(self, model: &Attr<'_>) -> Option<Self> {
        fn whole<T: TryFrom<i64>>(number: Scalar) -> Option<T> {
            if let Scalar::Int(number) = number { number.try_into().ok() } else { None }
        }
        fn each<T: Clone>(
            items: &[Scalar],
            convert: impl Fn(Scalar) -> Option<T>,
        ) -> Option<Cow<'static, [T]>> {
            items.iter().copied().map(convert).collect::<Option<Vec<_>>>().map(Cow::Owned)
        }
        Some(match (&self, model) {
            _ if std::mem::discriminant(&self) == std::mem::discriminant(model) => self,
            (&Self::Scalar(Scalar::Bool(value)), Attr::Bool(_)) => Self::Bool(value),
            (&Self::Scalar(number), Attr::I32(_)) => Self::I32(whole(number)?),
            (&Self::Scalar(number), Attr::I64(_)) => Self::I64(whole(number)?),
            (&Self::Scalar(number), Attr::F32(_)) => Self::F32(number.to()),
            (&Self::Scalar(number), Attr::F64(_)) => Self::F64(number.to()),
            (Self::Scalars(items), Attr::Bools(_)) => Self::Bools(each(items, |it| Some(it.to()))?),
            (Self::Scalars(items), Attr::I32s(_)) => Self::I32s(each(items, whole)?),
            (Self::Scalars(items), Attr::I64s(_)) => Self::I64s(each(items, whole)?),
            (Self::Scalars(items), Attr::F32s(_)) => Self::F32s(each(items, |it| Some(it.to()))?),
            (Self::Scalars(items), Attr::F64s(_)) => Self::F64s(each(items, |it| Some(it.to()))?),
            (Self::Scalars(items), _) if !items.is_empty() => return None,
            (Self::Scalars(_), Attr::Strs(_)) => Self::Strs(Vec::new()),
            (Self::Scalars(_), Attr::DType(_)) => Self::DType(None),
            (Self::Scalars(_), Attr::Layout(_)) => Self::Layout(None),
            (Self::Scalars(_), Attr::Place(_)) => Self::Place(None),
            _ => return None,
        })
    }
}

impl<'a> From<&[&'a str]> for Attr<'a> {
    fn from(items: &[&'a str]) -> Self {
        Self::Strs(items.iter().copied().map(Cow::Borrowed).collect())
    }
}

impl<'a> FromAttr<'a> for Vec<&'a str> {
    fn from_attr(attr: &'a Attr<'_>) -> Option<Self> {
        if let Attr::Strs(items) = attr {
            Some(items.iter().map(Cow::as_ref).collect())
        } else {
            None
        }
    }
}
