//! One op, explained for a reader.

use quote::quote;

use super::format;
use super::names::{ident, setter};
use super::op::{self, Form};
use crate::model::{Backward, Body, Input, InputFlag, Namespace, Op, Spec};
use crate::near::nearest;
use crate::report::Report;

/// The Rust signatures of the op `name`, what may happen to each of its inputs, and its generated code.
pub fn explain(spec: &Spec, name: &str) -> Result<String, Report> {
    let all = || spec.namespaces.iter().flat_map(|it| it.ops.iter().map(move |op| (it, op)));
    let is_in_place_form = |op: &Op| op.has_in_place() && name.strip_suffix('_') == Some(&op.name);
    let named = all().find(|(_, op)| op.name == name);
    let Some((namespace, op)) = named.or_else(|| all().find(|(_, op)| is_in_place_form(op))) else {
        let near = nearest(name, all().map(|(_, op)| op.name.as_str()));
        let help = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        return Err(Report::error(format!("the spec has no op `{name}`{help}")));
    };

    let sections = [
        ("Rust", signatures(op)),
        ("Inputs", op.inputs.iter().enumerate().map(|(at, input)| fate(op, at, input)).collect()),
        ("Gradient", gradient(namespace, op)),
        ("Generated code", format(op::items(namespace, op))),
    ];
    let mut text = format!("`{}`, declared at {}\n", op.name, op.location);
    for (title, body) in sections {
        text += &format!("\n{title}\n");
        text.extend(body.lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n"));
    }
    Ok(text)
}

fn signatures(op: &Op) -> String {
    let ((names, types), result) = (op::parameters(op), op::result_type(op));
    let optional = op.attrs.iter().filter(|it| it.default.is_some());
    let setters: String = optional.map(|it| format!(".{}(..)", setter(&it.name))).collect();
    let (mut functions, mut methods) = (String::new(), String::new());
    for Form { function, method, .. } in op::forms(op) {
        let empty = format(quote!(fn #function(#(#names: #types),*) -> #result {}));
        functions += &format!("{}\n", empty.trim_end().trim_end_matches("{}").trim_end());
        methods += &format!("{}::with(){setters}.{method}(..)\n", ident(&op.name));
    }
    if setters.is_empty() { functions } else { functions + &methods }
}

fn fate(op: &Op, index: usize, input: &Input) -> String {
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
        op.overwrites(index).then_some("the in-place form writes it"),
        op.views(index).then_some("a result is a view of it"),
    ];
    format!("`{}` {}\n", input.name, facts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

fn gradient(namespace: &Namespace, op: &Op) -> String {
    match (&op.backward, &op.body) {
        (Some(Backward::Derive), _) => "derived from the kernel".into(),
        (Some(Backward::Op(id)), _) => format!("from the op `{}`", namespace[*id].name),
        (Some(Backward::Undefined(name)), _) => {
            format!("from the op `{name}`, which these files do not define")
        }
        (None, Body::Kernel(_)) => "none".into(),
        (None, _) => "that of the calls that it makes".into(),
    }
}
