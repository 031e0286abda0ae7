//! One op, explained for a reader.

use std::fmt::Write;

use syn::{ImplItem, Item};

use super::{format, op};
use crate::model::{Backward, Body, Input, InputFlag, Namespace, Op, Spec};
use crate::near::nearest;
use crate::report::Report;

/// The Rust signatures of the op `name`, what may happen to each of its inputs, and its generated code.
pub fn explain(spec: &Spec, name: &str) -> Result<String, Report> {
    let all = || {
        spec.namespaces
            .iter()
            .flat_map(|namespace| namespace.ops.iter().map(move |op| (namespace, op)))
    };
    let is_in_place_form = |op: &Op| op.has_in_place() && name.strip_suffix('_') == Some(&op.name);
    let Some((namespace, op)) = all()
        .find(|(_, op)| op.name == name)
        .or_else(|| all().find(|(_, op)| is_in_place_form(op)))
    else {
        let help = nearest(name, all().map(|(_, op)| op.name.as_str()))
            .map(|near| format!("; did you mean `{near}`?"));
        return Err(Report::error(format!(
            "the spec has no op `{name}`{}",
            help.unwrap_or_default()
        )));
    };

    let mut text = format!("`{}`, declared at {}\n", op.name, op.location);
    let mut section = |title: &str, body: &str| {
        let _ = write!(
            text,
            "\n{title}\n{}",
            body.lines()
                .map(|line| format!("    {line}").trim_end().to_owned() + "\n")
                .collect::<String>()
        );
    };
    let items = op::items(namespace, op);
    section(
        "Rust",
        &signatures(op, syn::parse2(items.clone()).expect("the emitter writes valid Rust")),
    );
    section(
        "Inputs",
        &op.inputs
            .iter()
            .enumerate()
            .map(|(index, input)| fate(op, index, input))
            .collect::<String>(),
    );
    section("Gradient", &gradient(namespace, op));
    section("Generated code", &format(items));
    Ok(text)
}

fn signatures(op: &Op, file: syn::File) -> String {
    let head = |signature: &syn::Signature| {
        format(quote::quote!(#signature {})).trim_end().trim_end_matches("{}").trim_end().to_owned()
            + "\n"
    };
    let mut text = String::new();
    for item in &file.items {
        match item {
            Item::Fn(function) => text += &head(&function.sig),
            Item::Mod(module) => {
                let blocks =
                    module.content.iter().flat_map(|it| &it.1).filter_map(|it| {
                        if let Item::Impl(it) = it { Some(&it.items) } else { None }
                    });
                let setters: String = op
                    .attrs
                    .iter()
                    .filter(|it| it.default.is_some())
                    .map(|it| format!(".{}(..)", super::names::setter(&it.name)))
                    .collect();
                for method in blocks.flatten().filter_map(|it| {
                    if let ImplItem::Fn(it) = it { Some(&it.sig.ident) } else { None }
                }) {
                    text += &format!("{}::with(){setters}.{method}(..)\n", module.ident);
                }
            }
            _ => {}
        }
    }
    text
}

fn fate(op: &Op, index: usize, input: &Input) -> String {
    let is_source = |id: Option<crate::model::InputId>| id.is_some_and(|id| id.index() == index);
    let preparation = match (&op.body, input.flag) {
        (Body::Invoke { .. } | Body::Function { .. }, _) => {
            "is passed on as it is, to what the op invokes"
        }
        (_, InputFlag::None) => {
            "may be moved, change its layout and be made contiguous; another dtype is an error, unless the kernel's is complex"
        }
        (_, InputFlag::SupportTransDtype) => {
            "may be moved, be cast, change its layout and be made contiguous"
        }
        (_, InputFlag::SkipTransform) => {
            "may be made contiguous; another place, dtype or layout is an error"
        }
    };
    let facts = [
        Some(preparation),
        input.ty.optional.then_some("it may be absent"),
        op.outputs
            .iter()
            .any(|it| is_source(it.inplace_of))
            .then_some("the in-place form writes it"),
        op.outputs.iter().any(|it| is_source(it.view_of)).then_some("a result is a view of it"),
    ];
    format!("`{}` {}\n", input.name, facts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

fn gradient(namespace: &Namespace, op: &Op) -> String {
    match (&op.backward, &op.body) {
        (Some(Backward::Derive), _) => "derived from the element-wise kernel".into(),
        (Some(Backward::Op(id)), _) => format!("from the op `{}`", namespace[*id].name),
        (Some(Backward::Undefined(name)), _) => {
            format!("from the op `{name}`, which these files do not define")
        }
        (None, Body::Kernel(_)) => "none".into(),
        (None, _) => "that of the calls that it makes".into(),
    }
}
