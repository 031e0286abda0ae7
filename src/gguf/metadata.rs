//! The values of a GGUF file's metadata, and the Rust types that they are read as.

use std::fmt;

use gguf_rs_lib::format::MetadataValue;

/// A value of any type. Read a key as this to print it.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub(super) &'a MetadataValue);

/// A type that metadata can be read as: a bool, a number, `&str`, a `Vec` of those, or [`Value`]. An integer of any width
/// serves if it fits.
pub trait FromValue<'a>: Sized {
    /// What an error says was expected.
    fn description() -> String;

    /// Converts `value`, or gives `None` if it is something else.
    fn from_value(value: Value<'a>) -> Option<Self>;
}

macro_rules! conversions {
    ($($($type:ty),+: $description:expr, |$value:ident| $converted:expr;)*) => {$($(
        impl<'a> FromValue<'a> for $type {
            fn description() -> String {
                format!($description, stringify!($type))
            }

            fn from_value($value: Value<'a>) -> Option<Self> {
                $converted
            }
        }
    )+)*};
}

conversions! {
    u32, u64, usize, i32, i64: "an integer that fits a `{}`", |value| value.integer()?.try_into().ok();
    f32, f64: "a number for an `{}`", |value| value.0.as_f64().or(value.integer().map(|it| it as f64)).map(|it| it as Self);
    bool: "a {}", |value| value.0.as_bool();
    &'a str: "text{:.0}", |value| value.0.as_str();
    Value<'a>: "any value{:.0}", |value| Some(value);
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    fn description() -> String {
        format!("an array, each item {}", T::description())
    }

    fn from_value(value: Value<'a>) -> Option<Self> {
        let MetadataValue::Array(items) = value.0 else { return None };
        items.iter().map(Value).map(T::from_value).collect()
    }
}

impl Value<'_> {
    fn integer(self) -> Option<i128> {
        self.0.as_i64().map(i128::from).or(self.0.as_u64().map(i128::from))
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            MetadataValue::Array(items) => {
                write!(f, "an array of {} {}", items.len(), items.element_type.name())
            }
            MetadataValue::String(text) => write!(f, "{text:?}"),
            other => f.write_str(&other.to_string_representation()),
        }
    }
}
