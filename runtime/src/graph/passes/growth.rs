//! Finds the constants that are too large to keep: those that take more bytes than the tensors they are computed from,
//! as a quantised weight does once it is decoded.

use std::cmp::Reverse;

use crate::graph::ir::{Graph, Home, Operand};
use crate::graph::uses::Uses;
use crate::tensor::Tensor;

/// A constant up to this size may be kept whatever it comes from, as a table of positions or a widened bias is.
const SMALL_BYTES: usize = 64 << 10;

/// Only so many of a constant's largest sources count, which keeps a long chain of constants from taking quadratic time.
const MOST_SOURCES: usize = 64;

/// A view that a constant is computed from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    bytes: usize,
    buffer: usize,
    offset: usize,
}

impl Source {
    fn of(operand: &Tensor, bytes: usize) -> Self {
        Self { bytes, buffer: operand.buffer(), offset: operand.offset() }
    }
}

fn total(sources: &[Source]) -> usize {
    sources.iter().map(|source| source.bytes).fold(0, usize::saturating_add)
}

/// For each buffer, whether it is a constant that has outgrown its sources. What a rewrite makes of a constant, such as a
/// packed weight, has the size that the rewrite chose, and is a source itself.
pub(super) fn oversized(graph: &Graph, uses: &Uses) -> Vec<bool> {
    let mut sources = vec![Vec::<Source>::new(); graph.buffers.len()];
    let mut oversized = vec![false; graph.buffers.len()];
    for node in graph.nodes.iter().filter(|node| uses.is_constant(node)) {
        let mut all = Vec::new();
        for operand in node.reads() {
            let (own, bytes) =
                (&sources[operand.buffer()], operand.meta().byte_size().min(operand.capacity()));
            match graph.buffers.home(operand) {
                Home::Arena if bytes == operand.capacity() => all.extend(own),
                // A part of a computed constant has that share of its sources.
                Home::Arena => {
                    let share = total(own) as u128 * bytes as u128 / operand.capacity() as u128;
                    all.push(Source::of(operand, share as usize));
                }
                _ => all.push(Source::of(operand, bytes)),
            }
        }
        all.sort_unstable_by_key(|&source| Reverse(source));
        all.dedup();
        all.truncate(MOST_SOURCES);
        let allowed = total(&all).max(SMALL_BYTES);
        let reads_oversized = node.reads().any(|operand| oversized[operand.buffer()]);
        for operand in node.writes() {
            let (number, bytes) = (operand.buffer(), operand.capacity());
            if bytes > allowed && graph.buffers.0[number].is_from_rewrite && !reads_oversized {
                sources[number] = vec![Source::of(operand, bytes)];
            } else {
                (sources[number], oversized[number]) = (all.clone(), bytes > allowed);
            }
        }
    }
    oversized
}
