//! Common subexpression elimination: merges nodes that do the same computation on the same operands.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::iter::zip;

use crate::graph::ir::{CapturedCall, Graph, Mark, Node, Operand, Substitutes, change_operands};
use crate::graph::uses::Uses;
use crate::tensor::Tensor;

pub(super) fn eliminate(graph: &mut Graph) {
    let (uses, mut substitutes) = (Uses::of(graph), Substitutes::new(&graph.buffers));
    // The first node with each computation's key. Each open branch or loop has its own table, dropped when it ends.
    let mut seen = vec![HashMap::<String, usize>::new()];
    for mut node in std::mem::take(&mut graph.nodes) {
        node.change_reads(|operand| substitutes.of(operand));
        if let Some(mark) = node.as_mark() {
            seen.truncate(seen.len() - usize::from(!matches!(mark, Mark::If | Mark::Loop)));
            seen.extend((!matches!(mark, Mark::EndIf | Mark::Repeat)).then(HashMap::new));
        } else if uses.is_pure(&node) && node.reads().all(|operand| uses.is_stable(operand)) {
            let signature = signature(&node, |operand| operand.buffer());
            if let Some(&first) = seen.iter().find_map(|table| table.get(&signature)) {
                zip(node.writes(), graph.nodes[first].writes())
                    .for_each(|(old, new)| substitutes.insert(old, new));
                continue;
            }
            seen.last_mut().expect("the marks nest").insert(signature, graph.nodes.len());
        }
        graph.nodes.push(node);
    }
    change_operands(graph.outputs.iter_mut(), |operand| substitutes.of(operand));
}

/// Returns a key that is equal for two calls or copies only if they compute the same outputs. `identity` gives the part
/// of the key that says which value an input's buffer holds.
pub(super) fn signature<I: Debug>(node: &Node, identity: impl Fn(&Tensor) -> I) -> String {
    let mut text = String::new();
    if let Some(CapturedCall { op, attrs, choice, .. }) = node.call() {
        let allows_tf32 = choice.policy.allows_tf32();
        let _ = write!(text, "{:p} {:p} {allows_tf32} {attrs:?}", *op, choice.kernel);
    }
    for (index, group) in node.inputs.iter().chain(&node.outputs).enumerate() {
        text.push(';');
        for tensor in group.items() {
            let _ = write!(text, "{:?} {}", tensor.meta(), tensor.kind());
            for part in tensor.dense_parts().iter().filter(|part| part.is_initialized()) {
                let held = (index < node.inputs.len()).then(|| identity(part));
                let view = (part.dims(), part.strides(), part.offset(), part.site());
                let _ = write!(text, " {view:?} {held:?},");
            }
        }
    }
    text
}
