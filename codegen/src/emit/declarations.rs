//! The modules that declare a namespace's kernels, shape rules and functions to the macros.
//!
//! Each signature is one line of text, which `declaration.rs` in `opwright-macros` reads.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::names::ident;
use super::{shapes, types};
use crate::model::{AttrType, Backward, Element, Kind, Mode, Namespace, Signature, Type};

pub(super) fn modules(namespace: &Namespace, id: &str, mode: Mode) -> [TokenStream; 3] {
    let mode = match mode {
        Mode::Complete => quote!(complete),
        Mode::Interface => quote!(interface),
    };
    let module = |name: &str, signatures: &[Signature]| {
        let module = format_ident!("{name}");
        let names = signatures.iter().map(|signature| ident(&signature.name));
        let lines =
            signatures.iter().map(|signature| line(namespace, signature, name == "__kernels"));
        quote! {
            #[::opwright::__private::declare(#id, #mode)]
            pub mod #module {
                #(#[signature = #lines] struct #names;)*
            }
        }
    };
    [
        module("__kernels", &namespace.kernels),
        module("__rules", &namespace.rules),
        module("__functions", &namespace.functions),
    ]
}

fn line(namespace: &Namespace, signature: &Signature, is_kernel: bool) -> String {
    let mut kinds = signature.kinds.iter().flat_map(|it| it.inputs.iter().chain(&it.outputs));
    let mut spelling =
        |ty: Type| match matches!(ty, Type::Tensor(_)).then(|| kinds.next()).flatten() {
            None | Some(Kind::Dense) => spelling(ty),
            Some(kind) => spelling(ty).replace("Tensor", &format!("Tensor<{}>", kind.name())),
        };
    let params = signature.params.iter();
    let mut params: Vec<_> =
        params.map(|it| format!("{}: {}", ident(&it.name), spelling(it.ty))).collect();
    let generator =
        (is_kernel && is_random(namespace, signature)).then(|| "generator: Generator".to_owned());
    let has_generator = generator.is_some();
    params.extend(generator);
    let outputs = signature.outputs.iter().enumerate().map(|(position, output)| {
        let mut declared = signature.ops.iter().map(|&op| &namespace[op].outputs[position]);
        let reuse = match is_kernel {
            true if output.view => "view ",
            true if declared.all(|output| output.inplace_of.or(output.view_of).is_some()) => {
                "inplace "
            }
            _ => "",
        };
        format!("{reuse}{}: {}", ident(&output.name), spelling(Type::Tensor(output.ty)))
    });
    let (params, outputs) = (params.join(", "), outputs.collect::<Vec<_>>().join(", "));
    let names = if signature.names_agree { "" } else { "any_names " };
    let derives = is_kernel
        && signature.kinds.is_none()
        && signature.ops.iter().any(|&op| namespace[op].backward == Some(Backward::Derive));
    let derive = if derives { "derive " } else { "" };
    let has_shapes = is_kernel && signature.ops.iter().any(|&op| namespace[op].shapes.is_some());
    let roles = match has_shapes.then(|| shapes::roles(namespace, signature)) {
        None => String::new(),
        Some(_) if has_generator => " \"the op is random\"".to_owned(),
        Some(Ok(roles)) => format!(" [{}]", roles.join(", ")),
        Some(Err(reason)) => format!(" {reason:?}"),
    };
    format!("{names}{derive}({params}) -> ({outputs}){roles} @ {}", signature.location)
}

/// A kernel takes a generator if any op that shares it is `random`.
pub(super) fn is_random(namespace: &Namespace, kernel: &Signature) -> bool {
    kernel.ops.iter().any(|&op| namespace[op].traits.random)
}

fn spelling(ty: Type) -> String {
    let tokens = match ty {
        Type::Tensor(tensor) => types::output(tensor),
        // The erased call holds each string apart, so there is no slice to lend.
        Type::Attr(AttrType::List(Element::Str)) => quote!(Vec<&str>),
        Type::Attr(attr) => types::attr(attr),
    };
    tokens.to_string().replace(' ', "")
}
