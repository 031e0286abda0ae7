//! What one thread needs to run a plan: arenas, streams, and the device's recordings.

use std::collections::BTreeSet;

use super::commands::Commands;
use super::segments::Segment;
use super::{Bindings, Replayer};
use crate::device::timeline::Label;
use crate::device::{Context, Native, Recorded, Span, Stream};
use crate::error::Result;
use crate::graph::ir::Operand;
use crate::memory::enclosure::Enclosure;
use crate::memory::{Allocator, Holder, Locks, Work};
use crate::tensor::Tensor;

/// Kernels are recorded with the vector loads that memory at such a boundary allows.
const MOVING_ALIGNMENT: usize = 16;

pub(super) struct Instance {
    pub(super) arenas: Vec<Holder>,
    /// One for each stream of the plan. The first only serves to record on: a run has the caller's.
    pub(super) streams: Vec<Stream>,
    /// For each segment, unless it has to be queued step by step.
    pub(super) recordings: Vec<Option<Recording>>,
    /// The scratch memory of the recordings.
    pub(super) kept: Vec<Holder>,
}

pub(super) struct Recording {
    device: &'static Context,
    recorded: Recorded,
    /// The buffers that it uses of the caller's.
    moving: Vec<usize>,
}

impl Instance {
    pub(super) fn new(replayer: &Replayer) -> Result<Self> {
        let arenas = replayer
            .offsets
            .arenas
            .iter()
            .map(|arena| Holder::new(&Allocator::of(arena.place)?, arena.bytes));
        let stream = |(index, name): (usize, &crate::graph::StreamName)| {
            if index == 0 && replayer.segments.is_empty() {
                Stream::current(name.place)
            } else {
                Stream::new(name.place)
            }
        };
        let streams =
            replayer.schedule.streams.iter().enumerate().map(stream).collect::<Result<_>>()?;
        let mut instance = Self {
            arenas: arenas.collect::<Result<_>>()?,
            streams,
            recordings: Vec::new(),
            kept: Vec::new(),
        };
        if replayer.segments.is_empty() {
            return Ok(instance);
        }

        // The caller's tensors could overlap, and the device could then not tell which is which.
        let stand_in = |model: &Tensor| {
            Ok(model.rebased(&Holder::new(&Allocator::of(model.site())?, model.capacity())?, 0))
        };
        let [inputs, outputs] = [&replayer.graph.inputs, &replayer.graph.outputs]
            .map(|all| all.iter().map(stand_in).collect::<Result<Vec<_>>>());
        let (inputs, outputs) = (inputs?, outputs?);
        let bindings = Bindings {
            replayer,
            arenas: &instance.arenas,
            inputs: &inputs.iter().collect::<Vec<_>>(),
            outputs: &outputs,
        };
        for segment in &replayer.segments {
            // What a kernel fails with here, it fails with again when it is queued.
            let (recording, kept) =
                record(bindings, &instance.streams, segment).ok().flatten().unzip();
            instance.recordings.push(recording);
            instance.kept.extend(kept.into_iter().flatten());
        }
        Ok(instance)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(arena) =
            self.arenas.first().and_then(Holder::tracked).filter(|_| !self.recordings.is_empty())
        {
            // A device that cannot say that it is done is lost, and runs nothing more.
            let _ = arena.block_until_unused();
        }
    }
}

/// `None` if a kernel does what cannot be repeated without it.
fn record(
    bindings: Bindings<'_>,
    streams: &[Stream],
    segment: &Segment,
) -> Result<Option<(Recording, Vec<Holder>)>> {
    let (graph, device) = (&bindings.replayer.graph, streams[0].queue().device);
    let nodes = &graph.nodes[segment.nodes.clone()];
    let operands = nodes.iter().flat_map(|node| node.accesses()).map(|(operand, _)| operand);
    let moving: BTreeSet<_> = operands
        .filter(|it| it.numel() > 0 && graph.buffers.home(it).moves())
        .map(Operand::buffer)
        .collect();
    let moving: Vec<_> = moving.into_iter().collect();

    let mut kept = None;
    let mut issue = || {
        let mut enclosure = Enclosure::recording(streams, bindings.uses().map(|it| it.0));
        Commands::new(bindings, Locks::acquire([]).lend(), Some(&mut enclosure))
            .queue_segment(segment)?;
        kept = enclosure.into_kept();
        Ok(())
    };
    let natives: Vec<_> = [&0]
        .into_iter()
        .chain(&segment.branches)
        .map(|&stream| &*streams[stream].queue().native)
        .collect();
    let has_vendor_kernels = nodes.iter().any(|node| node.calls_library());
    let recorded = device.driver.record_work(
        &natives,
        spans(bindings, &moving),
        has_vendor_kernels,
        &mut issue,
    )?;
    Ok(kept.map(|kept| (Recording { device, recorded, moving }, kept)))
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
