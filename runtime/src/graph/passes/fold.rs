//! Constant folding: computes at compile time the values that are the same in every run.
//!
//! A constant is cached by its *fingerprint*, a hash of how it is computed. So when a function is compiled again for
//! other input shapes, the new plan reuses the first plan's constants, such as packed weights, and skips their nodes.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Weak};

use sha2::{Digest, Sha256};

use super::cse::signature;
use crate::error::Result;
use crate::graph::ir::{Buffer, Graph, Home, Node, Operand, Origin, bytes_of};
use crate::graph::replay::run_alone;
use crate::graph::uses::{Users, Uses};
use crate::memory::{Allocator, Holder};
use crate::tensor::Tensor;

type Fingerprint = [u8; 32];

/// The folded constants of the live plans, by a hash of how each was computed. The hash includes the ids of the source
/// holders. The plans keep those holders alive, so no new holder can reuse an id and match by mistake.
#[derive(Default)]
pub(in crate::graph) struct Constants(HashMap<Fingerprint, Weak<Holder>>);

pub(super) fn fold(graph: &mut Graph, constants: &mut Constants) -> Result<()> {
    let uses = Uses::of(graph);
    let (folded, kept): (Vec<_>, Vec<_>) =
        mem::take(&mut graph.nodes).into_iter().partition(|node| uses.is_constant(node));
    graph.nodes = kept;
    let fingerprints = fingerprints(graph, &folded)?;

    let used = graph.nodes.iter().flat_map(Node::reads).chain(&graph.outputs).map(Operand::buffer);
    let is_folded = |users: &Users| users.is_constant && users.producer.is_some();
    let wanted: Vec<_> = used.filter(|&number| is_folded(uses.buffer(number))).collect();
    constants.0.retain(|_, constant| constant.strong_count() > 0);
    let known_value = |buffer: &Buffer| match &buffer.home {
        Home::Captured(holder, _) => Some(Arc::new(holder.clone())),
        _ => constants.0.get(fingerprints.get(&buffer.placeholder.id())?)?.upgrade(),
    };
    let mut values: Vec<_> = graph.buffers.0.iter().map(known_value).collect();
    compute(&folded, &wanted, &mut values)?;

    for number in wanted {
        let (buffer, value) =
            (&mut graph.buffers.0[number], values[number].clone().expect("it was computed"));
        constants.0.insert(fingerprints[&buffer.placeholder.id()], Arc::downgrade(&value));
        buffer.home = Home::Folded(value);
    }
    Ok(())
}

/// Returns, for each buffer that the `folded` nodes use, a hash of how its value is computed, keyed by the id of the
/// buffer's holder. It also lists the outside holders that they read in `graph.baked`, to detect later writes.
fn fingerprints(graph: &mut Graph, folded: &[Node]) -> Result<HashMap<usize, Fingerprint>> {
    let mut fingerprints = HashMap::new();
    for node in folded {
        for operand in node.reads() {
            let Buffer { placeholder, home } = &graph.buffers.0[operand.buffer()];
            if let Home::Captured(holder, origin) = home
                && !fingerprints.contains_key(&placeholder.id())
            {
                let version = holder.version();
                graph.baked.push((holder.clone(), version));
                // A tensor made from host values has a new holder in each capture, so its bytes identify it instead.
                let fingerprint = match origin {
                    Origin::Literal => digest_of_bytes(holder)?,
                    Origin::Weight | Origin::Variable => {
                        Sha256::digest(format!("{} {version}", holder.id())).into()
                    }
                };
                fingerprints.insert(placeholder.id(), fingerprint);
            }
        }
        let identity = |operand: &Tensor| fingerprints[&operand.known_holder().id()];
        let made = Sha256::new_with_prefix(signature(node, identity));
        for (index, operand) in node.writes().enumerate() {
            let of_output = made.clone().chain_update(index.to_le_bytes()).finalize();
            fingerprints.insert(operand.known_holder().id(), of_output.into());
        }
    }
    Ok(fingerprints)
}

fn digest_of_bytes(holder: &Holder) -> Result<Fingerprint> {
    let hash = Sha256::new_with_prefix("literal");
    bytes_of(holder).read(|view| Ok(hash.chain_update(view.bytes).finalize().into()))
}

/// Runs the `nodes` needed to fill in `values` for the `wanted` buffers, and frees other values after their last use.
fn compute(nodes: &[Node], wanted: &[usize], values: &mut [Option<Arc<Holder>>]) -> Result<()> {
    let mut reads_left = vec![0; values.len()];
    wanted.iter().for_each(|&number| reads_left[number] += 1);
    let mut needed = Vec::new();
    for node in nodes.iter().rev() {
        let is_missing = |number: usize| reads_left[number] > 0 && values[number].is_none();
        if node.writes().map(Operand::buffer).any(is_missing) {
            node.reads().for_each(|operand| reads_left[operand.buffer()] += 1);
            needed.push(node);
        }
    }
    for node in needed.into_iter().rev() {
        for operand in node.writes() {
            let allocator = Allocator::of(super::arena_place(operand.site()))?;
            values[operand.buffer()] = Some(Arc::new(Holder::new(&allocator, operand.capacity())?));
        }
        run_alone(node, |number| values[number].as_deref().expect("it is needed"))?;
        for operand in node.reads() {
            reads_left[operand.buffer()] -= 1;
            values[operand.buffer()].take_if(|_| reads_left[operand.buffer()] == 0);
        }
    }
    Ok(())
}
