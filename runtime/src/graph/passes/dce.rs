//! Dead code elimination: drops the nodes that no output, no tensor of the caller's and no side effect depends on.

use crate::graph::ir::{Graph, Home, Operand};
use crate::graph::uses::Uses;

pub(super) fn eliminate(graph: &mut Graph) {
    let uses = Uses::of(graph);
    let is_seen = |&number: &usize| {
        uses.buffer(number).is_output || !matches!(graph.buffers.0[number].home, Home::Arena)
    };
    let mut is_live: Vec<_> = graph.nodes.iter().map(|node| node.has_effects()).collect();
    let with_effects = graph.nodes.iter().filter(|node| node.has_effects());
    let mut needed: Vec<_> = (0..graph.buffers.len()).filter(is_seen).collect();
    needed
        .extend(with_effects.flat_map(|node| node.accesses()).map(|(operand, _)| operand.buffer()));

    // In a loop, a writer may come after its reader, so one backward sweep would not do.
    let mut is_needed = vec![false; graph.buffers.len()];
    while let Some(number) = needed.pop() {
        if std::mem::replace(&mut is_needed[number], true) {
            continue;
        }
        for &writer in &uses.buffer(number).writers {
            is_live[writer] = true;
            needed.extend(graph.nodes[writer].accesses().map(|(operand, _)| operand.buffer()));
        }
    }
    let mut is_live = is_live.into_iter();
    graph.nodes.retain(|_| is_live.next() == Some(true));
}
