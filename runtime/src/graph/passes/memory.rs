//! Gives each buffer of the arena its offset.
//!
//! A buffer's bytes are reserved from its first use until all later nodes, on every stream, are already ordered after
//! its uses. So reusing them needs no extra event. The largest buffers go first, each at the lowest offset that fits.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::Schedule;
use crate::error::{Cause, Result};
use crate::graph::ir::{Graph, Home, Mark, Operand, jumps};
use crate::place::Place;
use crate::tensor::Tensor;

/// The block of one place's memory that a plan's intermediate values share. Constants and outputs are not in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arena {
    /// The place of the arena's memory.
    pub place: Place,
    /// The size of the arena.
    pub bytes: usize,
    /// The most bytes that are alive at once, if the steps run one after another. No arena could be smaller.
    pub most_alive: usize,
}

pub(in crate::graph) struct Offsets {
    pub(in crate::graph) arenas: Arc<[Arena]>,
    /// For each buffer in an arena, the index of that arena and the buffer's offset in it.
    pub(in crate::graph) of_buffers: Vec<(usize, usize)>,
}

/// Returns the place of the arena that holds intermediate values on `place`. Pinned ones go in the CPU's arena, since
/// the caller never sees them.
pub(in crate::graph) fn arena_place(place: Place) -> Place {
    if place.is_host() { Place::Cpu } else { place }
}

/// The span of nodes, by their indices in the graph, during which a buffer holds a value that is needed.
#[derive(Clone, Copy)]
struct LiveRange {
    first: usize,
    last: usize,
    /// The last node that may overlap in time with a use of the buffer, on any stream. The bytes are reserved up to it.
    last_unordered: usize,
}

pub(super) fn plan(graph: &Graph, schedule: &Schedule) -> Result<Offsets> {
    let live_ranges = live_ranges(graph, schedule);
    let buffer = |number: usize| &graph.buffers.0[number].placeholder;
    let mut numbers: Vec<_> =
        (0..live_ranges.len()).filter(|&number| live_ranges[number].is_some()).collect();
    numbers.sort_by_key(|&number| Reverse(buffer(number).size()));

    // The first device always gets an arena, even an empty one: its access history orders successive runs of the plan.
    let home = schedule.streams.first().map(|stream| stream.place);
    let mut places: Vec<_> = home.into_iter().collect();
    for place in numbers.iter().map(|&number| arena_place(buffer(number).place())) {
        places.extend((!places.contains(&place)).then_some(place));
    }
    let (mut arenas, mut of_buffers) = (Vec::new(), vec![(0, 0); live_ranges.len()]);
    for (arena, place) in places.into_iter().enumerate() {
        let alignment = if place.is_host() { 64 } else { 256 };
        let (mut taken, mut bytes) = (Occupancy::new(graph.nodes.len()), 0usize);
        let mut changes = vec![0i128; graph.nodes.len() + 1];
        for &number in numbers.iter().filter(|&&it| arena_place(buffer(it).place()) == place) {
            let (Some(live), size) = (live_ranges[number], buffer(number).size()) else { continue };
            let room = size.next_multiple_of(alignment);
            if bytes.checked_add(room).is_none() {
                return Err(Cause::OutOfMemory { place, bytes: usize::MAX }.into());
            }
            let offset = taken.take_lowest(live.first..=live.last_unordered, room);
            of_buffers[number] = (arena, offset);
            bytes = bytes.max(offset + room);
            changes[live.first] += size as i128;
            changes[live.last + 1] -= size as i128;
        }
        let alive = changes.into_iter().scan(0, |alive, change| {
            *alive += change;
            Some(*alive as usize)
        });
        arenas.push(Arena { place, bytes, most_alive: alive.max().unwrap_or(0) });
    }
    Ok(Offsets { arenas: arenas.into(), of_buffers })
}

fn live_ranges(graph: &Graph, schedule: &Schedule) -> Vec<Option<LiveRange>> {
    let mut by_stream = vec![Vec::new(); schedule.streams.len()];
    schedule.slots.iter().enumerate().for_each(|(index, slot)| {
        slot.stream.into_iter().for_each(|stream| by_stream[stream].push(index))
    });
    let last_unordered = |index: usize| {
        let stream = schedule.slots[index].stream?;
        let is_unordered = |&other: &usize| !schedule.slots[other].follows(stream, index);
        let unordered = |all: &Vec<usize>| all[..all.partition_point(is_unordered)].last().copied();
        by_stream.iter().filter_map(unordered).max()
    };

    let (jumps, mut loops) = (jumps(&graph.nodes), Vec::new());
    let mut live_ranges: Vec<Option<LiveRange>> = vec![None; graph.buffers.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        match node.as_mark() {
            Some(Mark::Loop) => loops.push(index),
            Some(Mark::Repeat) => _ = loops.pop(),
            _ => {}
        }
        let in_arena = |operand: &&Tensor| matches!(graph.buffers.home(operand), Home::Arena);
        for operand in node.operands().filter(in_arena) {
            let new = LiveRange { first: index, last: index, last_unordered: index };
            let live = live_ranges[operand.buffer()].get_or_insert(new);
            // A buffer from before a loop must stay live through all of the loop's iterations.
            let outermost = loops.iter().find(|&&start| start > live.first);
            let last = outermost.map_or(index, |&start| jumps[start]);
            let unordered = last_unordered(index).filter(|_| !operand.site().is_host());
            live.last = live.last.max(last);
            live.last_unordered = live.last_unordered.max(live.last).max(unordered.unwrap_or(0));
        }
    }
    live_ranges
}

/// Which bytes of an arena are taken while which of the graph's nodes run. It is a segment tree over the nodes'
/// indices, so that finding room for a buffer need not look at every other buffer that is live with it.
struct Occupancy {
    leaves: usize,
    /// Each tree entry covers a range of graph nodes. For each entry, `throughout` has the byte ranges that were
    /// reserved for all of its nodes at once. `sometimes` has those, and also the ones reserved at its descendants.
    throughout: Vec<Spans>,
    sometimes: Vec<Spans>,
}

/// Byte ranges that are sorted, and neither overlap nor touch.
#[derive(Clone, Default)]
struct Spans(Vec<Range<usize>>);

impl Occupancy {
    fn new(nodes: usize) -> Self {
        let leaves = nodes.next_power_of_two();
        let empty = vec![Spans::default(); 2 * leaves];
        Self { leaves, throughout: empty.clone(), sometimes: empty }
    }

    /// Reserves the arena's lowest gap of `bytes` that is free while the graph nodes `during` run. Returns its offset.
    fn take_lowest(&mut self, during: RangeInclusive<usize>, bytes: usize) -> usize {
        let met = self.ranges_that_meet(&during);
        let spans = met.iter().flat_map(|&(at, is_inside)| {
            &if is_inside { &self.sometimes[at] } else { &self.throughout[at] }.0
        });
        let mut spans: Vec<_> = spans.collect();
        spans.sort_unstable_by_key(|span| span.start);
        let offset = spans.into_iter().fold(0, |offset, span| {
            if span.start < offset + bytes { span.end.max(offset) } else { offset }
        });
        for (at, is_inside) in met.into_iter().filter(|_| bytes > 0) {
            self.sometimes[at].add(offset..offset + bytes);
            if is_inside {
                self.throughout[at].add(offset..offset + bytes);
            }
        }
        offset
    }

    /// Returns the segment tree's entries to visit for the range of graph nodes `during`: the largest entries that lie
    /// inside the range, each paired with `true`, and all their ancestors, each paired with `false`.
    fn ranges_that_meet(&self, during: &RangeInclusive<usize>) -> Vec<(usize, bool)> {
        let (mut met, mut open) = (Vec::new(), vec![(1, 0, self.leaves)]);
        while let Some((at, start, len)) = open.pop() {
            if start <= *during.end() && *during.start() < start + len {
                let is_inside = during.contains(&start) && during.contains(&(start + len - 1));
                met.push((at, is_inside));
                if !is_inside {
                    open.extend([(2 * at, start, len / 2), (2 * at + 1, start + len / 2, len / 2)]);
                }
            }
        }
        met
    }
}

impl Spans {
    fn add(&mut self, new: Range<usize>) {
        let met = self.0.partition_point(|span| span.end < new.start)
            ..self.0.partition_point(|span| span.start <= new.end);
        let joined = self.0[met.clone()]
            .iter()
            .fold(new, |joined, span| joined.start.min(span.start)..joined.end.max(span.end));
        self.0.splice(met, [joined]);
    }
}
