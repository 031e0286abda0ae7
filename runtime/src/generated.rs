//! The types and macros that the code generated from a spec uses. It is not an API to call by hand.

pub use std::borrow::{Borrow, Cow};

pub use linkme;

pub use crate::dispatch::{
    Along, Backward, DTypeSelector, Dim, Entry, Expression, Flag, Input, Op, Param, Pattern,
    PlaceSelector, Rule, SavedArgument, Shapes, TensorArgument, WriteBack,
};
pub use crate::kernel::erased::{Attr, Group};
pub use crate::{
    __around as around, __attrs as attrs, __backward as backward, __blanks as blanks,
    __groups as groups, __if_graph as if_graph, __inputs as inputs, __names as names, __op as op,
    __options as options, __params as params, DType, Kind, Layout, Place, Result, Scalar, Tensor,
};

/// Keeps its items only if the feature `graph` is on. A `cfg` in generated code would test the user's features.
#[cfg(feature = "graph")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_graph {
    ($($item:item)*) => { $($item)* };
}

#[cfg(not(feature = "graph"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_graph {
    ($($item:item)*) => {};
}

// The next four macros each expand to a slice. Generated code uses them partly so that its lists format compactly.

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

/// Runs `$call`, an op's typed function, and converts the tuple that it returns to a list with a `Group` (absent, one
/// tensor or a list) for each output. The `$name`s are variables to unpack the tuple into, one for each output.
#[doc(hidden)]
#[macro_export]
macro_rules! __groups {
    ($($name:ident),* = $call:expr) => {{
        #[allow(unused_parens)]
        let ($($name),*) = $call?;
        let groups = [$($crate::kernel::erased::IntoGroup::<$crate::Tensor>::into_group($name)),*];
        $crate::Result::Ok(groups.into_iter().collect::<$crate::kernel::erased::Groups<_>>())
    }};
}

/// Starts an op's descriptor from its name, the names of its inputs, and after `=>` those of its outputs.
#[doc(hidden)]
#[macro_export]
macro_rules! __op {
    ($name:literal: $($input:ident),* => $($output:ident),*) => {
        $crate::generated::Op::new($name, $crate::__names![$($input),*], $crate::__names![$($output),*])
    };
}

/// Builds the part of a forward op's descriptor that says how to call its backward op `$op`. The braces list `$op`'s
/// attributes that have defaults, and the parentheses its other arguments, each as a kind of saved value and an index.
/// After `=>` come the results of `$op`, each with the index of the forward input whose gradient it is.
#[doc(hidden)]
#[macro_export]
macro_rules! __backward {
    ($op:ident $({$($setter:ident: $attr:ident($number:literal) $(as $type:ident)?),*})?
     ($($source:ident($index:literal) $(as $form:ident)?),*) => $($result:ident: $input:literal),*) => {
        &$crate::generated::Backward::Op {
            takes: &[$($crate::generated::SavedArgument::$source($index)),*],
            gives: &[$($input),*],
            call: |_saved| $crate::__groups!($($result),* = $crate::__backward!(@call $op
                [$($($setter($crate::__backward!(@read _saved, $attr($number) $($type)?)))*)?]
                ($($crate::__backward!(@read _saved, $source($index) $($form)?)),*))),
        }
    };
    (@call $op:ident [] $arguments:tt) => { super::$op $arguments };
    (@call $op:ident [$($setter:ident $value:tt)*] $arguments:tt) => { super::$op::with() $(.$setter $value)* .call $arguments };
    (@read $saved:ident, Attr($index:literal)) => { $saved.attr($index)? };
    (@read $saved:ident, Attr($index:literal) Scalar) => { $saved.number($index)? };
    (@read $saved:ident, Attr($index:literal) Number) => { $saved.number($index)?.to() };
    (@read $saved:ident, Attr($index:literal) List) => { &$saved.attr::<::std::vec::Vec<&str>>($index)? };
    (@read $saved:ident, Attr($index:literal) $unsettable:ident) => { $saved.attr::<::core::option::Option<$crate::$unsettable>>($index)? };
    (@read $saved:ident, $source:ident($index:literal)) => { $saved.tensor($crate::generated::SavedArgument::$source($index))? };
    (@read $saved:ident, $source:ident($index:literal) List) => {
        &$saved.tensor::<::std::vec::Vec<&$crate::Tensor>>($crate::generated::SavedArgument::$source($index))?
    };
    (@read $saved:ident, $source:ident($index:literal) OptionalList) => {
        $saved.tensor::<::core::option::Option<::std::vec::Vec<&$crate::Tensor>>>($crate::generated::SavedArgument::$source($index))?.as_deref()
    };
}

/// Runs the body of a `#[function]` op whose spec names a backward op. A tape notes it as one call, and takes its
/// gradient from that backward op instead of differentiating the calls in the body.
#[doc(hidden)]
#[macro_export]
macro_rules! __around {
    ($backward:expr, $op:literal, [$($input:ident),*], [$($attr:expr),*], $written:tt, $($body:tt)*) => {
        $backward.around(
            $op,
            $crate::__names![$($input),*],
            &[$($crate::generated::TensorArgument::into_tensors($input)),*],
            $crate::__attrs![$($attr),*],
            &$written,
            || $crate::__groups!($($body)*),
        )
    };
}

/// Makes a function that lists a value for each attribute of an op: its default, or a dummy of its type if it has none.
/// A fusion pattern takes the attributes that it omits from this list, both to match a call and to make one.
#[doc(hidden)]
#[macro_export]
macro_rules! __blanks {
    ($($name:ident $(: $type:ty)?),*) => {
        || ::std::vec![$($crate::__blanks!(@one $name $(: $type)?)),*]
    };
    (@one $name:ident) => { $crate::generated::Attr::from(with().$name) };
    (@one $name:ident: $type:ty) => { $crate::generated::Attr::from(<$type as $crate::generated::Blank>::BLANK) };
}

/// A dummy value of an attribute's type, such as 0, for `__blanks!` to list for an attribute that has no default.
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

/// Defines `With`, a builder with a setter for each of an op's attributes that has a default, and `with()`, which
/// starts one. If an attribute is followed by `=> T`, its setter takes a `T` and converts it.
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
