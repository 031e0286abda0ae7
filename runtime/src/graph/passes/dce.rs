//! Dead code elimination: drops the nodes that no output, no tensor of the caller's and no side effect depends on.

use crate::graph::ir::{Graph, Home, Node, Operand};
use crate::graph::uses::Uses;

pub(super) fn eliminate(graph: &mut Graph) {
    let uses = Uses::of(graph);
    let is_seen = |&number: &usize| {
        uses.buffer(number).is_output || !matches!(graph.buffers.0[number].home, Home::Arena)
    };
    let with_effects = graph.nodes.iter().filter(|node| node.has_effects());
    let mut needed: Vec<_> = (0..graph.buffers.len()).filter(is_seen).collect();
    needed.extend(with_effects.flat_map(Node::operands).map(Operand::buffer));
    let mut is_needed = uses.upstream(&graph.nodes, needed, true).nodes.into_iter();
    graph.nodes.retain(|node| is_needed.next() == Some(true) || node.has_effects());
}
