//! What `register_torch` needs to know of a function.

use super::signature::{Signature, first_with_default, identifier};
use super::{Function, broadcast_inputs, literals};
use crate::model::{Attr, AttrType, Body, Element, Namespace, Number, TensorType, Value};

/// A Python dict, as an item of a list. `None` for an op with views, which PyTorch cannot take.
pub(super) fn spec(namespace: &Namespace, index: usize, function: &Function<'_>) -> Option<String> {
    let Function { op, form, name } = function;
    if op.outputs.iter().any(|output| output.view_of.is_some()) {
        return None;
    }
    let (names, first_default) = (Signature::of(function).names, first_with_default(function));
    let inputs = op.inputs.iter().enumerate().map(|(position, input)| {
        let alias =
            if function.writes(position) { format!("(a{position}!)") } else { String::new() };
        (tensor_type(input.ty, &alias), "None".to_owned())
    });
    let parameters = inputs.chain(op.attrs.iter().map(attr)).zip(&names).enumerate().map(
        |(position, ((ty, default), name))| {
            literals::text(&if position < first_default {
                format!("{ty} {name}")
            } else {
                format!("{ty} {name}={default}")
            })
        },
    );
    let outputs: Vec<_> = op
        .visible_outputs()
        .filter(|_| !form.in_place)
        .map(|(_, it)| tensor_type(it.ty, ""))
        .collect();
    let written = (0..op.inputs.len())
        .filter(|&position| function.writes(position))
        .map(|position| literals::text(&names[position]));
    let defaults =
        op.attrs.iter().map(|it| literals::value(it.default.as_ref().unwrap_or(&Value::Unset)));
    let has_gradient = op.backward.is_some() || !matches!(op.body, Body::Kernel(_));

    let prefix = namespace.module.as_ref().map(|module| format!("{module}__")).unwrap_or_default();
    let fields = [
        ("name", literals::text(&torch_name(&(prefix + name)))),
        ("index", index.to_string()),
        ("inputs", op.inputs.len().to_string()),
        ("parameters", list(parameters)),
        (
            "returns",
            literals::text(&if let [one] = &outputs[..] {
                one.clone()
            } else {
                format!("({})", outputs.join(", "))
            }),
        ),
        ("written", list(written)),
        ("defaults", list(defaults)),
        ("broadcasts", list(broadcast_inputs(op).iter().map(usize::to_string))),
        ("is_random", literals::boolean(op.traits.random).into()),
        (
            "is_differentiable",
            literals::boolean(has_gradient && !form.in_place && !op.inputs.is_empty()).into(),
        ),
    ];
    Some(format!(
        "    {{{}}},\n",
        fields.map(|(key, value)| format!("\"{key}\": {value}")).join(", ")
    ))
}

/// A namespace of `torch.ops` has two attributes of its own.
fn torch_name(name: &str) -> String {
    identifier(name) + if ["name", "_dir"].contains(&name.trim_end_matches('_')) { "_" } else { "" }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

fn tensor_type(ty: TensorType, alias: &str) -> String {
    format!(
        "Tensor{alias}{}{}",
        if ty.list { "[]" } else { "" },
        if ty.optional { "?" } else { "" }
    )
}

/// Its type and its default. None stands for a default that a schema cannot spell.
fn attr(attr: &Attr) -> (String, String) {
    let element = |element| match element {
        Element::Bool => "bool",
        Element::I32 | Element::I64 => "int",
        Element::F32 | Element::F64 => "float",
        Element::Str => "str",
        Element::Scalar => "Scalar",
    };
    let ty = match attr.ty {
        AttrType::One(one) => element(one).to_owned(),
        AttrType::List(item) => format!("{}[]", element(item)),
        AttrType::DType { .. } => "ScalarType".to_owned(),
        AttrType::Layout { .. } | AttrType::Place { .. } => "str".to_owned(),
    };
    let spelled = |default: &Value| match *default {
        Value::Bool(_) | Value::I32(_) | Value::I64(_) | Value::Scalar(Number::Int(_)) => {
            Some(literals::value(default))
        }
        Value::F64(number) | Value::Scalar(Number::Float(number)) if number.is_finite() => {
            Some(literals::value(default))
        }
        _ => None,
    };
    match attr.default.as_ref().map(spelled) {
        Some(None) => (ty + "?", "None".to_owned()),
        default => (ty, default.flatten().unwrap_or_default()),
    }
}
