//! Removes a copy after an element-wise node, by making the node write the copy's target directly. That target is the
//! tensor of an in-place op, the result of a branch, or a loop variable.

use crate::graph::ir::{Graph, Node, Operand};
use crate::graph::uses::Uses;
use crate::kernel::erased::Group;
use crate::shape::{is_packed, memory_order};
use crate::tensor::Tensor;

pub(super) fn skip_copies(graph: &mut Graph) {
    let uses = Uses::of(graph);
    for node in std::mem::take(&mut graph.nodes) {
        match (graph.nodes.last_mut(), node.as_copy()) {
            (Some(last), Some((source, target)))
                if uses.users(source).producer.is_some()
                    && uses.users(source).reads() == 1
                    && can_write(last, source, target) =>
            {
                last.outputs[0] = Group::One(target.clone());
            }
            _ => graph.nodes.push(node),
        }
    }
}

/// Whether `result` is the only output of `node`, and `node` could write it to `target` instead.
fn can_write(node: &Node, result: &Tensor, target: &Tensor) -> bool {
    node.is_elementwise()
        && !node.is_fixed()
        && matches!(&node.outputs[..], [Group::One(output)] if output.is_same(result))
        && (result.dims(), result.dtype(), result.site())
            == (target.dims(), target.dtype(), target.site())
        && is_packed(target.dims(), target.strides(), memory_order(target.strides()))
        && node.reads().all(|input| !input.is_shared_with(target) || input.is_same(target))
}
