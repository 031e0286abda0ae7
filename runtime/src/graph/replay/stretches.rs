//! Cuts a plan that runs on the host into *stretches*: the nodes for which a run holds one set of locks.
//!
//! A stretch is mostly one node, so that other threads can use a shared tensor, such as a cache, between the steps that
//! need it. An in-place op may have become several nodes. Those stay together, so that it still acts as a whole.

use std::collections::HashSet;
use std::ops::Range;

use crate::graph::ir::{Graph, Home, Node, Operand};
use crate::graph::uses::Uses;

pub(super) struct Stretch {
    pub(super) nodes: Range<usize>,
    /// The buffers outside the arenas that the nodes use, as [`outside`] lists them.
    pub(super) outside: Vec<(usize, bool)>,
    /// Whether the nodes read a tensor of which the plan also has a folded constant.
    pub(super) reads_baked: bool,
    /// Whether a run can no longer start again once it has run these nodes.
    pub(super) is_irreversible: bool,
}

/// The numbers of the buffers outside the arenas that `nodes` use, sorted, each with whether any of them writes it.
pub(super) fn outside(graph: &Graph, nodes: &[Node]) -> Vec<(usize, bool)> {
    let accesses = nodes.iter().flat_map(Node::accesses);
    let accesses =
        accesses.filter(|(operand, _)| !matches!(graph.buffers.home(operand), Home::Arena));
    let mut buffers: Vec<_> =
        accesses.map(|(operand, is_written)| (operand.buffer(), is_written)).collect();
    buffers.sort_unstable_by_key(|&(number, is_written)| (number, !is_written));
    buffers.dedup_by_key(|it| it.0);
    buffers
}

pub(super) fn find(graph: &Graph, uses: &Uses) -> Vec<Stretch> {
    // A collective goes on in the background, and writes its result during some later node.
    let is_one_stretch = graph.nodes.iter().any(Node::is_collective);
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for index in 0..graph.nodes.len() {
        let mut start = if is_one_stretch { 0 } else { start_of_update(graph, uses, index) };
        while let Some(overlapped) = ranges.pop_if(|range| range.end > start) {
            start = start.min(overlapped.start);
        }
        ranges.push(start..index + 1);
    }
    let baked: HashSet<_> = graph.baked.iter().map(|(holder, _)| holder.id()).collect();
    let is_baked = |&(number, _): &(usize, bool)| matches!(&graph.buffers.0[number].home, Home::Captured(holder, _) if baked.contains(&holder.id()));
    let stretch = |range: Range<usize>| {
        let nodes = &graph.nodes[range.clone()];
        let outside = outside(graph, nodes);
        Stretch {
            nodes: range,
            reads_baked: outside.iter().any(is_baked),
            is_irreversible: outside.iter().any(|it| it.1)
                || nodes.iter().any(|node| node.has_effects() && node.as_mark().is_none()),
            outside,
        }
    };
    ranges.into_iter().map(stretch).collect()
}

/// If node `index` ends an in-place op on one of the caller's tensors, this is the first node of that op which reads the
/// tensor. Such an op is at most a copy of its target, its kernel, and a copy back.
fn start_of_update(graph: &Graph, uses: &Uses, index: usize) -> usize {
    let nodes = &graph.nodes;
    let sources = |reader: usize| {
        let values =
            nodes[reader].reads().filter(|it| matches!(graph.buffers.home(it), Home::Arena));
        values.flat_map(|it| uses.users(it).writers.iter().copied()).filter(move |&it| it < reader)
    };
    let is_copy = |&index: &usize| nodes[index].as_copy().is_some();
    let kernels: Vec<_> = if is_copy(&index) { sources(index).collect() } else { vec![index] };
    let copies = kernels.iter().flat_map(|&kernel| sources(kernel)).filter(is_copy);
    let reads_target = |&earlier: &usize| {
        let mut targets =
            nodes[index].writes().filter(|it| !matches!(graph.buffers.home(it), Home::Arena));
        targets.any(|target| nodes[earlier].reads().any(|it| it.is_shared_with(target)))
    };
    let is_in_block = |&earlier: &usize| uses.are_in_one_block(earlier, index);
    kernels
        .iter()
        .copied()
        .chain(copies)
        .filter(reads_target)
        .filter(is_in_block)
        .fold(index, usize::min)
}
