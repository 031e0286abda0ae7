//! Runs a plan on the caller's tensors.
//!
//! A run locks all that it uses once, and so acts as a whole, as one op does. Its steps are a command list.
//! Where the device can record work, stretches of them are recorded once, and each is then one launch.

mod commands;
mod instance;
mod node;
mod segments;

use parking_lot::Mutex;

use commands::Commands;
use instance::Instance;
pub(super) use node::run_alone;
use segments::Segment;

use super::ir::{Graph, Home, Operand, jumps};
use super::passes::{Offsets, Schedule};
use crate::device::Stream;
use crate::error::Result;
use crate::memory::enclosure::Enclosure;
use crate::memory::{Access, Holder, Locks, Use};
use crate::tensor::Tensor;

pub(super) struct Replayer {
    pub(super) graph: Graph,
    pub(super) schedule: Schedule,
    pub(super) offsets: Offsets,
    jumps: Vec<usize>,
    segments: Vec<Segment>,
    /// The buffers outside the arenas that a run uses, in order, each with whether one writes it.
    outside: Vec<(usize, bool)>,
    /// Those that no thread has at present.
    instances: Mutex<Vec<Instance>>,
}

/// Where each buffer is in one run.
#[derive(Clone, Copy)]
struct Bindings<'a> {
    replayer: &'a Replayer,
    arenas: &'a [Holder],
    inputs: &'a [&'a Tensor],
    outputs: &'a [Tensor],
}

impl Replayer {
    pub(super) fn new(graph: Graph, schedule: Schedule, offsets: Offsets) -> Result<Self> {
        let accesses = graph.nodes.iter().flat_map(|node| node.accesses());
        let outside =
            accesses.filter(|(operand, _)| !matches!(graph.buffers.home(operand), Home::Arena));
        // No node need write an empty output, but it too must show that the run has failed.
        let outputs = (0..graph.buffers.len())
            .filter(|&number| matches!(graph.buffers.0[number].home, Home::Output(_)));
        let mut outside: Vec<_> = outside
            .map(|(operand, is_written)| (operand.buffer(), is_written))
            .chain(outputs.map(|number| (number, true)))
            .collect();
        outside.sort_unstable_by_key(|&(number, is_written)| (number, !is_written));
        outside.dedup_by_key(|it| it.0);
        let (jumps, segments) = (jumps(&graph.nodes), segments::find(&graph, &schedule)?);
        let mut replayer = Self {
            graph,
            schedule,
            offsets,
            jumps,
            segments,
            outside,
            instances: Mutex::default(),
        };
        replayer.forget_unused();
        Ok(replayer)
    }

    /// A captured tensor that only dead nodes read need not be kept alive.
    fn forget_unused(&mut self) {
        for (number, buffer) in self.graph.buffers.0.iter_mut().enumerate() {
            if matches!(buffer.home, Home::Captured(..))
                && self.outside.binary_search_by_key(&number, |it| it.0).is_err()
            {
                buffer.home = Home::Arena;
            }
        }
    }

    /// Whether some node writes input `index`. The inputs are the first buffers.
    pub(super) fn writes(&self, index: usize) -> bool {
        self.outside.binary_search(&(index, true)).is_ok()
    }

    /// The captured holders that a run uses, each with whether it writes it.
    pub(super) fn captured(&self) -> impl Iterator<Item = (&Holder, bool)> {
        self.outside.iter().filter_map(|&(number, is_written)| {
            match &self.graph.buffers.0[number].home {
                Home::Captured(holder, _) => Some((holder, is_written)),
                _ => None,
            }
        })
    }

    /// The tensors have the forms of the plan, and none that is written overlaps another.
    pub(super) fn run(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
        let spare = self.instances.lock().pop();
        let mut instance = spare.map_or_else(|| Instance::new(self), Ok)?;
        let result = self.run_on(&mut instance, inputs, outputs);
        self.instances.lock().push(instance);
        result
    }

    fn run_on(
        &self,
        instance: &mut Instance,
        inputs: &[&Tensor],
        outputs: &[Tensor],
    ) -> Result<()> {
        let Instance { arenas, streams, recordings, kept } = instance;
        let bindings = Bindings { replayer: self, arenas, inputs, outputs };
        let uses = || bindings.uses().chain(kept.iter().map(|holder| (holder, Use::Replace)));
        let mut locks = Locks::acquire(uses().map(|(holder, kind)| {
            (holder, if kind == Use::Read { Access::Read } else { Access::Write })
        }));
        uses().filter(|it| it.1 != Use::Read).for_each(|(holder, _)| holder.count_write());
        let Some(first) = self.schedule.streams.first() else {
            return Commands::new(bindings, locks.lend(), None).run(recordings);
        };
        let streams: Vec<_> = [Stream::current(first.place)?]
            .into_iter()
            .chain(streams[1..].iter().cloned())
            .collect();
        let on_devices = uses()
            .filter(|(holder, _)| !holder.place().is_host())
            .map(|(holder, kind)| (holder.clone(), kind));
        let mut enclosure = Enclosure::open(&streams, on_devices.collect())?;
        Commands::new(bindings, locks.lend(), Some(&mut enclosure)).run(recordings)?;
        enclosure.complete();
        Ok(())
    }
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

    fn uses(self) -> impl Iterator<Item = (&'a Holder, Use)> {
        let outside = self.replayer.outside.iter().map(move |&(number, is_written)| {
            let kind = match self.replayer.graph.buffers.0[number].home {
                Home::Output(index) => self.outputs[index].overwrite(),
                _ if is_written => Use::Update,
                _ => Use::Read,
            };
            (self.of(number).0, kind)
        });
        self.arenas.iter().map(|arena| (arena, Use::Replace)).chain(outside)
    }
}
