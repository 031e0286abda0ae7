//! Fuses element-wise calls into chains, so that what passes between them is never stored.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use crate::graph::ir::{Action, Graph, Node, Operand};
use crate::graph::uses::Uses;
use crate::kernel::chain::{Chain, Link, Wire};
use crate::kernel::erased::{Group, Groups};
use crate::tensor::Tensor;

/// Beyond these, a GPU's kernel has too many parameters and registers, and little is gained.
const MOST_LINKS: usize = 32;
const MOST_INPUTS: usize = 10;

/// A chain in the making, under the number of its last node.
#[derive(Default)]
struct Members {
    /// The last first.
    nodes: Vec<usize>,
    /// At least rule many of their inputs come from outside.
    inputs: usize,
}

pub(super) fn fuse_chains(graph: &mut Graph) {
    let (uses, nodes) = (Uses::of(graph), mem::take(&mut graph.nodes));
    let mut lasts: Vec<Option<usize>> = vec![None; nodes.len()];
    let mut chains: HashMap<usize, Members> = HashMap::new();
    for (index, node) in nodes.iter().enumerate().rev().filter(|(_, node)| is_link(node)) {
        let inputs = node.reads().count();
        let has_room = |last: &usize| {
            chains[last].nodes.len() < MOST_LINKS && chains[last].inputs + inputs <= MOST_INPUTS + 1
        };
        let joined = only_reader(&nodes, &uses, &lasts, index).filter(has_room);
        let members = chains.entry(*lasts[index].insert(joined.unwrap_or(index))).or_default();
        members.nodes.push(index);
        members.inputs += inputs - usize::from(joined.is_some());
    }
    for (index, node) in nodes.iter().enumerate() {
        match lasts[index] {
            Some(last) if last != index => {}
            Some(last) if chains[&last].nodes.len() > 1 => {
                graph.nodes.push(chain(chains[&last].nodes.iter().rev().map(|&it| &nodes[it])))
            }
            _ => graph.nodes.push(node.clone()),
        }
    }
}

fn is_link(node: &Node) -> bool {
    node.is_elementwise()
        && !node.has_effects()
        && !node.is_fixed()
        && node.reads().next().is_some()
        && node.call().is_some_and(|call| call.has_work)
}

/// The chain that node `index` can join: the one that holds all who read its result, each as it is.
fn only_reader(
    nodes: &[Node],
    uses: &Uses,
    lasts: &[Option<usize>],
    index: usize,
) -> Option<usize> {
    let (node, [Group::One(output)]) = (&nodes[index], &nodes[index].outputs[..]) else {
        return None;
    };
    let users = uses.users(output);
    let last = lasts[*users.readers.first()?]?;
    let reads_as_it_is = |&reader: &usize| {
        lasts[reader] == Some(last)
            && nodes[reader].reads().all(|it| !it.is_shared_with(output) || it.is_same(output))
    };
    // A result that is broadcast would be computed again for each use of an element.
    let is_as_large =
        nodes[last].writes().all(|it| (it.dims(), it.site()) == (output.dims(), output.site()));
    (!users.is_output
        && is_as_large
        && users.readers.iter().all(reads_as_it_is)
        && uses.can_move(node, index, last))
    .then_some(last)
}

fn chain<'a>(nodes: impl Iterator<Item = &'a Node>) -> Node {
    let (mut inputs, mut members): (Vec<&Tensor>, Vec<&Node>) = (Vec::new(), Vec::new());
    let mut link = |node: &'a Node| {
        let call = node.call().expect("a link is a call");
        let mut wire = |index: usize| {
            let operand = &node.inputs[index].items()[0];
            if let Some(link) = members
                .iter()
                .position(|member| member.writes().any(|it| it.is_shared_with(operand)))
            {
                return Wire::Link(link);
            }
            Wire::Input(inputs.iter().position(|input| input.is_same(operand)).unwrap_or_else(
                || {
                    inputs.push(operand);
                    inputs.len() - 1
                },
            ))
        };
        let wires = call.op.kernel_inputs().into_iter().map(&mut wire).collect();
        members.push(node);
        Link {
            op: call.op.name(),
            kernel: call.choice.kernel,
            attrs: call.op.kernel_attrs(&call.attrs),
            inputs: wires,
        }
    };
    let chain = Arc::new(Chain(nodes.map(&mut link).collect()));
    let last = members[members.len() - 1];
    let inputs: Groups<_> = inputs.into_iter().cloned().map(Group::One).collect();
    Node {
        action: Action::Chain(chain, last.call().expect("a link is a call").choice),
        inputs,
        outputs: last.outputs.clone(),
    }
}
