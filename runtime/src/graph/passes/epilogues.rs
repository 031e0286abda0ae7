//! Fuses an element-wise node onto the kernel that gives its input, if that kernel writes [tiles](crate::kernel::Tiled).

use std::iter::zip;
use std::sync::Arc;

use super::fusion::Link;
use crate::graph::ir::{Action, CapturedCall, Graph, Node, NodeEpilogue, Operand};
use crate::graph::uses::Uses;
use crate::kernel::erased::{Form, Group, Port};
use crate::kernel::program::Program;
use crate::kernel::tiled::columns_of;
use crate::math::Operation;
use crate::math::formula::Builder;
use crate::tensor::Tensor;

pub(super) fn fuse(graph: &mut Graph) {
    let (uses, nodes) = (Uses::of(graph), &graph.nodes);
    let mut changes = Vec::new();
    for (index, node) in nodes.iter().enumerate().filter(|it| uses.is_pure(it.1)) {
        let hosts = node.reads().filter_map(|input| {
            let (position, host) = uses.producer(nodes, input)?;
            let users = uses.users(input);
            let is_only_reader = !users.is_output && users.readers.iter().all(|&it| it == index);
            (is_only_reader && can_host(host, node) && uses.can_move(host, position, index))
                .then_some(position)
        });
        // The latest kernel moves the least, so its inputs are kept alive no longer than need be.
        let Some(position) = hosts.max() else { continue };
        if let Some(link) = Link::of(node).filter(|link| link.program.row_axes.is_none()) {
            changes.push((position, index, with_epilogue(&nodes[position], &link)));
        }
    }
    let mut nodes: Vec<_> = graph.nodes.drain(..).map(Some).collect();
    for (position, index, fused) in changes {
        (nodes[position], nodes[index]) = (None, Some(fused));
    }
    graph.nodes.extend(nodes.into_iter().flatten());
}

/// Whether `host` writes tiles, and `node` reads those as they are and writes the same elements.
fn can_host(host: &Node, node: &Node) -> bool {
    let Some(call) = host.call().filter(|call| call.has_work) else { return false };
    let ([need], Some(result)) = (call.choice.kernel.outputs, host.writes().next()) else {
        return false;
    };
    let matches = |output: &Tensor| {
        (output.dims(), output.site()) == (result.dims(), result.site())
            && output.has_strides(result.strides())
    };
    let is_usable = |input: &Tensor| {
        input.site() == result.site() && (!input.is_shared_with(result) || input.is_same(result))
    };
    matches!(need.form, Form::Tiled(layout) if columns_of(result.dims(), layout) > 1)
        && node.writes().all(matches)
        && node.reads().all(is_usable)
}

fn with_epilogue(host: &Node, link: &Link<'_>) -> Node {
    let (call, result) = (host.call().expect("a host is a call"), &host.outputs[0].items()[0]);
    let (mut inputs, mut ports) = (host.inputs.clone(), vec![(Port::ELEMENT, "out")]);
    let wires: Vec<_> = zip(&link.inputs, &link.program.inputs)
        .map(|(&tensor, &port)| {
            (!tensor.is_shared_with(result)).then(|| {
                inputs.push(Group::One(tensor.clone()));
                ports.push(port);
                ports.len() - 1
            })
        })
        .collect();

    let mut builder = Builder::default();
    let steps = builder.splice(&link.program.formula, |builder, input, step| match wires[input] {
        Some(input) => builder.push(Operation::Input(input), step.dtype, step.varies),
        // The result is rounded to its dtype, as it would be without fusion.
        None => {
            let exact = builder.push(Operation::Input(0), result.dtype().compute(), true);
            builder.cast(exact, result.dtype(), step.dtype)
        }
    });
    steps.into_iter().for_each(|step| builder.output(step));
    let outputs = link.program.outputs.clone();
    let program = Program { formula: builder.finish(), inputs: ports, outputs, row_axes: None };
    let epilogue =
        NodeEpilogue { program, links: link.node.links(), result: result.meta().clone() };
    let call = CapturedCall { epilogue: Some(epilogue), ..call.clone() };
    let outputs = link.node.writes().cloned().map(Group::One).collect();
    Node { action: Action::Call(Arc::new(call)), inputs, outputs }
}
