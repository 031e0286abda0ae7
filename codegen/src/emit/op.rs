//! The items of one op: its functions, and a module with its descriptor and its `with()`.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::body::Function;
use super::names::{ident, setter};
use super::{descriptor, docs, fusion, gradient, types};
use crate::model::{Attr, Body, Namespace, Op};

/// A way to call an op: out of place or in place.
pub(super) struct Form {
    pub(super) in_place: bool,
    pub(super) function: Ident,
    /// The method of `With`.
    pub(super) method: Ident,
}

impl Form {
    /// A call of this form of `op`, whose namespace has the path `ops`. Each of `attrs` is an argument, or goes
    /// through its setter if it has a default.
    pub(super) fn call<'a>(
        &self,
        op: &Op,
        ops: &TokenStream,
        mut arguments: Vec<TokenStream>,
        attrs: impl IntoIterator<Item = (&'a Attr, TokenStream)>,
    ) -> TokenStream {
        let (module, Self { function, method, .. }) = (ident(&op.name), self);
        let mut setters = Vec::new();
        for (attr, value) in attrs {
            match attr.default.as_ref().map(|_| setter(&attr.name)) {
                Some(setter) => setters.push(quote!(.#setter(#value))),
                None => arguments.push(value),
            }
        }
        if setters.is_empty() {
            return quote!(#ops::#function(#(#arguments),*));
        }
        quote!(#ops::#module::with() #(#setters)* .#method(#(#arguments),*))
    }
}

pub(super) fn forms(op: &Op) -> Vec<Form> {
    let first = Form {
        in_place: op.is_in_place_only(),
        function: ident(&op.name),
        method: format_ident!("call"),
    };
    let second = (op.has_in_place() && !op.is_in_place_only()).then(|| Form {
        in_place: true,
        function: format_ident!("{}_", crate::model::rust_name(&op.name).as_ref()),
        method: format_ident!("call_"),
    });
    [first].into_iter().chain(second).collect()
}

pub(super) fn items(namespace: &Namespace, op: &Op) -> TokenStream {
    let (module, result) = (ident(&op.name), result_type(op));
    let optional: Vec<_> = op.attrs.iter().filter(|attr| attr.default.is_some()).collect();
    let (names, parameter_types) = parameters(op);

    let (mut functions, mut methods) = (TokenStream::new(), TokenStream::new());
    for Form { in_place, function, method } in forms(op) {
        let mut body = Function { namespace, op, in_place, is_method: !optional.is_empty() }.body();
        if !optional.is_empty() {
            let doc = format!(" Calls [`{function}`](fn@super::{function}) with these attributes.");
            methods.extend(quote!(#[doc = #doc] pub fn #method(self, #(#names: #parameter_types),*) -> #result { #body }));
            body = quote!(#module::with().#method(#(#names),*));
        }
        let doc = if method == "call" { docs::of_op(op) } else { docs::of_in_place_form(op) };
        functions.extend(
            quote!(#doc pub fn #function(#(#names: #parameter_types),*) -> #result { #body }),
        );
    }

    let descriptor = if let Body::Kernel(call) = &op.body {
        Some(descriptor::emit(namespace, op, call))
    } else {
        gradient::emit(namespace, op)
            .map(|backward| quote!(#[doc(hidden)] pub static BACKWARD: &Backward = #backward;))
    };
    let with = (!optional.is_empty()).then(|| {
        let options = optional.iter().map(|attr| option(attr));
        quote!(options! { 'a; #(#options),* } impl With<'_> { #methods })
    });
    let fusion = op.fuses.as_ref().map(|pattern| fusion::emit(namespace, op, pattern));
    if descriptor.is_none() && with.is_none() && fusion.is_none() {
        return functions;
    }
    let doc = docs::lines([format!("More about the op `{}`.", op.name)]);
    quote! {
        #functions
        #doc
        pub mod #module {
            use ::opwright::generated::*;
            #descriptor
            #with
            #fusion
        }
    }
}

pub(super) fn result_type(op: &Op) -> TokenStream {
    let outputs: Vec<_> =
        op.visible_outputs().map(|(_, output)| types::output(output.ty)).collect();
    let outputs = types::one_or_tuple(&outputs);
    quote!(Result<#outputs>)
}

/// The names and types of the tensors, then of the attributes without a default.
pub(super) fn parameters(op: &Op) -> (Vec<Ident>, Vec<TokenStream>) {
    let inputs = op.inputs.iter().map(|input| (ident(&input.name), types::input(input.ty)));
    let attrs = op.attrs.iter().filter(|attr| attr.default.is_none()).map(|attr| {
        let ty = types::attr(attr.ty);
        (ident(&attr.name), if types::converts(attr.ty) { quote!(impl Into<#ty>) } else { ty })
    });
    inputs.chain(attrs).unzip()
}

fn option(attr: &Attr) -> TokenStream {
    let (name, ty) = (setter(&attr.name), types::attr_with_lifetime(attr.ty, &quote!('a)));
    let default =
        attr.default.as_ref().map(|value| types::constant(value, attr.ty.is_unsettable()));
    let from = types::converts(attr.ty).then(|| quote!(=> impl Into<#ty>));
    quote!(#name: #ty = #default #from)
}
