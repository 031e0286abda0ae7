//! A spec as a Python package: a table of calls in Rust, and functions with names, defaults and docs in Python.

mod literals;
mod signature;
mod torch;

use proc_macro2::TokenStream;
use quote::quote;

use super::erased::typed_call;
use super::names::ident;
use super::op::{Form, forms};
use super::{format, types};
use crate::model::{Body, Expr, ExprKind, InputFlag, Namespace, Op, Rule, Spec};
use signature::{Signature, identifier};

/// One form of an op. A backward op has no function.
struct Function<'a> {
    op: &'a Op,
    form: Form,
    name: String,
}

impl Function<'_> {
    fn writes(&self, input: usize) -> bool {
        let is_source =
            |id: Option<crate::model::InputId>| id.is_some_and(|id| id.index() == input);
        self.op
            .outputs
            .iter()
            .any(|it| self.form.in_place && is_source(it.inplace_of) || is_source(it.view_of))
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
            if !matches!(call.rule, Rule::Custom(_)) && op.outputs.iter().all(|it| !it.ty.list) =>
        {
            call.rule_args.iter().filter_map(input).collect()
        }
        _ => Vec::new(),
    }
}

fn functions(namespace: &Namespace) -> Vec<Function<'_>> {
    let forward = namespace.ops.iter().filter(|op| op.forward.is_none());
    let all = forward.flat_map(|op| forms(op).into_iter().map(move |form| (op, form)));
    all.map(|(op, form)| Function {
        name: op.name.clone() + if form.method == "call" { "" } else { "_" },
        op,
        form,
    })
    .collect()
}

/// What `opwright_python::package!` includes.
pub(crate) fn table(spec: &Spec) -> String {
    let namespaces = spec.namespaces.iter().map(|namespace| {
        let (functions, module) = (functions(namespace), namespace.module.as_deref());
        let ops = module
            .map(ident)
            .map_or_else(|| quote!(super::ops), |module| quote!(super::ops::#module));
        let entries = functions.iter().map(|function| entry(function, &ops));
        let (source, module) = (
            source(namespace, &functions),
            module.map(identifier).map_or_else(|| quote!(None), |it| quote!(Some(#it))),
        );
        quote!(Namespace { module: #module, source: #source, functions: &[#(#entries),*] })
    });
    format(quote! {
        use ::opwright::generated::{DType, Layout, Place, Scalar, Tensor, groups};
        static NAMESPACES: &[Namespace] = &[#(#namespaces),*];
    })
}

fn entry(function: &Function<'_>, ops: &TokenStream) -> TokenStream {
    let (Function { op, form, name }, module) = (function, ident(&function.op.name));
    let descriptor = if matches!(op.body, Body::Kernel(_)) {
        quote!(Some(&#ops::#module::OP))
    } else {
        quote!(None)
    };
    let inputs = op.inputs.iter().enumerate().map(|(position, input)| {
        let (name, is_list, is_optional, is_written) = (&input.name, input.ty.list, input.ty.optional, function.writes(position));
        let is_operand = function.is_operand(position);
        let is_overwritten = is_written && function.form.in_place;
        quote!(Parameter { name: #name, is_list: #is_list, is_optional: #is_optional, is_written: #is_written, is_overwritten: #is_overwritten, is_operand: #is_operand })
    });
    let attrs = op.attrs.iter().map(|attr| {
        let (name, ty) = (&attr.name, types::attr(attr.ty, &quote!()));
        quote!(attribute::<#ty>(#name))
    });
    let (name, call) = (
        name.strip_suffix('_').filter(|_| !op.is_in_place_only() && form.in_place).unwrap_or(name),
        typed_call(op, form, ops, |_| true),
    );
    quote!(Function { name: #name, op: #descriptor, inputs: &[#(#inputs),*], attrs: &[#(#attrs),*], call: #call })
}

/// The package puts `Tensor` and `_functions` into the module before it runs this.
fn source(namespace: &Namespace, functions: &[Function<'_>]) -> String {
    let mut text = format!(
        "\"\"\"The ops of the spec.\"\"\"\nfrom __future__ import annotations\n{}\n",
        exports(functions)
    );
    for (index, function) in functions.iter().enumerate() {
        let signature = Signature::of(function);
        text += &format!(
            "__{index} = _functions[{index}]\n{}\n    return __{index}({})\n",
            signature.head(""),
            signature.names.join(", ")
        );
    }
    let specs = functions
        .iter()
        .enumerate()
        .filter_map(|(index, function)| torch::spec(namespace, index, function));
    text + &format!("_torch_specs = [\n{}]\n", specs.collect::<String>())
}

fn exports(functions: &[Function<'_>]) -> String {
    format!(
        "__all__ = [{}]",
        functions
            .iter()
            .map(|it| literals::text(&identifier(&it.name)))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

/// The files that type checkers read, each with its path in the package.
pub(crate) fn stubs(spec: &Spec) -> Vec<(String, String)> {
    let of_namespace = |namespace: &Namespace| {
        let functions = functions(namespace);
        let submodules = spec
            .namespaces
            .iter()
            .filter(|_| namespace.module.is_none())
            .filter_map(|it| it.module.as_deref().map(identifier));
        let submodules: String =
            submodules.map(|name| format!("from . import {name} as {name}\n")).collect();
        // An op may have the name of a type, as Paddle's `complex` does.
        let definitions: String =
            functions.iter().map(|it| Signature::of(it).head("_builtins.") + "\n").collect();
        let text = format!(
            "import builtins as _builtins\nfrom collections.abc import Sequence\n\nfrom .. import Tensor, _Array, _Operand\n{submodules}\n{}\n\n{definitions}",
            exports(&functions)
        );
        (
            format!(
                "ops/{}.pyi",
                namespace.module.as_deref().map_or("__init__".into(), identifier)
            ),
            text,
        )
    };
    let fixed = [("__init__.pyi", include_str!("__init__.pyi")), ("py.typed", "")];
    fixed
        .map(|(path, text)| (path.into(), text.into()))
        .into_iter()
        .chain(spec.namespaces.iter().map(of_namespace))
        .collect()
}
