//! Constant folding: computes at compile time the values that are the same in every run.
//!
//! A constant is cached by its *fingerprint*, a hash of how it is computed. So all plans that need the same constant,
//! such as a packed weight, share one copy, whichever functions and shapes they are for.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;
use std::mem;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::cse::signature;
use super::growth;
use crate::error::Result;
use crate::graph::ir::{Buffer, Graph, Home, Node, Operand, Origin, bytes_of};
use crate::graph::replay::run_alone;
use crate::graph::uses::Uses;
use crate::memory::{Allocator, Holder};
use crate::tensor::Tensor;

type Fingerprint = [u8; 32];

/// A constant up to this size, such as a scale, is worth keeping even on the way to one that is not.
const TINY_BYTES: usize = 256;

/// The folded constants of all live plans, by a hash of how each was computed. The hash includes the ids of the source
/// holders. The plans keep those holders alive, so no new holder can reuse an id and match by mistake.
static CONSTANTS: Mutex<BTreeMap<Fingerprint, Weak<Holder>>> = Mutex::new(BTreeMap::new());

pub(super) fn fold(graph: &mut Graph) -> Result<()> {
    let uses = Uses::of(graph);
    let Division { stays, wanted } = Division::of(graph, &uses);
    let feeds_wanted = uses.upstream(&graph.nodes, wanted.clone(), false).nodes;
    let nodes = mem::take(&mut graph.nodes);
    let folded: Vec<_> =
        zip(&nodes, feeds_wanted).filter(|it| it.1).map(|it| it.0.clone()).collect();
    graph.nodes = zip(nodes, stays).filter(|it| it.1).map(|it| it.0).collect();
    let fingerprints = fingerprints(graph, &folded)?;

    let known_value = |buffer: &Buffer| match &buffer.home {
        Home::Captured(holder, _) => Some(Arc::new(holder.clone())),
        _ => CONSTANTS.lock().get(fingerprints.get(&buffer.placeholder.id())?)?.upgrade(),
    };
    let mut values: Vec<_> = graph.buffers.0.iter().map(known_value).collect();
    compute(&folded, &wanted, &mut values)?;

    let mut constants = CONSTANTS.lock();
    constants.retain(|_, constant| constant.strong_count() > 0);
    for number in wanted {
        let (buffer, value) =
            (&mut graph.buffers.0[number], values[number].clone().expect("it was computed"));
        // Another thread may have computed the same constant meanwhile.
        let shared = constants.entry(fingerprints[&buffer.placeholder.id()]).or_default();
        let value = shared.upgrade().unwrap_or(value);
        (*shared, buffer.home) = (Arc::downgrade(&value), Home::Folded(value));
    }
    Ok(())
}

/// Which of a graph's work is done in each run, and which once.
struct Division {
    /// For each node, whether it runs each time.
    stays: Vec<bool>,
    /// The computed constants that those nodes read.
    wanted: Vec<usize>,
}

impl Division {
    fn of(graph: &Graph, uses: &Uses) -> Self {
        let oversized = growth::oversized(graph, uses);
        // Whether a buffer is read by the steps proper, and whether by a constant node that stays.
        let (mut is_read, mut is_expanded) =
            (vec![false; oversized.len()], vec![false; oversized.len()]);
        graph.outputs.iter().for_each(|operand| is_read[operand.buffer()] = true);
        let (mut stays, mut wanted) = (vec![true; graph.nodes.len()], Vec::new());
        for (node, stays) in zip(&graph.nodes, &mut stays).rev() {
            if !uses.is_constant(node) {
                node.reads().for_each(|operand| is_read[operand.buffer()] = true);
                continue;
            }
            // The values on the way to an oversized constant would each be one more copy of the weight. Only its move to
            // a device is worth that.
            let moves = node.as_copy().is_some_and(|(from, to)| from.site() != to.site());
            let must_run = |operand: &Tensor| match operand.buffer() {
                number if is_read[number] => oversized[number],
                number if is_expanded[number] => {
                    oversized[number] || !moves && operand.capacity() > TINY_BYTES
                }
                _ => false,
            };
            *stays = node.writes().any(must_run);
            if *stays {
                node.reads().for_each(|operand| is_expanded[operand.buffer()] = true);
            } else {
                let written = node.writes().map(Operand::buffer);
                wanted.extend(written.filter(|&number| is_read[number] || is_expanded[number]));
            }
        }
        Self { stays, wanted }
    }
}

/// Returns, for each buffer that the `folded` nodes use, a hash of how its value is computed, keyed by the id of the
/// buffer's holder. It also lists the outside holders that they read in `graph.baked`, to detect later writes.
fn fingerprints(graph: &mut Graph, folded: &[Node]) -> Result<HashMap<usize, Fingerprint>> {
    let mut fingerprints = HashMap::new();
    for node in folded {
        for operand in node.reads() {
            let Buffer { placeholder, home, .. } = &graph.buffers.0[operand.buffer()];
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
