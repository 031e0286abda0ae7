//! Walks a plan's nodes for one run: queues each on its stream, with its events, and follows branches and loops.

use std::ops::Range;
use std::rc::Rc;

use super::instance::Recording;
use super::node::{Locate, ReadyNode};
use super::scope::{Event, ReplayScope};
use super::segments::Segment;
use super::{Bindings, Launches};
use crate::distributed::Pending;
use crate::error::Result;
use crate::graph::ir::{Action, Home, Mark, Node, Operand};
use crate::memory::Loans;
use crate::profile;
use crate::tensor::Tensor;

pub(super) struct Commands<'a, 'e> {
    bindings: Bindings<'a>,
    loans: Loans<'a>,
    /// This run's streams, and the status of the work on each. It is `None` if the plan runs on the host alone.
    scope: Option<&'a mut ReplayScope<'e>>,
    /// For each node, the event that was last recorded after it.
    events: Vec<Option<Rc<Event>>>,
    /// The collectives on host memory that run in the background, until a node needs their results.
    in_flight: Vec<(&'a Node, &'a ReadyNode, Pending)>,
    launches: Launches,
}

impl<'a, 'e> Commands<'a, 'e> {
    pub(super) fn new(
        bindings: Bindings<'a>,
        loans: Loans<'a>,
        scope: Option<&'a mut ReplayScope<'e>>,
    ) -> Self {
        let schedule = &bindings.replayer.schedule;
        let events = vec![None; if schedule.streams.len() > 1 { schedule.slots.len() } else { 0 }];
        let (in_flight, launches) = Default::default();
        Self { bindings, loans, scope, events, in_flight, launches }
    }

    /// Runs all the plan's nodes. `recordings` has an item for each stretch of nodes that a device can record.
    pub(super) fn run_all(self, recordings: &mut [Option<Recording>]) -> Result<Launches> {
        let nodes = 0..self.bindings.replayer.graph.nodes.len();
        self.run(0, nodes, recordings).map(|(_, launches)| launches)
    }

    /// Runs from node `index` until the next node is not among `nodes`, and returns the index of that one.
    pub(super) fn run(
        mut self,
        mut index: usize,
        nodes: Range<usize>,
        recordings: &mut [Option<Recording>],
    ) -> Result<(usize, Launches)> {
        let replayer = self.bindings.replayer;
        while nodes.contains(&index) {
            let segment = replayer.segments.binary_search_by_key(&index, |it| it.nodes.start);
            if let Ok(number) = segment {
                self.run_segment(&replayer.segments[number], recordings[number].as_mut())?;
                index = replayer.segments[number].nodes.end;
                continue;
            }
            self.wait(index, replayer.schedule.slots[index].stream, 0..index)?;
            let node = &replayer.graph.nodes[index];
            self.finish_collectives(|result| node.operands().any(|it| it.is_shared_with(result)))?;
            // After a jump, the run resumes just past the target mark. That mark's waits are omitted, since they are
            // for nodes that were skipped.
            let jumps = match node.as_mark() {
                Some(Mark::If | Mark::While) => !self.on_stream(index, ReadyNode::condition)?,
                Some(mark) => matches!(mark, Mark::Else | Mark::Repeat),
                None if matches!(node.action, Action::Collective(..))
                    && node.ends().1.site().is_host() =>
                {
                    let pending = self.on_stream(index, ReadyNode::start_collective)?;
                    self.in_flight.push((node, &replayer.steps[index], pending));
                    false
                }
                None => self.on_stream(index, ReadyNode::run).map(|()| false)?,
            };
            index = if jumps { replayer.jumps[index] } else { index };
            self.record(index)?;
            index += 1;
        }
        // A collective on CPU tensors runs in the background until a node needs its result, so some may be unfinished.
        // All are waited for. A result for the arena is then dropped, since its bytes may hold another value by now.
        let is_outside = |it: &Tensor| !matches!(replayer.graph.buffers.home(it), Home::Arena);
        self.finish_collectives(is_outside)?;
        self.in_flight.into_iter().try_for_each(|(node, _, pending)| {
            pending.wait().map(drop).map_err(|error| error.in_op(node.name()))
        })?;
        Ok((index, self.launches))
    }

    fn finish_collectives(&mut self, is_due: impl Fn(&Tensor) -> bool) -> Result<()> {
        let (bindings, loans) = (self.bindings, &mut self.loans);
        let mut due = self.in_flight.extract_if(.., |(node, ..)| is_due(node.ends().1));
        due.try_for_each(|(_, step, pending)| {
            step.finish_collective(pending, &move |number| bindings.of(number), loans)
        })
    }

    /// Runs a stretch of recordable nodes: launches its recording, or else queues them one by one. Either way, other
    /// nodes see it as one piece of work on the plan's first stream.
    fn run_segment(&mut self, segment: &Segment, recording: Option<&mut Recording>) -> Result<()> {
        self.wait(segment.nodes.start, Some(0), 0..segment.nodes.start)?;
        // The recording is not used while a profile is active, since that times each step separately.
        let bindings = self.bindings;
        match recording.filter(|it| it.suits(bindings) && !profile::is_active()) {
            Some(recording) => {
                // `true` marks the launch as feeding the tensors that the run writes in place, so its failure can reach
                // them. Within the recording, only the steps that those tensors depend on pass a failure to them.
                self.scope().on(0, true, || recording.launch(bindings))?;
                self.launches.graphs += 1;
            }
            None => self.queue_segment(segment)?,
        }
        let end =
            segment.is_awaited_outside.then(|| self.scope().event(0)).transpose()?.map(Rc::new);
        self.events.get_mut(segment.nodes.clone()).unwrap_or_default().fill(end);
        Ok(())
    }

    /// Queues the nodes of `segment` one by one. Its side streams fork from the plan's first, and join it at the end.
    pub(super) fn queue_segment(&mut self, segment: &Segment) -> Result<()> {
        if !segment.branches.is_empty() {
            let start = self.scope().event(0)?;
            segment.branches.iter().try_for_each(|&branch| self.scope().wait(branch, &start))?;
        }
        for index in segment.nodes.clone() {
            let stream = self.bindings.replayer.schedule.slots[index].stream;
            self.wait(index, stream, segment.nodes.clone())?;
            self.on_stream(index, ReadyNode::run)?;
            self.record(index)?;
        }
        for &branch in &segment.branches {
            let end = self.scope().event(branch)?;
            self.scope().wait(0, &end)?;
        }
        Ok(())
    }

    fn scope(&mut self) -> &mut ReplayScope<'e> {
        self.scope.as_mut().expect("the plan has streams")
    }

    fn on_stream<R>(
        &mut self,
        index: usize,
        body: fn(&ReadyNode, &Locate<'_>, &mut Loans<'_>) -> R,
    ) -> R {
        let (bindings, loans) = (self.bindings, &mut self.loans);
        let mut body =
            || body(&bindings.replayer.steps[index], &move |number| bindings.of(number), loans);
        match (&mut self.scope, bindings.replayer.schedule.slots[index].stream) {
            (Some(scope), Some(stream)) => {
                self.launches.steps += 1;
                scope.on(stream, bindings.replayer.upstream.nodes[index], body)
            }
            _ => body(),
        }
    }

    /// Makes `stream` wait for the events that the schedule lists for node `index`, but only those of the nodes
    /// `among`. In a segment that is its own nodes, since a recording cannot wait for an outside event.
    fn wait(&mut self, index: usize, stream: Option<usize>, among: Range<usize>) -> Result<()> {
        let waits = &self.bindings.replayer.schedule.slots[index].waits;
        let (Some(scope), Some(stream)) = (&mut self.scope, stream) else { return Ok(()) };
        let sources = waits.iter().filter(|source| among.contains(source));
        sources.flat_map(|&it| &self.events[it]).try_for_each(|event| scope.wait(stream, event))
    }

    fn record(&mut self, index: usize) -> Result<()> {
        let slot = &self.bindings.replayer.schedule.slots[index];
        if let Some(stream) = slot.stream.filter(|_| slot.is_awaited) {
            self.events[index] = Some(Rc::new(self.scope().event(stream)?));
        }
        Ok(())
    }
}
