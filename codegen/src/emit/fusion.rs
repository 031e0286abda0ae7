//! The pattern under `fuses` as static data, and its registration.

use proc_macro2::TokenStream;
use quote::quote;

use super::erased::typed_call;
use super::names::ident;
use super::op::forms;
use super::types::{self, index, tagged};
use crate::model::{AttrId, Callee, Namespace, Number, Op, Pattern, Value};

/// For the op's own module.
pub(super) fn emit(namespace: &Namespace, op: &Op, root: &Pattern) -> TokenStream {
    let (name, inputs, attrs) = (&op.name, index(op.inputs.len()), index(op.attrs.len()));
    let call = typed_call(op, &forms(op)[0], &quote!(super), |position| {
        root.holds(&Pattern::Attr(AttrId(position)))
    });
    let pattern = pattern(namespace, root);
    quote! {
        ::opwright::generated::if_graph! {
            /// The calls that it replaces in a graph.
            pub static FUSION: ::opwright::graph::Fusion = {
                use ::opwright::graph::{Fusion, Pattern};
                Fusion { name: #name, pattern: #pattern, counts: (#inputs, #attrs), call: #call }
            };
            ::opwright::register_rewrite!(::opwright::graph::Rewrite::fusion(&FUSION));
        }
    }
}

fn pattern(namespace: &Namespace, part: &Pattern) -> TokenStream {
    match part {
        Pattern::Call(callee, arguments) => {
            let (ops, name) = match callee {
                Callee::Op(id) => (quote!(super), ident(&namespace[*id].name)),
                Callee::Named(name) => (quote!(::opwright::ops), ident(name)),
            };
            let arguments = arguments.iter().map(|argument| pattern(namespace, argument));
            quote!(Pattern::Call(&#ops::#name::OP, &[#(#arguments),*]))
        }
        Pattern::Output(output, call) => {
            let (output, call) = (index(*output), pattern(namespace, call));
            quote!(Pattern::Output(#output, &#call))
        }
        Pattern::Input(id) => tagged(&quote!(Pattern::Input), id.0),
        Pattern::Attr(id) => tagged(&quote!(Pattern::Attr), id.0),
        Pattern::Literal(Value::Unset) => quote!(Pattern::Nothing),
        Pattern::Literal(Value::List(items)) if items.is_empty() => quote!(Pattern::Nothing),
        Pattern::Literal(value) => {
            // Of a standard op's parameter the type is not known here, so the runtime converts a number.
            let constant = types::constant(&untyped(value), false);
            match value {
                Value::List(_) => quote!(Pattern::Literal(|| Attr::from(<[_]>::as_ref(#constant)))),
                _ => quote!(Pattern::Literal(|| Attr::from(#constant))),
            }
        }
    }
}

fn untyped(value: &Value) -> Value {
    match *value {
        Value::Bool(it) => Value::Scalar(Number::Bool(it)),
        Value::I32(it) => Value::Scalar(Number::Int(it.into())),
        Value::I64(it) => Value::Scalar(Number::Int(it)),
        Value::F32(it) => Value::Scalar(Number::Float(it.into())),
        Value::F64(it) => Value::Scalar(Number::Float(it)),
        Value::List(ref items) => Value::List(items.iter().map(untyped).collect()),
        ref other => other.clone(),
    }
}
