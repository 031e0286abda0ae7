//! Calls the kernel: the CPU's at once, and a device's so that it queues its work.

use smallvec::SmallVec;

use super::call::Call;
use super::choose::Choice;
use super::inputs::Inputs;
use super::outputs::Output;
use super::{formula, job};
use crate::device::timeline::Label;
use crate::error::Result;
use crate::kernel::elementwise::{self, Operand};
use crate::kernel::erased::{Argument, Arguments, Attr, Body, Frame, Group, Groups, Slot};
use crate::memory::{Loans, Use, Work};
use crate::random;
use crate::tensor::{Parts, Source};

/// All that a kernel is called with.
pub(super) struct Operands<'v> {
    /// Only an element-wise kernel has an absent one that the op requires: it is its own output.
    pub(super) inputs: Groups<Argument<'v>>,
    pub(super) outputs: Groups<Slot<'v>>,
}

/// Without work, the kernel is not called. On a device its outputs still inherit any failure.
pub(super) fn run<'v>(
    call: &Call<'_>,
    choice: &Choice,
    has_work: bool,
    inputs: &'v mut Inputs<'_>,
    outputs: &'v mut [Group<Output<'_>>],
    mut loans: Loans<'v>,
) -> Result<()> {
    if !has_work && choice.device.is_none() {
        return Ok(());
    }
    let generator = (call.op.is_random && has_work).then(|| Attr::Generator(random::draw()));
    let mut attrs = call.op.kernel_params.attrs(call.attrs);
    attrs.extend(&generator);
    let outputs =
        outputs.iter_mut().map(|group| group.as_mut().map(|it| it.slot(&mut loans))).collect();
    let inputs = inputs.iter_mut().map(|group| match group {
        Group::One(Parts::Dense(input)) => {
            input.source(&mut loans).map_or(Group::Absent, |it| Group::One(Parts::Dense(it)))
        }
        _ => group.as_mut().map(|parts| {
            parts.map_mut(|part| {
                part.source(&mut loans).expect("only one dense tensor is overwritten")
            })
        }),
    });
    let mut operands = Operands { inputs: inputs.collect(), outputs };

    let Some(device) = choice.device else {
        return operands.call(choice.kernel.body, None, &attrs);
    };
    let work = Work::new(device, Label::Kernel(call.op.name));
    operands.declare_uses(&work)?;
    if !has_work {
        work.submit(|_| Ok(()))
    } else if choice.runs_as_formula() {
        work.submit(|work| formula::queue(work, choice.kernel, &operands, &attrs))
    } else if choice.is_host_code() {
        job::queue(work, choice.kernel, &mut operands, &attrs)
    } else {
        work.submit(|work| operands.call(choice.kernel.body, Some(work), &attrs))
    }
}

impl Operands<'_> {
    #[inline]
    pub(super) fn call(
        &mut self,
        body: Body,
        work: Option<&Work>,
        attrs: &[&Attr<'_>],
    ) -> Result<()> {
        match body {
            Body::General(body) => {
                body(Frame::new(work, Arguments::new(&self.inputs, attrs), &mut self.outputs))
            }
            Body::Elementwise(body, _) => {
                let inputs: SmallVec<[_; 3]> = self.inputs.iter().map(operand).collect();
                let outputs = self.outputs.iter_mut().flat_map(Group::items_mut);
                let mut outputs: SmallVec<[_; 2]> = outputs.filter_map(Slot::memory).collect();
                elementwise::run(body, &inputs, attrs, &mut outputs)
            }
        }
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Source<'_>> {
        self.inputs.iter().flat_map(Group::items).flat_map(Parts::all)
    }

    fn declare_uses(&self, work: &Work) -> Result<()> {
        for source in self.sources() {
            if let Source::Tracked(tensor) = source {
                work.uses(tensor.known_holder(), Use::Read)?;
            }
        }
        for slot in self.outputs.iter().flat_map(Group::items) {
            if let Slot::Device(tensor) = slot {
                work.uses(tensor.known_holder(), Use::Update)?;
            }
        }
        Ok(())
    }
}

fn operand<'a>(input: &'a Group<Argument<'_>>) -> Operand<'a> {
    match input {
        Group::One(Parts::Dense(Source::Cpu(view))) => Operand::View(view),
        _ => Operand::Output,
    }
}
