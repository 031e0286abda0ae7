//! Finds the *segments* of a plan: the runs of consecutive nodes that a device can record.
//!
//! A node that the host takes part in cannot be recorded: a mark, a random op, a collective, or a copy between places.
//! If such a node runs on another stream, a segment also ends before a node that waits for it, and after a node that it
//! waits for. The rest of the recorded work can then overlap with that stream's work.

use std::ops::Range;

use crate::device::Context;
use crate::error::Result;
use crate::graph::ir::Graph;
use crate::graph::passes::{Role, Schedule, is_self_contained};

#[derive(Default)]
pub(super) struct Segment {
    pub(super) nodes: Range<usize>,
    /// The streams that the segment's nodes run on, apart from the plan's first stream, as indices in the schedule.
    pub(super) branches: Vec<usize>,
    /// Whether a node on an unrecorded stream, such as a download, waits for the segment, so an event must follow it.
    pub(super) is_awaited_outside: bool,
}

pub(super) fn find(graph: &Graph, Schedule { streams, slots }: &Schedule) -> Result<Vec<Segment>> {
    let Some(first) = streams.first() else { return Ok(Vec::new()) };
    if !Context::of(first.place)?.driver.records_work() {
        return Ok(Vec::new());
    }
    let is_inside = |index: usize| {
        slots[index].stream.is_some_and(|it| {
            streams[it].place == first.place
                && matches!(streams[it].role, Role::Compute | Role::Branch(_))
        })
    };
    let mut is_awaited_outside = vec![false; slots.len()];
    for index in (0..slots.len()).filter(|&index| !is_inside(index)) {
        slots[index].waits.iter().for_each(|&source| is_awaited_outside[source] = true);
    }

    let mut segments: Vec<Segment> = Vec::new();
    let is_recordable = |&index: &usize| is_inside(index) && is_self_contained(&graph.nodes[index]);
    for index in (0..slots.len()).filter(is_recordable) {
        let continues = |last: &Segment| {
            last.nodes.end == index
                && !last.is_awaited_outside
                && slots[index].waits.iter().all(|&source| is_inside(source))
        };
        let segment = match segments.last_mut() {
            Some(last) if continues(last) => last,
            _ => segments.push_mut(Segment { nodes: index..index, ..Segment::default() }),
        };
        (segment.nodes.end, segment.is_awaited_outside) = (index + 1, is_awaited_outside[index]);
        let is_new = |stream: &usize| *stream != 0 && !segment.branches.contains(stream);
        segment.branches.extend(slots[index].stream.filter(is_new));
    }
    Ok(segments)
}
