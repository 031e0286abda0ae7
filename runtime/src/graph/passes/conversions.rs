//! Merges a copy of a copy into one, and cancels a copy that changes nothing.

use crate::dtype::DType;
use crate::graph::ir::{Graph, Node, Operand, Substitutes, change_operands};
use crate::graph::uses::Uses;
use crate::tensor::Tensor;

pub(super) fn merge(graph: &mut Graph) {
    let (uses, mut substitutes) = (Uses::of(graph), Substitutes::new(&graph.buffers));
    // For each buffer that one copy fills, that copy's source and target, so that a later copy can read the source.
    let mut copied: Vec<Option<(Tensor, Tensor)>> = vec![None; graph.buffers.len()];
    for mut node in std::mem::take(&mut graph.nodes) {
        node.change_reads(|operand| substitutes.of(operand));
        if let Some((source, target)) = node.as_copy() {
            let earlier = copied[source.buffer()].as_ref().filter(|(first, middle)| {
                middle.is_same(source) && may_skip(&uses, first, middle, target)
            });
            let (source, target) = (earlier.map_or(source, |it| &it.0).clone(), target.clone());
            if uses.is_stable(&source) && uses.users(&target).producer.is_some() {
                if source.lies_like(&target) && source.site() == target.site() {
                    substitutes.insert(&target, &source);
                    continue;
                }
                copied[target.buffer()] = Some((source.clone(), target.clone()));
            }
            node = Node::copy(source, target);
        }
        graph.nodes.push(node);
    }
    change_operands(graph.outputs.iter_mut(), |operand| substitutes.of(operand));
}

/// Whether copying `first` straight to `last` gives what going through `middle` does, and costs no more.
fn may_skip(uses: &Uses, first: &Tensor, middle: &Tensor, last: &Tensor) -> bool {
    let is_exact = |from: DType, to: DType| from.family() == to.family() && from.promote(to) == to;
    let (is_alone, crosses) = (uses.users(middle).reads() == 1, first.site() != last.site());
    let keeps_values =
        is_exact(first.dtype(), middle.dtype()) || is_alone && middle.dtype() == last.dtype();
    // If `middle` is constant and `last` is not, the first copy is folded, so merging would redo its work in each run.
    keeps_values
        && (is_alone || !crosses)
        && uses.users(middle).is_constant == uses.users(last).is_constant
}
