//! Finds what a plan's state is computed from. The state is the caller's tensors that it writes in place.
//!
//! A failure anywhere in a run fails all of its outputs, but the state only if the failed step is upstream of the
//! state.

use crate::graph::ir::{Graph, Home, Operand};

/// For each node and each buffer, whether some value that is written to the state depends on it.
pub(super) struct Upstream {
    pub(super) nodes: Vec<bool>,
    pub(super) buffers: Vec<bool>,
}

impl Upstream {
    pub(super) fn of(graph: &Graph) -> Self {
        let (mut nodes, mut buffers) =
            (vec![false; graph.nodes.len()], vec![false; graph.buffers.len()]);
        let (mut writers, mut found) = (vec![Vec::new(); buffers.len()], Vec::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            for operand in node.writes() {
                writers[operand.buffer()].push(index);
                if matches!(graph.buffers.home(operand), Home::Input(_) | Home::Captured(..)) {
                    found.push(operand.buffer());
                }
            }
        }
        // In a loop a later node feeds an earlier one, so the order of the nodes is no guide.
        while let Some(buffer) = found.pop() {
            buffers[buffer] = true;
            for index in std::mem::take(&mut writers[buffer]) {
                if !std::mem::replace(&mut nodes[index], true) {
                    found.extend(graph.nodes[index].reads().map(Operand::buffer));
                }
            }
        }
        Self { nodes, buffers }
    }
}
