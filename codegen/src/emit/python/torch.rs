//! What `register_torch` needs to know of a function.

use super::literals::{self, join, list};
use super::signature::{element_type, identifier};
use super::{Function, broadcast_inputs};
use crate::model::{Attr, AttrType, Namespace, Number, TensorType, Value};

/// A Python dict, as an item of a list. `None` for an op with views, which PyTorch cannot take.
pub(super) fn spec(namespace: &Namespace, index: usize, function: &Function<'_>) -> Option<String> {
    let Function { op, form, name } = function;
    if op.outputs.iter().any(|output| output.view_of.is_some()) {
        return None;
    }
    let (names, first_default) = (function.parameter_names(), function.first_with_default());
    let inputs = op.inputs.iter().enumerate().map(|(position, input)| {
        let alias =
            if function.writes(position) { format!("(a{position}!)") } else { String::new() };
        (tensor_type(input.ty, &alias), "None".to_owned())
    });
    let parameters = inputs.chain(op.attrs.iter().map(attr)).zip(&names).enumerate();
    let parameters = parameters.map(|(position, ((ty, default), name))| {
        let default = if position < first_default { String::new() } else { format!("={default}") };
        literals::text(&format!("{ty} {name}{default}"))
    });
    let outputs = op.visible_outputs().filter(|_| !form.in_place);
    let returns = match &outputs.map(|(_, it)| tensor_type(it.ty, "")).collect::<Vec<_>>()[..] {
        [one] => one.clone(),
        several => format!("({})", several.join(", ")),
    };
    let written = (0..op.inputs.len())
        .filter(|&position| function.writes(position))
        .map(|position| literals::text(&names[position]));
    let defaults =
        op.attrs.iter().map(|it| literals::value(it.default.as_ref().unwrap_or(&Value::Unset)));
    let has_gradient = op.backward.is_some() || !op.has_kernel();
    let is_differentiable = has_gradient && !form.in_place && !op.inputs.is_empty();

    let prefix = namespace.module.as_ref().map(|module| format!("{module}__")).unwrap_or_default();
    let fields = [
        ("name", literals::text(&torch_name(&(prefix + name)))),
        ("index", index.to_string()),
        ("inputs", op.inputs.len().to_string()),
        ("parameters", list(parameters)),
        ("returns", literals::text(&returns)),
        ("written", list(written)),
        ("defaults", list(defaults)),
        ("broadcasts", list(broadcast_inputs(op).iter().map(usize::to_string))),
        ("is_random", literals::boolean(op.traits.random).into()),
        ("is_differentiable", literals::boolean(is_differentiable).into()),
    ];
    let fields = fields.map(|(key, value)| format!("\"{key}\": {value}"));
    Some(format!("    {{{}}},\n", join(fields, ", ")))
}

/// A namespace of `torch.ops` has two attributes of its own.
fn torch_name(name: &str) -> String {
    identifier(name) + if ["name", "_dir"].contains(&name.trim_end_matches('_')) { "_" } else { "" }
}

fn tensor_type(ty: TensorType, alias: &str) -> String {
    let list = if ty.list { "[]" } else { "" };
    format!("Tensor{alias}{list}{}", if ty.optional { "?" } else { "" })
}

/// Its type and its default. None stands for a default that a schema cannot spell.
fn attr(attr: &Attr) -> (String, String) {
    let ty = match attr.ty {
        AttrType::One(one) => element_type(one, "Scalar").to_owned(),
        AttrType::List(item) => format!("{}[]", element_type(item, "Scalar")),
        AttrType::DType { .. } => "ScalarType".to_owned(),
        AttrType::Layout { .. } | AttrType::Place { .. } => "str".to_owned(),
    };
    let can_be_spelled = |default: &Value| match *default {
        Value::Bool(_) | Value::I32(_) | Value::I64(_) | Value::Scalar(Number::Int(_)) => true,
        Value::F64(number) | Value::Scalar(Number::Float(number)) => number.is_finite(),
        _ => false,
    };
    match &attr.default {
        Some(default) if !can_be_spelled(default) => (ty + "?", "None".to_owned()),
        default => (ty, default.as_ref().map(literals::value).unwrap_or_default()),
    }
}
