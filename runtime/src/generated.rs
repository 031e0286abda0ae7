//! The vocabulary of generated code. It is not an API to write by hand.

pub use std::borrow::{Borrow, Cow};

pub use linkme;

pub use crate::dispatch::{
    DTypeSelector, Entry, Expression, Flag, Input, Op, Param, PlaceSelector, Rule, TensorArgument,
    WriteBack,
};
pub use crate::kernel::erased::{Attr, Group};
pub use crate::{
    __attrs as attrs, __blanks as blanks, __inputs as inputs, __names as names,
    __options as options, __params as params, DType, Kind, Layout, Place, Result, Scalar, Tensor,
};

// The list macros also keep the formatter from giving each item a line of its own.

#[doc(hidden)]
#[macro_export]
macro_rules! __inputs {
    ($($input:ident),*) => { &[$($input),*] };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __params {
    ($($variant:ident($value:expr)),*) => { &[$($crate::generated::Param::$variant($value)),*] };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __names {
    ($($name:ident),*) => { &[$(stringify!($name)),*] };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __attrs {
    ($($value:expr),*) => { &[$($crate::generated::Attr::from($value)),*] };
}

/// A function that gives an op's attributes. One that has no default is written as its type alone.
#[doc(hidden)]
#[macro_export]
macro_rules! __blanks {
    ($($name:ident $(: $type:ty)?),*) => {
        || ::std::vec![$($crate::__blanks!(@one $name $(: $type)?)),*]
    };
    (@one $name:ident) => { $crate::generated::Attr::from(with().$name) };
    (@one $name:ident: $type:ty) => { $crate::generated::Attr::from(<$type as $crate::generated::Blank>::BLANK) };
}

/// Some value of an attribute's type.
pub trait Blank {
    const BLANK: Self;
}

macro_rules! blank {
    ($($type:ty = $value:expr),*) => {$(
        impl Blank for $type {
            const BLANK: Self = $value;
        }
    )*};
}

blank!(bool = false, i32 = 0, i64 = 0, f32 = 0.0, f64 = 0.0, &str = "", Scalar = Scalar::Int(0));
blank!(DType = DType::F32, Layout = Layout::RowMajor, Place = Place::Cpu);

impl<T> Blank for Option<T> {
    const BLANK: Self = None;
}

impl<T> Blank for &[T] {
    const BLANK: Self = &[];
}

/// Defines `With`, which holds an op's attributes that have defaults, and `with()`. After `=>`
/// comes the type that the setter converts from.
#[doc(hidden)]
#[macro_export]
macro_rules! __options {
    ($life:lifetime; $($name:ident: $type:ty = $default:expr $(=> $from:ty)?),*) => {
        /// The op's attributes that have defaults. Set any of them, then `call`.
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct With<$life> {
            $($name: $type,)*
            __borrows: ::core::marker::PhantomData<&$life ()>,
        }

        /// Starts a call with every default in place.
        #[inline]
        pub fn with<$life>() -> With<$life> {
            With { $($name: $default,)* __borrows: ::core::marker::PhantomData }
        }

        impl<$life> With<$life> {
            $($crate::__options!(@setter $name: $type $(=> $from)?);)*
        }
    };
    (@setter $name:ident: $type:ty) => {
        $crate::__options!(@setter $name: $type => $type);
    };
    (@setter $name:ident: $type:ty => $from:ty) => {
        #[doc = concat!("Sets `", stringify!($name), "`.")]
        #[inline]
        pub fn $name(mut self, value: $from) -> Self {
            self.$name = value.into();
            self
        }
    };
}
