//! From an erased call to the typed one.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::op::Form;
use super::types;
use crate::model::{AttrType, Element, Op};

/// A closure that takes the erased arguments apart, and calls the op as a user would. `ops` is the path of
/// its namespace. An attribute that it is not `given` keeps its default.
pub(super) fn typed_call(
    op: &Op,
    form: &Form,
    ops: &TokenStream,
    given: impl Fn(usize) -> bool,
) -> TokenStream {
    let (mut bindings, mut inputs, mut attrs) = (Vec::new(), Vec::new(), Vec::new());
    for (position, input) in op.inputs.iter().enumerate() {
        let name = format_ident!("input_{position}");
        let (ty, argument) = match (input.ty.list, input.ty.optional) {
            (false, _) => (types::input(input.ty), quote!(#name)),
            (true, false) => (quote!(Vec<&Tensor>), quote!(&#name)),
            (true, true) => (quote!(Option<Vec<&Tensor>>), quote!(#name.as_deref())),
        };
        bindings.push(quote!(let #name: #ty = arguments.tensor()?;));
        inputs.push(argument);
    }
    for (position, attr) in op.attrs.iter().enumerate().filter(|&(position, _)| given(position)) {
        let name = format_ident!("attr_{position}");
        let (ty, value) = match attr.ty {
            AttrType::List(Element::Str) => (quote!(Vec<&str>), quote!(&#name)),
            other => (types::attr(other), quote!(#name)),
        };
        bindings.push(quote!(let #name: #ty = arguments.attr()?;));
        attrs.push((attr, value));
    }
    let (results, call) = (results(op), form.call(op, ops, inputs, attrs));
    quote!(|mut arguments| {
        #(#bindings)*
        groups!(#(#results),* = #call)
    })
}

/// A name for each visible output.
pub(super) fn results(op: &Op) -> Vec<Ident> {
    (0..op.visible_outputs().count()).map(|position| format_ident!("__result_{position}")).collect()
}
