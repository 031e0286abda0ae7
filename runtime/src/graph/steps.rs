//! A plan as plain data, which the printer, the Graphviz drawing and the race checker read.

use std::ops::Range;

use super::ir::{Graph, Home, Node, Operand};
use super::passes::{Offsets, Schedule, StreamName, arena_place};
use crate::meta::Meta;
use crate::place::Place;
use crate::tensor::Tensor;

/// One step of a [`Plan`](super::Plan).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// An op's name, or `fused`, `copy`, `address copy` or a collective's. The marks are `start`, `end`, `if`,
    /// `else`, `end if`, `loop`, `while` and `repeat`.
    pub name: &'static str,
    /// If this step is several ops fused into one kernel, the names of those ops. Otherwise it is empty.
    pub links: Vec<&'static str>,
    /// Whether the step is a mark: it delimits a branch, a loop or the plan, and waits for all the plan's streams.
    pub is_mark: bool,
    /// The stream that runs the step, or `None` if the host does.
    pub stream: Option<StreamName>,
    /// The events that the step waits for.
    pub waits: Vec<usize>,
    /// The event that is recorded after the step.
    pub record: Option<usize>,
    /// The values that the step reads.
    pub reads: Vec<Access>,
    /// The values that the step writes.
    pub writes: Vec<Access>,
}

/// A step's use of a value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// The number of the graph's buffer that is accessed. Every view of a buffer has that buffer's number.
    pub value: usize,
    /// The dims and dtype with which the step sees the value.
    pub meta: Meta,
    /// The place of the value's memory.
    pub place: Place,
    /// Who owns the value's memory.
    pub memory: Memory,
    /// The byte range of the whole buffer, also if the step sees only a view. Outside an arena it starts at 0.
    pub bytes: Range<usize>,
}

/// Whose memory a value is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// The plan's own memory, which values share.
    Arena,
    /// The caller's input of this number.
    Input(usize),
    /// The output of this number.
    Output(usize),
    /// A tensor that the compiled function used without getting it as an argument, such as a weight.
    Captured,
    /// A constant that was computed at compile time.
    Folded,
}

pub(super) fn describe(graph: &Graph, schedule: &Schedule, offsets: &Offsets) -> Vec<Step> {
    let access = |operand: &Tensor| {
        let (value, site) = (operand.buffer(), operand.site());
        let (memory, place, start) = match *graph.buffers.home(operand) {
            Home::Arena => (Memory::Arena, arena_place(site), offsets.of_buffers[value].1),
            Home::Input(index) => (Memory::Input(index), site, 0),
            Home::Output(index) => (Memory::Output(index), site, 0),
            Home::Captured(..) => (Memory::Captured, site, 0),
            Home::Folded(_) => (Memory::Folded, site, 0),
        };
        let bytes = start..start + operand.capacity();
        Access { value, meta: operand.meta().clone(), place, memory, bytes }
    };
    let sources: Vec<_> =
        (0..graph.nodes.len()).filter(|&index| schedule.slots[index].is_awaited).collect();
    let event = |source: &usize| sources.binary_search(source).ok();
    let step = |(index, node): (usize, &Node)| {
        let slot = &schedule.slots[index];
        Step {
            name: node.name(),
            links: Some(node.links()).filter(|links| links.len() > 1).unwrap_or_default(),
            is_mark: node.as_mark().is_some(),
            stream: slot.stream.map(|stream| schedule.streams[stream]),
            waits: slot.waits.iter().filter_map(event).collect(),
            record: event(&index),
            reads: node.reads().map(access).collect(),
            writes: node.writes().map(access).collect(),
        }
    };
    graph.nodes.iter().enumerate().map(step).collect()
}
