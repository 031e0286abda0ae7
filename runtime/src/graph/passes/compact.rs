//! Drops what the other passes have left unused, since a plan keeps its graph for as long as it lives.
//!
//! Most of a capture's buffers are gone after fusion. One of them may also hold a weight that was only packed, and that
//! can now be freed.

use std::mem;

use crate::graph::ir::{Buffer, Graph, Node, Operand, change_operands};
use crate::tensor::Tensor;

/// The buffers that remain keep their order, so an input's index is still its buffer's number.
pub(super) fn compact(graph: &mut Graph) {
    let mut is_used = vec![false; graph.buffers.len()];
    let operands = graph.nodes.iter().flat_map(Node::operands);
    operands.chain(&graph.outputs).for_each(|operand| is_used[operand.buffer()] = true);

    let old = mem::take(&mut graph.buffers).0;
    let keep = |(Buffer { placeholder, home, .. }, is_used): (Buffer, bool)| {
        let is_needed = is_used || home.moves();
        is_needed.then(|| graph.buffers.add_like(&placeholder, home).clone())
    };
    let kept: Vec<_> = old.into_iter().zip(is_used).map(keep).collect();
    let renumbered = |operand: &Tensor| Some(operand.rebased(kept[operand.buffer()].as_ref()?, 0));
    graph.nodes.iter_mut().for_each(|node| node.change_all(renumbered));
    change_operands(graph.inputs.iter_mut().chain(&mut graph.outputs), renumbered);
    graph.nodes.shrink_to_fit();
    graph.buffers.0.shrink_to_fit();
}
