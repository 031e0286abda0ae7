//! Use-def information: which nodes read and write each buffer of a graph.

use std::mem;

use smallvec::SmallVec;

use super::ir::{Graph, Home, Node, Operand, Origin};
use crate::tensor::Tensor;

pub(super) struct Uses {
    buffers: Vec<Users>,
    /// For each node, its basic block, numbered by the marks before it. `can_move` keeps a node within its block.
    blocks: Vec<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Users {
    /// The indices of the nodes that read the buffer, in order. A node that reads it as two inputs is listed twice.
    pub(super) readers: SmallVec<[usize; 2]>,
    pub(super) writers: SmallVec<[usize; 2]>,
    pub(super) is_output: bool,
    /// The node that writes the buffer, if the buffer is *pure*: an intermediate value that is written whole, once.
    pub(super) producer: Option<usize>,
    /// Whether the buffer holds the same value in every run.
    pub(super) is_constant: bool,
}

/// For each node and each buffer of a graph, whether some chosen buffers depend on it. `Uses::upstream` makes this.
pub(super) struct Upstream {
    pub(super) nodes: Vec<bool>,
    pub(super) buffers: Vec<bool>,
}

impl Uses {
    pub(super) fn of(graph: &Graph) -> Self {
        let mut buffers = vec![Users::default(); graph.buffers.len()];
        let (mut blocks, mut block) = (Vec::with_capacity(graph.nodes.len()), 0);
        for (index, node) in graph.nodes.iter().enumerate() {
            blocks.push(block);
            block += usize::from(node.as_mark().is_some());
            node.reads().for_each(|operand| buffers[operand.buffer()].readers.push(index));
            for operand in node.writes() {
                let users = &mut buffers[operand.buffer()];
                let is_pure = users.writers.is_empty()
                    && !node.updates()
                    && operand.is_whole()
                    && matches!(graph.buffers.home(operand), Home::Arena);
                users.producer = is_pure.then_some(index);
                users.writers.push(index);
            }
        }
        graph.outputs.iter().for_each(|operand| buffers[operand.buffer()].is_output = true);
        for (users, buffer) in buffers.iter_mut().zip(&graph.buffers.0) {
            let may_be = matches!(
                buffer.home,
                Home::Folded(_) | Home::Captured(_, Origin::Literal | Origin::Weight)
            );
            users.is_constant = may_be && users.writers.is_empty();
        }
        let mut uses = Self { buffers, blocks };
        for node in &graph.nodes {
            let is_constant = uses.is_constant(node);
            node.writes().for_each(|it| uses.buffers[it.buffer()].is_constant = is_constant);
        }
        uses
    }

    pub(super) fn buffer(&self, number: usize) -> &Users {
        &self.buffers[number]
    }

    pub(super) fn users(&self, operand: &Tensor) -> &Users {
        self.buffer(operand.buffer())
    }

    /// Whether `node` has no side effect, and writes only whole intermediate buffers that no other node writes.
    pub(super) fn is_pure(&self, node: &Node) -> bool {
        !node.has_effects() && node.writes().all(|operand| self.users(operand).producer.is_some())
    }

    /// Whether `node` computes the same values in every run.
    pub(super) fn is_constant(&self, node: &Node) -> bool {
        self.is_pure(node) && node.reads().all(|operand| self.users(operand).is_constant)
    }

    /// Whether `operand`'s buffer has one value for all readers: no node writes it, or just one does, and all of it.
    pub(super) fn is_stable(&self, operand: &Tensor) -> bool {
        let users = self.users(operand);
        users.writers.is_empty() || users.producer.is_some()
    }

    /// Whether no mark of control flow lies between the nodes with these indices.
    pub(super) fn are_in_one_block(&self, first: usize, second: usize) -> bool {
        self.blocks[first] == self.blocks[second]
    }

    /// Whether node number `from`, which is `node`, would compute the same values if it ran just before node `to`.
    pub(super) fn can_move(&self, node: &Node, from: usize, to: usize) -> bool {
        let stays = |operand| {
            let writers = &self.users(operand).writers;
            let next = writers.get(writers.partition_point(|&writer| writer < from));
            next.is_none_or(|&writer| writer >= to)
        };
        self.are_in_one_block(from, to) && self.is_pure(node) && node.reads().all(stays)
    }

    /// Returns the node whose output is exactly `operand`, and not just a buffer that `operand` is a view of.
    pub(super) fn producer<'a>(
        &self,
        nodes: &'a [Node],
        operand: &Tensor,
    ) -> Option<(usize, &'a Node)> {
        let index = self.buffers.get(operand.holder()?.buffer_number()?)?.producer?;
        nodes[index].writes().any(|output| output.is_same(operand)).then(|| (index, &nodes[index]))
    }

    /// Finds what the buffers `roots` depend on: the nodes that write them, the inputs of those nodes, and so on. With
    /// `all_operands`, such a node's other outputs become roots too, so that DCE keeps their other writers.
    pub(super) fn upstream(
        &self,
        nodes: &[Node],
        mut roots: Vec<usize>,
        all_operands: bool,
    ) -> Upstream {
        let mut found =
            Upstream { nodes: vec![false; nodes.len()], buffers: vec![false; self.buffers.len()] };
        // This is a worklist, and not one backward sweep, since in a graph's loop a later node can feed an earlier one.
        while let Some(number) = roots.pop() {
            if mem::replace(&mut found.buffers[number], true) {
                continue;
            }
            for &writer in &self.buffers[number].writers {
                found.nodes[writer] = true;
                let followed = nodes[writer].accesses().filter(|it| all_operands || !it.1);
                roots.extend(followed.map(|(operand, _)| operand.buffer()));
            }
        }
        found
    }
}

impl Users {
    /// How often the buffer's value is used: once for each operand that reads it, and once if it is a graph output.
    pub(super) fn reads(&self) -> usize {
        self.readers.len() + usize::from(self.is_output)
    }
}
