//! Adds a copy node for each move, cast or change of layout that a kernel's input needs, for passes to merge and fold.

use std::iter::zip;

use crate::dispatch::{Choice, Flag, InputConversion, Policy};
use crate::error::Result;
use crate::graph::ir::{Graph, Node, Operand};
use crate::graph::uses::Uses;
use crate::place::Place;
use crate::tensor::Tensor;

pub(super) fn insert_conversions(graph: &mut Graph) -> Result<()> {
    let uses = Uses::of(graph);
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Some(call) = node.call() {
            // Any conversion is allowed here, since the capture has refused those that the op or the policy forbids.
            let choice = Choice { policy: Policy::PERMISSIVE, ..call.choice };
            for (&need, index) in zip(choice.kernel.inputs, call.op.kernel_inputs()) {
                let tensors = node.inputs[index].items_mut().iter_mut();
                for tensor in tensors.filter(|it| it.is_initialized()) {
                    let changes =
                        InputConversion::of_parts(tensor, need, Flag::SupportTransDtype, &choice)?;
                    let mut changes = changes.all().iter().map(|part| part.1);
                    *tensor =
                        tensor.map_parts(|part| prepared(graph, part, changes.next().flatten()))?;
                }
            }
        } else if let Some((source, target)) = node.as_copy()
            && source.site() != target.site()
            && uses.users(source).is_constant
            && !uses.users(target).is_constant
        {
            // The node copies a constant to another place, into a target that is not constant. It is split in two: the
            // transfer between places, which can be folded, and a copy within the target's place, which each run makes.
            let moved = graph.buffers.operand_like(target.site(), source);
            graph.nodes.push(Node::copy(source.clone(), moved.clone()));
            node = Node::copy(moved, target.clone());
        }
        graph.nodes.push(node);
    }
    Ok(())
}

fn prepared(graph: &mut Graph, part: &Tensor, change: Option<InputConversion>) -> Result<Tensor> {
    let copy = match change {
        Some(change) => {
            let meta = part.meta().with_dtype(change.dtype)?;
            graph.buffers.operand(change.place, meta, change.strides(part))
        }
        // A stream may still be using a pinned block, so a kernel gets a copy of such an input in plain CPU memory.
        None if part.site() == Place::Pinned => graph.buffers.operand_like(Place::Cpu, part),
        None => return Ok(part.clone()),
    };
    graph.nodes.push(Node::copy(part.clone(), copy.clone()));
    Ok(copy)
}
