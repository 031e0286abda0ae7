//! What one thread needs to run a plan: arenas, streams, and the device's recordings.

use std::collections::BTreeSet;

use super::commands::Commands;
use super::scope::ReplayScope;
use super::segments::Segment;
use super::{Bindings, Replayer};
use crate::device::{Context, Native, Recorded, Span, Stream};
use crate::error::{Error, Result};
use crate::graph::ir::{Node, Operand};
use crate::memory::{Allocator, Holder, Locks, Sequencer, Work};
use crate::profile::log;
use crate::profile::timeline::Label;
use crate::tensor::Tensor;

/// The alignment in bytes that a recording's vector loads need of the caller's tensors. A run with a tensor that is
/// less aligned queues the segment's steps one by one.
const MOVING_ALIGNMENT: usize = 16;

pub(super) struct Instance {
    pub(super) arenas: Vec<Holder>,
    /// The streams on which this instance runs the plan, except the first, which is the caller's current stream.
    pub(super) branches: Vec<Stream>,
    /// For each segment (a stretch of recordable nodes), its recording, or `None` if it must be queued step by step.
    pub(super) recordings: Vec<Option<Recording>>,
    /// The memory outside the plan that recorded kernels use, such as scratch. It must live as long as the recordings.
    pub(super) kept: Vec<Holder>,
    /// The streams that the recordings were made on. No other instance may record on them, since a library such as
    /// cuBLAS has one workspace per stream, and two recordings that shared a workspace could not run at the same time.
    recorded_on: Vec<Stream>,
}

pub(super) struct Recording {
    device: &'static Context,
    recorded: Recorded,
    /// The numbers of the input and output buffers that the recording uses, whose addresses are patched at each launch.
    moving: Vec<usize>,
}

/// Returns a tensor that is laid out like the operand `model`, in new uninitialised memory of its buffer's size.
pub(in crate::graph) fn allocated_like(model: &Tensor) -> Result<Tensor> {
    Ok(model.rebased(&Holder::new(&Allocator::of(model.site())?, model.capacity())?, 0))
}

impl Instance {
    pub(super) fn new(replayer: &Replayer, arenas: Vec<Holder>) -> Result<Self> {
        let branches = replayer.schedule.streams.iter().skip(1).map(|it| Stream::new(it.place));
        let mut instance = Self {
            arenas,
            branches: branches.collect::<Result<_>>()?,
            recordings: replayer.segments.iter().map(|_| None).collect(),
            kept: Vec::new(),
            recorded_on: Vec::new(),
        };
        if !replayer.segments.is_empty() {
            instance.record(replayer).unwrap_or_else(|cause| replayer.note_unrecorded(cause));
        }
        Ok(instance)
    }

    fn memory(&self) -> impl Iterator<Item = &Holder> {
        self.arenas.iter().chain(&self.kept)
    }

    /// Has the device record each segment, a stretch of recordable nodes. An error only leaves a segment unrecorded: a
    /// kernel that fails here fails again, and is reported, when a run queues it.
    fn record(&mut self, replayer: &Replayer) -> Result<()> {
        let streams = replayer.schedule.streams.iter().map(|it| Stream::for_recording(it.place));
        self.recorded_on = streams.collect::<Result<_>>()?;

        // The recording is made on fresh tensors shaped like the inputs and outputs. The caller's could overlap, and
        // the device could then not tell which tensor a recorded address belongs to, which it must know to patch it.
        let [inputs, outputs] = [&replayer.graph.inputs, &replayer.graph.outputs]
            .map(|all| all.iter().map(allocated_like).collect::<Result<Vec<_>>>());
        let (inputs, outputs, arenas) = (inputs?, &outputs?, &self.arenas);
        let bindings = Bindings { replayer, arenas, inputs: &Vec::from_iter(&inputs), outputs };
        for (segment, slot) in replayer.segments.iter().zip(&mut self.recordings) {
            match record(bindings, &self.recorded_on, segment) {
                Ok((recording, kept)) => {
                    *slot = Some(recording);
                    self.kept.extend(kept);
                }
                Err(cause) => replayer.note_unrecorded(cause),
            }
        }
        Ok(())
    }
}

impl Replayer {
    fn note_unrecorded(&self, cause: Error) {
        log::unrecorded(self.schedule.streams[0].place, &cause);
        self.recording_failure.get_or_init(|| cause);
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.recordings.iter().any(Option::is_some) {
            // The recordings must outlast their launches, so this waits. An error means that the device is lost.
            let mut blocks = self.memory().filter_map(Holder::tracked);
            let _ = blocks.try_for_each(|it| it.block_until_unused());
        }
    }
}

/// Has the device record the nodes of `segment`, and returns the recording with the scratch memory that it needs.
fn record(
    bindings: Bindings<'_>,
    streams: &[Stream],
    segment: &Segment,
) -> Result<(Recording, Vec<Holder>)> {
    let (graph, device) = (&bindings.replayer.graph, streams[0].queue().device);
    let nodes = &graph.nodes[segment.nodes.clone()];
    let operands = nodes.iter().flat_map(Node::operands);
    let moving = operands.filter(|it| it.numel() > 0 && graph.buffers.home(it).moves());
    let moving = Vec::from_iter(moving.map(Operand::buffer).collect::<BTreeSet<_>>());

    let mut kept = Vec::new();
    let mut issue = || {
        let holders = bindings.arenas.iter().chain(bindings.outside().map(|it| it.0));
        let sequencer = Sequencer::recording(streams[0].queue(), holders.map(Holder::id).collect());
        let mut scope = ReplayScope::enter(streams, sequencer);
        Commands::new(bindings, Locks::acquire([]).lend(), Some(&mut scope))
            .queue_segment(segment)?;
        kept = scope.into_kept()?;
        Ok(())
    };
    let used = [&0].into_iter().chain(&segment.branches);
    let natives: Vec<_> = used.map(|&stream| &*streams[stream].queue().native).collect();
    let (spans, has_vendor) = (spans(bindings, &moving), nodes.iter().any(Node::calls_library));
    let recorded = device.driver.record_work(&natives, spans, has_vendor, &mut issue)?;
    Ok((Recording { device, recorded, moving }, kept))
}

fn spans<'a>(bindings: Bindings<'a>, buffers: &[usize]) -> Vec<Span<'a, Native>> {
    let span = |&number: &usize| {
        let ((holder, start), size) =
            (bindings.of(number), bindings.replayer.graph.buffers.0[number].placeholder.size());
        holder.tracked().expect("a segment is on a device").span(start..start + size)
    };
    buffers.iter().map(span).collect()
}

impl Recording {
    pub(super) fn suits(&self, bindings: Bindings<'_>) -> bool {
        self.moving.iter().all(|&number| bindings.of(number).1.is_multiple_of(MOVING_ALIGNMENT))
    }

    pub(super) fn launch(&mut self, bindings: Bindings<'_>) -> Result<()> {
        let (driver, moving) = (&*self.device.driver, spans(bindings, &self.moving));
        Work::new(self.device, Label::Kernel("graph"))
            .submit(|work| (self.recorded)(driver, work.stream(), moving, &work.reporter()))
    }
}
