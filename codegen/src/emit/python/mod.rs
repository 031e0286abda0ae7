//! A spec as a Python package: a table of calls in Rust, and functions with names, defaults and docs in Python.

mod literals;
mod signature;
mod torch;

use proc_macro2::TokenStream;
use quote::quote;

use super::erased::typed_call;
use super::names::ident;
use super::op::{Form, forms};
use super::{body, format, gradient, types};
use crate::model::{Body, Expr, ExprKind, InputFlag, Namespace, Op, Rule, Spec};
use signature::identifier;

/// One form of an op. A backward op has no function.
struct Function<'a> {
    op: &'a Op,
    form: Form,
    name: String,
}

impl Function<'_> {
    fn writes(&self, input: usize) -> bool {
        self.form.in_place && self.op.overwrites(input) || self.op.views(input)
    }

    /// Whether the input is broadcast against others and promoted with them, as an operator's operand is.
    fn is_operand(&self, input: usize) -> bool {
        let broadcasts =
            matches!(&self.op.body, Body::Kernel(call) if call.rule == Rule::Broadcast);
        let declared = &self.op.inputs[input];
        broadcasts
            && broadcast_inputs(self.op).contains(&input)
            && declared.flag == InputFlag::SupportTransDtype
            && !declared.ty.list
    }
}

/// The inputs whose broadcast shape each output has, if a built-in rule says so.
fn broadcast_inputs(op: &Op) -> Vec<usize> {
    fn input(argument: &Expr) -> Option<usize> {
        match &argument.kind {
            ExprKind::Input(id) => Some(id.index()),
            ExprKind::Present(inner) => input(inner),
            _ => None,
        }
    }
    match &op.body {
        Body::Kernel(call)
            if !matches!(call.rule, Rule::Custom(_))
                && op.shapes.is_none()
                && op.outputs.iter().all(|it| !it.ty.list) =>
        {
            call.rule_args.iter().filter_map(input).collect()
        }
        _ => Vec::new(),
    }
}

fn functions(namespace: &Namespace) -> Vec<Function<'_>> {
    let forward = namespace.ops.iter().filter(|op| op.forward.is_none());
    let all = forward.flat_map(|op| forms(op).into_iter().map(move |form| (op, form)));
    let name =
        |op: &Op, form: &Form| op.name.clone() + if form.method == "call" { "" } else { "_" };
    all.map(|(op, form)| Function { name: name(op, &form), op, form }).collect()
}

/// What `opwright_python::package!` includes.
pub(crate) fn table(spec: &Spec) -> String {
    let namespaces = spec.namespaces.iter().map(|namespace| {
        let (functions, module) = (functions(namespace), namespace.module.as_deref());
        let ops = module.map(ident).map_or(quote!(super::ops), |it| quote!(super::ops::#it));
        let entries = functions.iter().map(|function| entry(namespace, function, &ops));
        let (source, module) =
            (source(namespace, &functions), types::option(module.map(identifier)));
        quote!(Namespace { module: #module, source: #source, functions: &[#(#entries),*] })
    });
    format(quote! {
        use ::opwright::generated::{DType, Flag, Layout, Place, Scalar, Tensor, groups};
        static NAMESPACES: &[Namespace] = &[#(#namespaces),*];
    })
}

fn entry(namespace: &Namespace, function: &Function<'_>, ops: &TokenStream) -> TokenStream {
    let Function { op, form, .. } = function;
    let (name, module) = (&op.name, ident(&op.name));
    let descriptor = types::option(op.has_kernel().then(|| quote!(&#ops::#module::OP)));
    let inputs = op.inputs.iter().enumerate().map(|(position, input)| {
        let (name, is_list, is_optional, is_written) = (&input.name, input.ty.list, input.ty.optional, function.writes(position));
        let (is_operand, flag) = (function.is_operand(position), body::flag(input));
        let is_overwritten = is_written && function.form.in_place;
        quote!(Parameter { name: #name, is_list: #is_list, is_optional: #is_optional, is_written: #is_written, is_overwritten: #is_overwritten, is_operand: #is_operand, flag: #flag })
    });
    let attrs = op.attrs.iter().map(|attr| {
        let (name, ty) = (&attr.name, types::attr(attr.ty));
        quote!(attribute::<#ty>(#name))
    });
    let call = typed_call(op, form, ops, |_| true);
    let has_backward = !op.has_kernel() && gradient::emit(namespace, op).is_some();
    let backward = types::option(has_backward.then(|| quote!(#ops::#module::BACKWARD)));
    let names = op.inputs.iter().map(|input| &input.name);
    quote!(Function { name: #name, op: #descriptor, backward: #backward, input_names: &[#(#names),*], inputs: &[#(#inputs),*], attrs: &[#(#attrs),*], call: #call })
}

/// The package puts `Tensor` and `_functions` into the module before it runs this.
fn source(namespace: &Namespace, functions: &[Function<'_>]) -> String {
    let mut text =
        "\"\"\"The ops of the spec.\"\"\"\nfrom __future__ import annotations\n".to_owned();
    text += &exports(functions);
    let mut specs = String::new();
    for (index, function) in functions.iter().enumerate() {
        let (head, names) = (function.head(""), function.parameter_names().join(", "));
        text +=
            &format!("__{index} = _functions[{index}]\n{head}\n    return __{index}({names})\n");
        specs.extend(torch::spec(namespace, index, function));
    }
    text + &format!("_torch_specs = [\n{specs}]\n")
}

fn exports(functions: &[Function<'_>]) -> String {
    let names = functions.iter().map(|it| literals::text(&identifier(&it.name)));
    format!("__all__ = {}\n", literals::list(names))
}
/// The files that type checkers read, each with its path in the package.
pub(crate) fn stubs(spec: &Spec) -> Vec<(String, String)> {
    let mut files = vec![
        ("__init__.pyi".to_owned(), include_str!("__init__.pyi").to_owned()),
        ("py.typed".to_owned(), String::new()),
    ];
    for namespace in &spec.namespaces {
        let (functions, module) = (functions(namespace), namespace.module.as_deref());
        let mut text =
            "import builtins as _builtins\nfrom collections.abc import Sequence\n\n".to_owned();
        text += "from .. import Tensor, _Array, _Operand\n";
        if module.is_none() {
            let names =
                spec.namespaces.iter().filter_map(|it| it.module.as_deref().map(identifier));
            text.extend(names.map(|name| format!("from . import {name} as {name}\n")));
        }
        text += &format!("\n{}\n", exports(&functions));
        // An op may have the name of a type, as Paddle's `complex` does.
        text.extend(functions.iter().map(|function| function.head("_builtins.") + "\n"));
        files.push((format!("ops/{}.pyi", module.map_or("__init__".into(), identifier)), text));
    }
    files
}
