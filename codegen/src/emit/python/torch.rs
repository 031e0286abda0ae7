//! What `register_torch` needs to know of a function.

use super::literals::{self, join, list};
use super::signature::{element_type, identifier};
use super::{Function, broadcast_inputs};
use crate::model::{
    Attr, AttrType, Dim, Element, Namespace, Number, Op, Output, Shape, Shapes, TensorType, Value,
};

/// The fields of the bindings' `Spec` as a Python dict, which is an item of a list. `None` for an op with views, which PyTorch cannot take.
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
    let attrs = op.attrs.iter().enumerate().map(|(position, it)| attr(it, is_size(op, position)));
    let parameters = inputs.chain(attrs).zip(&names).enumerate();
    let parameters = parameters.map(|(position, ((ty, default), name))| {
        let default = if position < first_default { String::new() } else { format!("={default}") };
        literals::text(&format!("{ty} {name}{default}"))
    });
    // Only a kernel gives its intermediate outputs.
    let is_given = |output: &&Output| !form.in_place && (op.has_kernel() || !output.intermediate);
    let outputs = || op.outputs.iter().filter(is_given);
    let hidden = outputs().enumerate().filter(|(_, it)| it.intermediate).map(|it| it.0.to_string());
    let written = (0..op.inputs.len())
        .filter(|&position| function.writes(position))
        .map(|position| position.to_string());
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
        ("returns", list(outputs().map(|it| literals::text(&tensor_type(it.ty, ""))))),
        ("hidden", list(hidden)),
        ("written", list(written)),
        ("defaults", list(defaults)),
        ("broadcasts", list(broadcast_inputs(op).iter().map(usize::to_string))),
        ("shapes", optional(op.shapes.as_ref().map(|it| shapes(op, it)))),
        (
            "autocast",
            optional(op.autocast.filter(|_| !form.in_place).map(|it| literals::text(it.name()))),
        ),
        ("may_take_axis", literals::boolean(may_take_axis(op)).into()),
        ("is_random", literals::boolean(op.traits.random).into()),
        ("is_differentiable", literals::boolean(is_differentiable).into()),
    ];
    Some(format!("    {},\n", dict(fields)))
}

fn dict<'a>(items: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let items = items.into_iter().map(|(key, value)| format!("{}: {value}", literals::text(key)));
    format!("{{{}}}", join(items, ", "))
}

fn optional(value: Option<String>) -> String {
    value.unwrap_or_else(|| "None".into())
}

/// The fields of the bindings' `Shapes`. A pattern is a tuple of dims, which may start with `...`.
fn shapes(op: &Op, shapes: &Shapes) -> String {
    let pattern = |shape: &Shape| {
        let dims = shape.dims.iter().map(|it| dim(op, shapes, it));
        let items = shape.has_leading.then(|| "...".to_owned()).into_iter().chain(dims);
        format!("({})", join(items.map(|item| item + ","), " "))
    };
    let sizes = (0..op.attrs.len()).filter(|&position| is_size(op, position));
    dict([
        ("inputs", list(shapes.inputs.iter().map(|it| optional(it.as_ref().map(pattern))))),
        ("outputs", list(shapes.outputs.iter().map(pattern))),
        ("sizes", dict(sizes.map(|position| (&*op.attrs[position].name, position.to_string())))),
        ("axes", optional(shapes.rows.map(|rows| rows.axes.0.to_string()))),
        ("keepdim", optional(shapes.rows.and_then(|rows| rows.keepdim).map(|id| id.0.to_string()))),
    ])
}

fn dim(op: &Op, shapes: &Shapes, it: &Dim) -> String {
    match it {
        Dim::Name(name) => literals::text(&shapes.names[*name]),
        Dim::Number(size) => size.to_string(),
        Dim::Attr(id) => literals::text(&op.attrs[id.0].name),
        Dim::Arithmetic(operator, operands) => {
            let [a, b] = operands.each_ref().map(|it| dim(op, shapes, it));
            format!("({a}, \"{}\", {b})", operator.symbol())
        }
    }
}

/// Whether the attribute at `position` is a dim in `shapes`.
fn is_size(op: &Op, position: usize) -> bool {
    fn mentions(dim: &Dim, position: usize) -> bool {
        match dim {
            Dim::Attr(id) => id.0 == position,
            Dim::Arithmetic(_, operands) => operands.iter().any(|it| mentions(it, position)),
            Dim::Name(_) | Dim::Number(_) => false,
        }
    }
    let patterns = op.shapes.iter().flat_map(|it| it.inputs.iter().flatten().chain(&it.outputs));
    patterns.flat_map(|shape| &shape.dims).any(|dim| mentions(dim, position))
}

/// Whether the op has an integer attribute whose meaning the spec does not give, so that it could name an axis.
fn may_take_axis(op: &Op) -> bool {
    let axes = op.shapes.as_ref().and_then(|it| it.rows).map(|rows| rows.axes.0);
    op.attrs.iter().enumerate().any(|(position, attr)| {
        let (AttrType::One(element) | AttrType::List(element)) = attr.ty else { return false };
        matches!(element, Element::I32 | Element::I64)
            && !is_size(op, position)
            && axes != Some(position)
    })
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
fn attr(attr: &Attr, is_size: bool) -> (String, String) {
    let ty = match attr.ty {
        _ if is_size => "SymInt".to_owned(),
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
