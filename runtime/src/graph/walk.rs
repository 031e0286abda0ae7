//! Going through the nodes of a graph in order. A large one does not fit the cache, and a pass would mostly wait
//! for memory if later nodes were not fetched meanwhile.

use std::{iter, mem, slice};

use super::ir::{Graph, Node};
use crate::cpu::prefetch;
use crate::kernel::erased::Group;
use crate::tensor::Tensor;

impl Graph {
    pub(super) fn walk(&self) -> impl Iterator<Item = &Node> {
        let mut rest = self.nodes.iter();
        iter::from_fn(move || {
            fetch_ahead(rest.as_slice());
            rest.next()
        })
    }

    /// For a pass that puts the nodes back one by one.
    pub(super) fn take_nodes(&mut self) -> impl Iterator<Item = Node> + use<> {
        let room = Vec::with_capacity(self.nodes.len());
        let mut rest = mem::replace(&mut self.nodes, room).into_iter();
        iter::from_fn(move || {
            fetch_ahead(rest.as_slice());
            rest.next()
        })
    }
}

/// From a node to its buffers it is three steps, and each needs the one before it.
fn fetch_ahead(nodes: &[Node]) {
    const NODES_PER_STEP: usize = 4;
    nodes.first().into_iter().for_each(|node| prefetch(slice::from_ref(node), 3 * NODES_PER_STEP));
    for (distance, is_second_step) in [(2 * NODES_PER_STEP, false), (NODES_PER_STEP, true)] {
        let Some(node) = nodes.get(distance) else { continue };
        node.call().into_iter().for_each(|call| prefetch(slice::from_ref(call), 0));
        let tensors = node.inputs.iter().chain(&node.outputs).flat_map(Group::items);
        tensors.filter_map(Tensor::holder).for_each(|holder| holder.fetch(is_second_step));
    }
}
