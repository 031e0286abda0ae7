//! Chooses between row-major and channels-last for the whole graph.
//!
//! Element-wise kernels and copies are *flexible*: they can write either layout. Their results form connected regions,
//! and each region takes the layout in which its neighbours need the most bytes. Only borders then need conversions.

use std::iter::zip;

use crate::graph::ir::{Action, Graph, Node, Operand};
use crate::graph::uses::Uses;
use crate::shape::Layout;
use crate::tensor::Tensor;

const LAYOUTS: [Layout; 2] = [Layout::RowMajor, Layout::ChannelsLast];

pub(super) fn choose(graph: &mut Graph) {
    let is_free = free_buffers(graph);
    let mut regions = Regions((0..graph.buffers.len()).collect());
    for node in graph.nodes.iter().filter(|node| is_flexible(node)) {
        let mut free = full_size_operands(node).map(Operand::buffer).filter(|&it| is_free[it]);
        let first = free.next();
        free.zip(first.into_iter().cycle()).for_each(|(one, other)| regions.join(one, other));
    }

    let mut votes = vec![[0usize; 2]; graph.buffers.len()];
    let mut vote = |operand: &Tensor, layout: Layout, weight: usize| {
        let votes = &mut votes[regions.find(operand.buffer())][layout as usize];
        *votes = votes.saturating_add(operand.meta().byte_size().saturating_mul(weight));
    };
    for node in &graph.nodes {
        if is_flexible(node) {
            // An element-wise node or a copy votes for its region to match those operands whose layout cannot change. A
            // mismatch only slows it, but a general kernel would need a conversion, so this vote counts half.
            let free = full_size_operands(node).find(|operand| is_free[operand.buffer()]);
            let Some(free) = free else { continue };
            for fixed in full_size_operands(node).filter(|operand| !is_free[operand.buffer()]) {
                let layouts = LAYOUTS.into_iter().filter(|&layout| fixed.is_contiguous_in(layout));
                layouts.for_each(|layout| vote(free, layout, 1));
            }
        } else if let Some(call) = node.call() {
            for (need, index) in zip(call.choice.kernel.inputs, call.op.kernel_inputs()) {
                let Some(layout) = need.layout() else { continue };
                let dense = node.inputs[index].items().iter().filter(|it| it.holder().is_some());
                dense.filter(|it| is_free[it.buffer()]).for_each(|free| vote(free, layout, 2));
            }
        }
    }

    for node in &mut graph.nodes {
        node.change_all(|operand| {
            let [row_major, channels_last] = votes[regions.find(operand.buffer())];
            let strides =
                || LAYOUTS[usize::from(channels_last > row_major)].strides(operand.dims());
            (is_free[operand.buffer()] && row_major != channels_last).then(|| {
                Tensor::packed_in(operand.known_holder().clone(), operand.meta().clone(), strides())
            })
        });
    }
}

/// Whether the node can write either row-major or channels-last. One with several outputs is left alone, since they
/// would all have to change together.
fn is_flexible(node: &Node) -> bool {
    (node.is_elementwise() || matches!(node.action, Action::Copy)) && node.outputs.len() == 1
}

/// The operands of an element-wise node or a copy that have its output's dims, and so are not broadcast.
fn full_size_operands(node: &Node) -> impl Iterator<Item = &Tensor> {
    let dims = node.outputs[0].items()[0].dims();
    node.operands().filter(move |operand| operand.dims() == dims)
}

/// For each buffer, whether this pass may choose its layout: it has 4 or 5 axes, one element-wise node or copy writes
/// it, nothing takes a view of it, and the caller does not see it.
fn free_buffers(graph: &Graph) -> Vec<bool> {
    let (uses, mut is_free) = (Uses::of(graph), vec![false; graph.buffers.len()]);
    for node in &graph.nodes {
        for operand in node.reads() {
            is_free[operand.buffer()] &= uses.producer(&graph.nodes, operand).is_some();
        }
        for output in node.writes().filter(|it| is_flexible(node) && matches!(it.rank(), 4 | 5)) {
            let users = uses.users(output);
            is_free[output.buffer()] = users.producer.is_some() && !users.is_output;
        }
    }
    is_free
}

/// A union-find of the buffers that are to share one layout. Each item is a buffer's parent, and a root is its own.
struct Regions(Vec<usize>);

impl Regions {
    fn find(&mut self, mut buffer: usize) -> usize {
        while self.0[buffer] != buffer {
            self.0[buffer] = self.0[self.0[buffer]];
            buffer = self.0[buffer];
        }
        buffer
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.find(one), self.find(other));
        self.0[one.max(other)] = one.min(other);
    }
}
