//! Checks an op's samples against its arguments and outputs.

use std::collections::HashMap;

use super::header::{Header, Symbol, Want};
use super::sample_tensor::{self, keyword};
use crate::constant::{Constant, LAYOUTS};
use crate::diagnostics::{Checked, Reporter, all};
use crate::model::{Attr, AttrType, DType, Place, Sample, SampleTensor, TensorType, Type, Value};
use crate::syntax::{Name, name_fault, repeated_key};
use crate::yaml::{Data, Node};

pub(super) fn check(op: &Header) -> Checked<Vec<Sample>> {
    let samples = op.entry.samples?;
    op.sound?;
    all(samples.iter().map(|node| sample(op, node)))
}

fn sample(op: &Header, node: &Node) -> Checked<Sample> {
    let given = entries(op, node)?;
    let missing =
        |name: &str| op.report.error(node.span, format!("the sample lacks argument `{name}`"));
    let inputs = all(op.inputs.iter().map(|input| match given.get(input.name.as_str()) {
        Some(node) => tensors(node, input.ty, op.report, sample_tensor::input),
        None if input.ty.optional => Ok(None),
        None => Err(missing(&input.name)),
    }));
    let attrs = all(op.attrs.iter().map(|attr| match given.get(attr.name.as_str()) {
        Some(node) => value(node, attr, op.report),
        None => attr.default.clone().ok_or_else(|| missing(&attr.name)),
    }));
    let outputs = all(op.outputs.iter().map(|output| match given.get(output.name.as_str()) {
        Some(node) => tensors(node, output.ty, op.report, sample_tensor::expected),
        None => Ok(None),
    }));
    Ok(Sample { inputs: inputs?, attrs: attrs?, outputs: outputs? })
}

/// The values of a sample, by the name of their argument or output.
fn entries<'n>(op: &Header, sample: &'n Node) -> Checked<HashMap<&'n str, &'n Node>> {
    let mut keys = HashMap::new();
    let entries = sample.map("a sample, such as `{x: [2, 3]}`", op.report)?;
    let entries = all(entries.iter().map(|(key, value)| {
        let name = Name { text: &key.value, span: key.span() };
        if let Some(first) = keys.insert(name.text, key) {
            return Err(op.report.problem(repeated_key(key, first)));
        }
        match op.resolve(name, Want::Any)? {
            Symbol::Output(id) if op.outputs[id.0].intermediate => {
                op.refuse(name.span, format!("`{name}` is intermediate, so no test sees it"))
            }
            _ => Ok((name.text, value)),
        }
    }));
    Ok(entries?.into_iter().collect())
}

fn tensors(
    node: &Node,
    ty: TensorType,
    report: Reporter,
    read: fn(&Node, Reporter) -> Checked<SampleTensor>,
) -> Checked<Option<Vec<SampleTensor>>> {
    let nodes = match node.data {
        Data::Null if ty.optional => return Ok(None),
        _ if ty.list => node.list("a list of tensors", report)?,
        _ => std::slice::from_ref(node),
    };
    all(nodes.iter().map(|node| read(node, report))).map(Some)
}

fn value(node: &Node, attr: &Attr, report: Reporter) -> Checked<Value> {
    let constant = match (&node.data, attr.ty) {
        (Data::Null, ty) if ty.is_unsettable() => return Ok(Value::Unset),
        (_, AttrType::DType { .. }) => {
            Constant::DType(Some(keyword(node, "dtype", &DType::NAMES, report)?))
        }
        (_, AttrType::Layout { .. }) => {
            Constant::Layout(keyword(node, "layout", &LAYOUTS, report)?)
        }
        (_, AttrType::Place { .. }) => Constant::Place(place(node, report)?),
        (_, AttrType::One(_) | AttrType::List(_)) => constant(node, report)?,
    };
    constant.to_value(Type::Attr(attr.ty)).map_err(|mismatch| {
        report.error(node.span, mismatch.describe(&format!("`{}`", attr.name), &attr.spelling))
    })
}

fn constant(node: &Node, report: Reporter) -> Checked<Constant> {
    Ok(match &node.data {
        Data::Bool(it) => Constant::Bool(*it),
        Data::Int(it) => Constant::Int(*it),
        Data::Float(it) => Constant::Float(*it),
        Data::Text(it) => Constant::Str(it.value.clone()),
        Data::List(items) => Constant::List(all(items.iter().map(|item| constant(item, report)))?),
        Data::Null | Data::Map(_) => return Err(node.expected("the value of an attribute", report)),
    })
}

fn place(node: &Node, report: Reporter) -> Checked<Place> {
    const WHAT: &str = "a place such as `cpu`, `pinned` or `sim:0`";
    let text = node.text(WHAT, report)?.value.as_str();
    match (text, text.split_once(':')) {
        ("cpu", _) => Ok(Place::Cpu),
        ("pinned", _) => Ok(Place::Pinned),
        (_, Some((backend, index)))
            if let (None, Ok(index)) = (name_fault(backend), index.parse()) =>
        {
            Ok(Place::Device { backend: backend.into(), index })
        }
        _ => Err(node.expected(WHAT, report)),
    }
}
