//! Element-wise fusion: joins calls, the *links*, into one kernel, a *chain*, which stores no values between them.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use crate::graph::ir::{Action, Graph, Node, Operand};
use crate::graph::uses::Uses;
use crate::kernel::chain::{Chain, Link, Wire};
use crate::kernel::erased::Group;
use crate::tensor::Tensor;

/// The most calls and inputs of a fused kernel. With more, a GPU needs too many registers and parameters to gain much.
const MAX_LINKS: usize = 32;
const MAX_INPUTS: usize = 10;

/// The element-wise nodes gathered so far to be fused into one kernel, a *chain*, from its last node backwards.
#[derive(Default)]
struct Members {
    nodes: Vec<usize>,
    /// An upper bound on the number of inputs that the fused kernel would take, to keep that within `MAX_INPUTS`.
    inputs: usize,
}

pub(super) fn fuse_chains(graph: &mut Graph) {
    let (uses, nodes) = (Uses::of(graph), mem::take(&mut graph.nodes));
    let mut chain_ends: Vec<Option<usize>> = vec![None; nodes.len()];
    let mut chains: HashMap<usize, Members> = HashMap::new();
    for (index, node) in nodes.iter().enumerate().rev().filter(|(_, node)| is_link(node)) {
        let inputs = node.reads().count();
        let has_room = |last: &usize| {
            chains[last].nodes.len() < MAX_LINKS && chains[last].inputs + inputs <= MAX_INPUTS + 1
        };
        let joined = chain_to_join(&nodes, &uses, &chain_ends, index).filter(has_room);
        let members = chains.entry(*chain_ends[index].insert(joined.unwrap_or(index))).or_default();
        members.nodes.push(index);
        members.inputs += inputs - usize::from(joined.is_some());
    }
    for (index, node) in nodes.iter().enumerate() {
        match chain_ends[index] {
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

/// Finds the *chain*, a group of element-wise nodes to fuse, that node `index` can join, and returns its last node. The
/// chain must hold every reader of the node's result, and each must read it whole and not through a view.
fn chain_to_join(
    nodes: &[Node],
    uses: &Uses,
    chain_ends: &[Option<usize>],
    index: usize,
) -> Option<usize> {
    let (node, [Group::One(output)]) = (&nodes[index], &nodes[index].outputs[..]) else {
        return None;
    };
    let users = uses.users(output);
    let last = chain_ends[*users.readers.first()?]?;
    let reads_as_it_is = |&reader: &usize| {
        chain_ends[reader] == Some(last)
            && nodes[reader].reads().all(|it| !it.is_shared_with(output) || it.is_same(output))
    };
    // The node's result must have the fused output's dims and place. If it were broadcast, the fused kernel would
    // compute each of its elements many times.
    let is_as_large =
        nodes[last].writes().all(|it| (it.dims(), it.site()) == (output.dims(), output.site()));
    let is_inside = !users.is_output && users.readers.iter().all(reads_as_it_is);
    (is_inside && is_as_large && uses.can_move(node, index, last)).then_some(last)
}

fn chain<'a>(nodes: impl Iterator<Item = &'a Node>) -> Node {
    let (mut inputs, mut members): (Vec<&Tensor>, Vec<&Node>) = (Vec::new(), Vec::new());
    let mut link = |node: &'a Node| {
        let call = node.call().expect("a link is a call");
        let mut wire = |index: usize| {
            let operand = &node.inputs[index].items()[0];
            let writes_it = |member: &&Node| member.writes().any(|it| it.is_shared_with(operand));
            if let Some(link) = members.iter().position(writes_it) {
                return Wire::Link(link);
            }
            let known = inputs.iter().position(|input| input.is_same(operand));
            inputs.extend(known.is_none().then_some(operand));
            Wire::Input(known.unwrap_or(inputs.len() - 1))
        };
        let wires = call.op.kernel_inputs().into_iter().map(&mut wire).collect();
        members.push(node);
        let attrs = call.op.kernel_attrs(&call.attrs);
        Link { op: call.op.name(), kernel: call.choice.kernel, attrs, inputs: wires }
    };
    let chain = Arc::new(Chain(nodes.map(&mut link).collect()));
    let last = members[members.len() - 1];
    let action = Action::Chain(chain, last.call().expect("a link is a call").choice);
    let inputs = inputs.into_iter().cloned().map(Group::One).collect();
    Node { action, inputs, outputs: last.outputs.clone() }
}
