//! Runs a plan on the caller's tensors.
//!
//! On the host, each step locks its own holders, as an eager op does. A run on a device only queues work, so it locks all
//! of its holders once, and is one piece of work in their access histories. Where the device can record work, *segments*,
//! which are runs of consecutive nodes, are recorded once, and each segment is then one launch.

mod arenas;
mod commands;
mod instance;
mod node;
mod scope;
mod segments;
mod stretches;

use std::sync::{Arc, OnceLock};

pub(super) use arenas::ArenaPool;
use commands::Commands;
use instance::Instance;
pub(super) use instance::allocated_like;
use node::ReadyNode;
pub(super) use node::run_alone;
use parking_lot::Mutex;
use scope::{PlannedUse, ReplayScope};
use segments::Segment;
use stretches::Stretch;

use super::ir::{Graph, Home, jumps};
use super::passes::{Offsets, Schedule};
use super::uses::{Upstream, Uses};
use crate::device::{Context, Stream, report_failed_writes};
use crate::distributed;
use crate::error::{Error, Result};
use crate::intercept;
use crate::memory::{Access, Holder, Locks, Update, Use};
use crate::place::Place;
use crate::tensor::Tensor;

pub(super) struct Replayer {
    pub(super) graph: Graph,
    pub(super) schedule: Schedule,
    pub(super) offsets: Offsets,
    /// For each node of the graph, its specialised kernel or copy, which needs only a run's memory.
    steps: Vec<ReadyNode>,
    jumps: Vec<usize>,
    segments: Vec<Segment>,
    /// The nodes that are locked for together, in order. It is empty if the plan has streams.
    stretches: Vec<Stretch>,
    /// The numbers of the buffers outside the arenas that a run uses, sorted, each with whether the run writes it.
    outside: Vec<(usize, bool)>,
    /// The nodes and buffers that feed the caller's tensors which the plan writes in place. Any failed step makes all
    /// of the run's outputs fail, but it makes those tensors fail only if the step is one of these nodes.
    upstream: Upstream,
    pool: Arc<ArenaPool>,
    pub(super) launches: Mutex<Launches>,
    pub(super) recording_failure: OnceLock<Error>,
}

/// Counts of the work that the runs of a [`Plan`](super::Plan) have launched on devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launches {
    /// The launches of recordings, such as CUDA graphs, each of which holds many steps.
    pub graphs: u64,
    /// The steps that were queued one by one.
    pub steps: u64,
}

/// The memory of one run of a plan, from which the holder and the offset of each of the graph's buffers are found.
#[derive(Clone, Copy)]
struct Bindings<'a> {
    replayer: &'a Replayer,
    arenas: &'a [Holder],
    inputs: &'a [&'a Tensor],
    outputs: &'a [Tensor],
}

impl Replayer {
    pub(super) fn new(
        graph: Graph,
        schedule: Schedule,
        offsets: Offsets,
        pool: Arc<ArenaPool>,
    ) -> Result<Self> {
        let home = |number: usize| &graph.buffers.0[number].home;
        let mut outside = stretches::outside(&graph, &graph.nodes);
        // Each output counts as written, even an empty one with no writer, so that reading it reports a failed run.
        let is_output = |number: usize| matches!(home(number), Home::Output(_));
        outside.retain(|it| !is_output(it.0));
        outside.extend((0..graph.buffers.len()).filter(|&it| is_output(it)).map(|it| (it, true)));
        outside.sort_unstable();
        let state = outside.iter().filter(|it| it.1 && !is_output(it.0)).map(|it| it.0).collect();

        let (uses, is_on_host) = (Uses::of(&graph), schedule.streams.is_empty());
        Ok(Self {
            stretches: if is_on_host { stretches::find(&graph, &uses) } else { Vec::new() },
            jumps: jumps(&graph.nodes),
            segments: segments::find(&graph, &schedule)?,
            upstream: uses.upstream(&graph.nodes, state, false),
            steps: graph.nodes.iter().map(ReadyNode::of).collect::<Result<_>>()?,
            graph,
            schedule,
            offsets,
            outside,
            pool,
            launches: Mutex::default(),
            recording_failure: OnceLock::new(),
        })
    }

    /// Whether some node writes the plan's input `index` in place. An input's index is also its buffer's number.
    pub(super) fn writes(&self, index: usize) -> bool {
        self.outside.binary_search(&(index, true)).is_ok()
    }

    /// The holders that a run uses without being passed them, such as weights, each with whether the run writes it.
    pub(super) fn captured(&self) -> impl Iterator<Item = (&Holder, bool)> {
        self.outside.iter().filter_map(|&(number, is_written)| {
            match &self.graph.buffers.0[number].home {
                Home::Captured(holder, _) => Some((holder, is_written)),
                _ => None,
            }
        })
    }

    /// The holders, such as weights, that were written after being folded into constants. If any, the plan is stale.
    pub(super) fn changed(&self) -> impl Iterator<Item = &Holder> {
        let baked = self.graph.baked.iter();
        baked.filter(|(holder, version)| holder.version() != *version).map(|it| &it.0)
    }

    /// Runs the plan, and returns `true`. It returns `false` without running if a tensor that was folded into a
    /// constant has [changed](Replayer::changed). `inputs` and `outputs` must have the plan's dims and strides, and
    /// none that is written may overlap another.
    pub(super) fn run(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<bool> {
        // With several ranks, an earlier failure must not stop this run: the others would hang in their collectives.
        if distributed::ranks() == 1 {
            report_earlier_failures(self.schedule.streams.iter().map(|stream| stream.place))?;
        }
        let result = self.pool.lend(self, |instance| match self.schedule.streams.first() {
            Some(first) => self.queue(first.place, instance, inputs, outputs),
            None => self.run_on_host(Bindings {
                replayer: self,
                arenas: &instance.arenas,
                inputs,
                outputs,
            }),
        });
        if intercept::is_any_active() {
            self.notify_interceptors(inputs, outputs);
        }
        result
    }

    /// Tells the interceptors of a run, as one step in which every written holder depends on every holder that is read.
    fn notify_interceptors(&self, inputs: &[&Tensor], outputs: &[Tensor]) {
        let reads = inputs.iter().filter_map(|input| input.differentiable_holder());
        let captured = self.captured().map(|it| it.0);
        let folded = self.graph.baked.iter().map(|it| &it.0);
        let written_inputs = (0..inputs.len()).filter(|&it| self.writes(it)).map(|it| inputs[it]);
        let writes = written_inputs.chain(outputs).filter_map(Tensor::differentiable_holder);
        let written_captures = self.captured().filter(|it| it.1).map(|it| it.0);
        let reads: Vec<_> = reads.chain(captured).chain(folded).collect();
        let writes: Vec<_> = writes.chain(written_captures).collect();
        intercept::notify(|it| it.on_replay(&reads, &writes));
    }

    fn run_on_host(&self, bindings: Bindings<'_>) -> Result<bool> {
        if self.changed().next().is_some() {
            return Ok(false);
        }
        let updated = bindings.outside().filter(|it| it.1 == Use::Update);
        let _update = Update::begin(updated.map(|it| it.0));
        let (mut index, mut is_irreversible) = (0, false);
        while index < self.graph.nodes.len() {
            let stretch =
                &self.stretches[self.stretches.partition_point(|it| it.nodes.end <= index)];
            let arenas = bindings.arenas.iter().map(|arena| (arena, true));
            let uses = arenas.chain(stretch.outside.iter().map(|it| (bindings.of(it.0).0, it.1)));
            let access = |is_written| if is_written { Access::Write } else { Access::Read };
            let mut locks = Locks::acquire(uses.clone().map(|it| (it.0, access(it.1))));
            // A step must not see a weight newer than the one that was folded, if the run can still avoid that.
            if stretch.reads_baked && !is_irreversible && self.changed().next().is_some() {
                return Ok(false);
            }
            is_irreversible |= stretch.is_irreversible;
            uses.filter(|it| it.1).for_each(|(holder, _)| holder.count_write());
            (index, _) = Commands::new(bindings, locks.lend(), None).run(
                index,
                stretch.nodes.clone(),
                &mut [],
            )?;
        }
        Ok(true)
    }

    /// Queues the plan on its streams, the first of which is the thread's current one on `home`.
    fn queue(
        &self,
        home: Place,
        instance: &mut Instance,
        inputs: &[&Tensor],
        outputs: &[Tensor],
    ) -> Result<bool> {
        let Instance { arenas, branches, recordings, kept, .. } = instance;
        let bindings = Bindings { replayer: self, arenas, inputs, outputs };
        let own = || arenas.iter().chain(&*kept).map(|holder| (holder, Use::Replace, None));
        let uses = || own().chain(bindings.outside().map(|(it, kind, at)| (it, kind, Some(at))));
        let mut locks = Locks::acquire(uses().map(|(holder, kind, _)| {
            (holder, if kind == Use::Read { Access::Read } else { Access::Write })
        }));
        // Folded weights are checked under the locks, so a run never mixes a weight's folded value with a newer one.
        if self.changed().next().is_some() {
            return Ok(false);
        }
        uses().filter(|it| it.1 != Use::Read).for_each(|(holder, ..)| holder.count_write());

        let streams: Vec<_> =
            [Stream::current(home)?].into_iter().chain(branches.iter().cloned()).collect();
        let planned = |(holder, kind, buffer): (&Holder, Use, Option<usize>)| {
            let home = buffer.map(|at| &self.graph.buffers.0[at].home);
            let is_output = matches!(home, Some(Home::Output(_)));
            let is_upstream = buffer.is_some_and(|at| self.upstream.buffers[at]);
            PlannedUse { holder: holder.clone(), kind, is_output, is_upstream }
        };
        let on_devices = uses().filter(|(holder, ..)| !holder.place().is_host()).map(planned);
        let mut scope = ReplayScope::open(&streams, on_devices.collect())?;
        let launched =
            Commands::new(bindings, locks.lend(), Some(&mut scope)).run_all(recordings)?;
        scope.complete();
        let mut total = self.launches.lock();
        total.graphs += launched.graphs;
        total.steps += launched.steps;
        Ok(true)
    }
}

impl Drop for Replayer {
    fn drop(&mut self) {
        self.pool.forget(self);
    }
}

/// Returns the error of an earlier in-place write on `places` that is already known to have failed. It does not wait.
/// Without this check, a loop that runs a plan and never reads a result on the host would never see the error.
pub(super) fn report_earlier_failures(places: impl Iterator<Item = Place>) -> Result<()> {
    places.filter(|place| !place.is_host()).try_for_each(|place| {
        Context::of(place)?.current_queue().poll().and_then(|()| report_failed_writes(place))
    })
}

impl<'a> Bindings<'a> {
    /// The holder of buffer `number`, and where in it the buffer starts.
    fn of(&self, number: usize) -> (&'a Holder, usize) {
        let given = |tensor: &'a Tensor| (tensor.known_holder(), tensor.window().0.start);
        match &self.replayer.graph.buffers.0[number].home {
            Home::Arena => {
                let (arena, offset) = self.replayer.offsets.of_buffers[number];
                (&self.arenas[arena], offset)
            }
            &Home::Input(index) => given(self.inputs[index]),
            &Home::Output(index) => given(&self.outputs[index]),
            Home::Captured(holder, _) => (holder, 0),
            Home::Folded(holder) => (holder, 0),
        }
    }

    /// Each holder outside the arenas, with whether the run reads, updates or wholly replaces it, and its buffer's
    /// number. The run takes its locks, and waits for earlier work, by this list.
    fn outside(self) -> impl Iterator<Item = (&'a Holder, Use, usize)> {
        self.replayer.outside.iter().map(move |&(number, is_written)| {
            let kind = match self.replayer.graph.buffers.0[number].home {
                Home::Output(index) => self.outputs[index].overwrite(),
                _ if is_written => Use::Update,
                _ => Use::Read,
            };
            (self.of(number).0, kind, number)
        })
    }
}
