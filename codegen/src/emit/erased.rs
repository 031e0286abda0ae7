//! From an erased call to the typed one.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::names::{ident, setter};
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
    let (mut bindings, mut arguments, mut setters) = (Vec::new(), Vec::new(), Vec::new());
    for (position, input) in op.inputs.iter().enumerate() {
        let name = format_ident!("input_{position}");
        let (ty, argument) = match (input.ty.list, input.ty.optional) {
            (false, _) => (types::input(input.ty), quote!(#name)),
            (true, false) => (quote!(Vec<&Tensor>), quote!(&#name)),
            (true, true) => (quote!(Option<Vec<&Tensor>>), quote!(#name.as_deref())),
        };
        bindings.push(quote!(let #name: #ty = arguments.tensor()?;));
        arguments.push(argument);
    }
    for (position, attr) in op.attrs.iter().enumerate().filter(|&(position, _)| given(position)) {
        let (name, setter) = (format_ident!("attr_{position}"), setter(&attr.name));
        let (ty, value) = match attr.ty {
            AttrType::List(Element::Str) => (quote!(Vec<&str>), quote!(&#name)),
            other => (types::attr(other, &quote!()), quote!(#name)),
        };
        bindings.push(quote!(let #name: #ty = arguments.attr()?;));
        if attr.default.is_some() {
            setters.push(quote!(.#setter(#value)))
        } else {
            arguments.push(value)
        }
    }

    let (module, Form { function, method, .. }) = (ident(&op.name), form);
    let callee = if setters.is_empty() {
        quote!(#ops::#function)
    } else {
        quote!(#ops::#module::with() #(#setters)* .#method)
    };
    let results = results(op);
    quote!(|mut arguments| {
        #(#bindings)*
        groups!(#(#results),* = #callee(#(#arguments),*))
    })
}

/// A name for each visible output.
pub(super) fn results(op: &Op) -> Vec<Ident> {
    (0..op.visible_outputs().count()).map(|position| format_ident!("__result_{position}")).collect()
}
