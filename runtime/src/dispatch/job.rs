//! Queues a reference kernel on a device that runs host code, such as `sim`.

use std::borrow::Cow;
use std::iter::zip;
use std::sync::mpsc;

use super::run::Operands;
use crate::device::{Job, Native, Span};
use crate::error::{Error, Result};
use crate::kernel::erased::{Group, Groups, Slot, Unallocated};
use crate::memory::Work;
use crate::meta::Meta;
use crate::shape::Strides;
use crate::tensor::{Parts, Source, Tensor};
use crate::transform::{View, ViewMut};

/// A kernel with its attributes.
pub(super) type Detached = Box<dyn Fn(&mut Operands<'_>) -> Result<()> + Send>;

/// A kernel's call without its bytes, which it gets when the stream comes to it.
struct Deferred {
    code: Detached,
    inputs: Groups<Parts<Input>>,
    outputs: Groups<Output>,
}

enum Input {
    MetaOnly(Meta),
    Read(Geometry),
}

enum Output {
    Alias,
    Written(Geometry),
    /// The kernel makes it on the host, from where it is delivered.
    Unsized(Unallocated),
}

/// How a tensor lies in its span.
struct Geometry {
    meta: Meta,
    strides: Strides,
    origin: usize,
}

/// Waits for the kernel only if it decides the size of an output.
pub(super) fn queue(work: Work, operands: &mut Operands<'_>, code: Detached) -> Result<()> {
    let waits = unsized_slots(operands).next().is_some();
    if waits {
        for source in operands.sources() {
            if let Source::Tracked(tensor) = source {
                tensor.block().await_contents()?;
            }
        }
    }
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    let mut deferred = Deferred {
        code,
        inputs: defer_inputs(operands, &mut reads)?,
        outputs: defer_outputs(operands, &mut writes),
    };
    let (sender, receiver) = mpsc::channel();
    let job = Job::new(work.reporter(), reads, writes, move |reads, writes| {
        let outcome = deferred.run(reads, writes);
        let _ = sender.send(outcome.clone().map(|()| deferred.outputs));
        outcome
    });
    work.submit(|work| work.device().driver.launch(work.stream(), job))?;
    if !waits {
        return Ok(());
    }

    let outputs = receiver.recv().map_err(|_| Error::faulty("the device dropped the kernel"))??;
    let results = outputs.into_iter().flat_map(Group::into_items);
    let results =
        results.filter_map(|it| if let Output::Unsized(it) = it { Some(it) } else { None });
    zip(unsized_slots(operands), results).for_each(|(slot, result)| *slot = result);
    Ok(())
}

fn unsized_slots<'s>(operands: &'s mut Operands<'_>) -> impl Iterator<Item = &'s mut Unallocated> {
    let slots = operands.outputs.iter_mut().flat_map(Group::items_mut);
    slots.filter_map(
        |slot| if let Slot::Unsized(output) = slot { Some(&mut **output) } else { None },
    )
}

fn defer_inputs<'v>(
    operands: &Operands<'v>,
    reads: &mut Vec<Span<'v, Native>>,
) -> Result<Groups<Parts<Input>>> {
    let mut defer = |source: &Source<'v>| match source {
        Source::Cpu(view) => Ok(Input::MetaOnly(view.meta().clone())),
        Source::Tracked(tensor) => Ok(Input::Read(Geometry::of(tensor, reads))),
    };
    operands
        .inputs
        .iter()
        .map(|group| group.as_ref().try_map(|it| it.try_map(&mut defer)))
        .collect()
}

fn defer_outputs<'v>(
    operands: &Operands<'v>,
    writes: &mut Vec<Span<'v, Native>>,
) -> Groups<Output> {
    let mut defer = |slot: &Slot<'v>| match slot {
        Slot::Alias => Output::Alias,
        Slot::Device(tensor) => Output::Written(Geometry::of(tensor, writes)),
        Slot::Unsized(output) => Output::Unsized(output.on_cpu()),
        Slot::Memory(_) => unreachable!("a kernel on a device has its outputs there"),
    };
    operands.outputs.iter().map(|group| group.as_ref().map(&mut defer)).collect()
}

impl Geometry {
    fn of<'v>(tensor: &'v Tensor, spans: &mut Vec<Span<'v, Native>>) -> Self {
        let elements = tensor.elements();
        spans.push(elements.span);
        Self {
            meta: tensor.meta().clone(),
            strides: elements.strides.into(),
            origin: elements.origin,
        }
    }
}

impl Deferred {
    /// The bytes come in the order in which the spans were listed.
    fn run(&mut self, reads: &[&[u8]], writes: &mut [&mut [u8]]) -> Result<()> {
        const LISTED: &str = "the device gives bytes for each span";
        let (mut reads, mut writes) = (reads.iter(), writes.iter_mut());
        let inputs = self.inputs.iter_mut().map(|group| {
            group.as_mut().map(|parts| {
                parts.map_mut(|input| match input {
                    Input::MetaOnly(meta) => Source::Cpu(View::of_meta(Cow::Borrowed(meta))),
                    Input::Read(Geometry { meta, strides, origin }) => {
                        let bytes = reads.next().expect(LISTED);
                        Source::Cpu(View {
                            meta: Cow::Borrowed(meta),
                            strides,
                            bytes,
                            origin: *origin,
                        })
                    }
                })
            })
        });
        let outputs = self.outputs.iter_mut().map(|group| {
            group.as_mut().map(|output| match output {
                Output::Alias => Slot::Alias,
                Output::Unsized(output) => Slot::Unsized(output),
                Output::Written(Geometry { meta, strides, origin }) => Slot::Memory(ViewMut {
                    meta: Cow::Borrowed(meta),
                    strides: Cow::Borrowed(strides),
                    bytes: writes.next().expect(LISTED),
                    origin: *origin,
                }),
            })
        });
        (self.code)(&mut Operands { inputs: inputs.collect(), outputs: outputs.collect() })
    }
}
