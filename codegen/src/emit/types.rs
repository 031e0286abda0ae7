//! The Rust types of arguments and results, and the constants of those types.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

use crate::model::{AttrType, Element, Number, Place, TensorType, Value};

/// How a caller passes an input. A list takes tensors or references, but an optional one cannot be
/// generic, or `None` would need a type.
pub(super) fn input(ty: TensorType) -> TokenStream {
    match (ty.list, ty.optional) {
        (false, false) => quote!(&Tensor),
        (false, true) => quote!(Option<&Tensor>),
        (true, false) => quote!(&[impl Borrow<Tensor>]),
        (true, true) => quote!(Option<&[&Tensor]>),
    }
}

pub(super) fn output(ty: TensorType) -> TokenStream {
    optional(ty.optional, if ty.list { quote!(Vec<Tensor>) } else { quote!(Tensor) })
}

pub(super) fn attr(ty: AttrType) -> TokenStream {
    attr_with_lifetime(ty, &quote!())
}

pub(super) fn attr_with_lifetime(ty: AttrType, lifetime: &TokenStream) -> TokenStream {
    let element = |element| match element {
        Element::Bool => quote!(bool),
        Element::I32 => quote!(i32),
        Element::I64 => quote!(i64),
        Element::F32 => quote!(f32),
        Element::F64 => quote!(f64),
        Element::Str => quote!(&#lifetime str),
        Element::Scalar => quote!(Scalar),
    };
    match ty {
        AttrType::One(one) => element(one),
        AttrType::List(item) => {
            let item = element(item);
            quote!(&#lifetime [#item])
        }
        AttrType::DType { unsettable } => optional(unsettable, quote!(DType)),
        AttrType::Layout { unsettable } => optional(unsettable, quote!(Layout)),
        AttrType::Place { unsettable } => optional(unsettable, quote!(Place)),
    }
}

/// Whether callers pass `impl Into<_>`: a plain number for a `Scalar`, a dtype for an `Option`.
pub(super) fn converts(ty: AttrType) -> bool {
    ty == AttrType::One(Element::Scalar) || ty.is_unsettable()
}

fn optional(is_optional: bool, ty: TokenStream) -> TokenStream {
    if is_optional { quote!(Option<#ty>) } else { ty }
}

/// One item as itself, and several as a tuple.
pub(super) fn one_or_tuple(items: &[impl ToTokens]) -> TokenStream {
    match items {
        [one] => quote!(#one),
        several => quote!((#(#several),*)),
    }
}

/// `Some(value)` or `None`.
pub(super) fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or_else(|| quote!(None), |value| quote!(Some(#value)))
}

/// A variant that holds one position, such as `Input(0)`.
pub(super) fn tagged(variant: &TokenStream, position: usize) -> TokenStream {
    let position = index(position);
    quote!(#variant(#position))
}

pub(super) fn index(value: usize) -> Literal {
    Literal::usize_unsuffixed(value)
}

/// The variant of the same name in the runtime's enum `ty`.
pub(super) fn variant(ty: &str, value: impl std::fmt::Debug) -> TokenStream {
    let (ty, name) = (format_ident!("{ty}"), format_ident!("{}", format!("{value:?}")));
    quote!(#ty::#name)
}

pub(super) fn constant(value: &Value, is_optional: bool) -> TokenStream {
    let plain = match value {
        Value::Unset => return quote!(None),
        Value::Bool(value) => quote!(#value),
        Value::I32(value) => quote!(#value),
        Value::I64(value) => quote!(#value),
        Value::F32(value) => float(f64::from(*value), &quote!(f32), || quote!(#value)),
        Value::F64(value) => float(*value, &quote!(f64), || quote!(#value)),
        Value::Str(value) => quote!(#value),
        Value::Scalar(number) => {
            let (variant, value) = match *number {
                Number::Bool(value) => (quote!(Bool), Value::Bool(value)),
                Number::Int(value) => (quote!(Int), Value::I64(value)),
                Number::Float(value) => (quote!(Float), Value::F64(value)),
            };
            let value = constant(&value, false);
            quote!(Scalar::#variant(#value))
        }
        Value::List(items) => {
            let items = items.iter().map(|item| constant(item, false));
            quote!(&[#(#items),*])
        }
        Value::DType(dtype) => variant("DType", dtype),
        Value::Layout(layout) => variant("Layout", layout),
        Value::Place(Place::Cpu) => quote!(Place::Cpu),
        Value::Place(Place::Pinned) => quote!(Place::Pinned),
        Value::Place(Place::Device { backend, index }) => {
            let index = Literal::u8_unsuffixed(*index);
            quote!(Expression::device(#backend, #index))
        }
    };
    if is_optional { quote!(Some(#plain)) } else { plain }
}

fn float(value: f64, ty: &TokenStream, finite: impl FnOnce() -> TokenStream) -> TokenStream {
    match value {
        f64::INFINITY => quote!(<#ty>::INFINITY),
        f64::NEG_INFINITY => quote!(<#ty>::NEG_INFINITY),
        _ if value.is_nan() => quote!(<#ty>::NAN),
        _ => finite(),
    }
}
