//! Calls the kernel: the CPU's at once, and a device's so that it queues its work.

use std::sync::Arc;

use smallvec::SmallVec;

use super::call::Call;
use super::choose::Choice;
use super::inputs::Inputs;
use super::op::Op;
use super::outputs::Output;
use super::{formula, job};
use crate::device::timeline::Label;
use crate::error::{Result, catching_panics};
use crate::kernel::chain::Chain;
use crate::kernel::elementwise::{self, Operand};
use crate::kernel::erased::{
    Argument, Arguments, Attr, Body, Frame, Group, Groups, Kernel, Slot, Strip,
};
use crate::memory::{Loans, Use, Work};
use crate::random;
use crate::tensor::{Parts, Source};

/// All the tensors that a kernel is called with.
pub(crate) struct Operands<'v> {
    /// Only an element-wise kernel has an absent one that the op requires: it is its own output.
    pub(crate) inputs: Groups<Argument<'v>>,
    pub(crate) outputs: Groups<Slot<'v>>,
}

/// What runs on them.
#[derive(Clone, Copy)]
pub(crate) enum Code<'a> {
    Kernel(&'static Kernel, &'a [&'a Attr<'a>]),
    Chain(&'a Arc<Chain>),
}

pub(super) fn run<'v>(
    call: &Call<'_>,
    choice: &Choice,
    has_work: bool,
    inputs: &'v mut Inputs<'_>,
    outputs: &'v mut [Group<Output<'_>>],
    mut loans: Loans<'v>,
) -> Result<()> {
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
    Operands { inputs: inputs.collect(), outputs }.run_op(call.op, call.attrs, choice, has_work)
}

impl Operands<'_> {
    /// `attrs` are the op's. Without work, the kernel is not called. On a device its outputs still
    /// inherit any failure.
    #[inline]
    pub(crate) fn run_op(
        &mut self,
        op: &Op,
        attrs: &[Attr<'_>],
        choice: &Choice,
        has_work: bool,
    ) -> Result<()> {
        let generator = (op.is_random && has_work).then(|| Attr::Generator(random::draw()));
        let mut attrs = op.kernel_params.attrs(attrs);
        attrs.extend(&generator);
        self.run(op.name, choice, has_work.then_some(Code::Kernel(choice.kernel, &attrs)))
    }

    /// Runs `code` where `choice` says.
    #[inline]
    pub(crate) fn run(
        &mut self,
        name: &'static str,
        choice: &Choice,
        code: Option<Code<'_>>,
    ) -> Result<()> {
        let Some(device) = choice.device else {
            return code.map_or(Ok(()), |code| self.call(code, None));
        };
        let work = Work::new(device, Label::Kernel(name));
        self.declare_uses(&work)?;
        match code {
            None => work.submit(|_| Ok(())),
            Some(code) if choice.runs_as_formula() => {
                let formula = match code {
                    Code::Kernel(kernel, attrs) => kernel.formula(attrs),
                    Code::Chain(chain) => chain.formula(),
                }?;
                work.submit(|work| formula::queue(work, &formula, self))
            }
            Some(code) if choice.is_host_code() => job::queue(work, self, code.detached()),
            Some(code) => work.submit(|work| self.call(code, Some(work))),
        }
    }

    fn call(&mut self, code: Code<'_>, work: Option<&Work>) -> Result<()> {
        match code {
            Code::Kernel(&Kernel { body: Body::General(body), .. }, attrs) => {
                body(Frame::new(work, Arguments::new(&self.inputs, attrs), &mut self.outputs))
            }
            Code::Kernel(&Kernel { body: Body::Elementwise(body, _), .. }, attrs) => self
                .in_strips(&|inputs, outputs, streams| {
                    body(Strip::new(inputs, attrs, outputs).prefetching(streams))
                }),
            Code::Chain(chain) => {
                self.in_strips(&|inputs, outputs, _| chain.run_strip(inputs, outputs))
            }
        }
    }

    fn in_strips(&mut self, body: &elementwise::StripBody<'_>) -> Result<()> {
        let inputs: SmallVec<[_; 4]> = self.inputs.iter().map(operand).collect();
        let outputs = self.outputs.iter_mut().flat_map(Group::items_mut);
        let mut outputs: SmallVec<[_; 2]> = outputs.filter_map(Slot::memory).collect();
        elementwise::run(body, &inputs, &mut outputs)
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

impl Code<'_> {
    /// The same host code, for another thread to run later.
    fn detached(self) -> job::Detached {
        match self {
            Self::Kernel(kernel, attrs) => {
                let attrs: Vec<_> = attrs.iter().map(|attr| attr.to_static()).collect();
                Box::new(move |operands| {
                    let attrs: Vec<_> = attrs.iter().collect();
                    catching_panics(format_args!("the kernel {}", kernel.origin), || {
                        operands.call(Code::Kernel(kernel, &attrs), None)
                    })
                })
            }
            Self::Chain(chain) => {
                let chain = Arc::clone(chain);
                Box::new(move |operands| operands.call(Code::Chain(&chain), None))
            }
        }
    }
}

fn operand<'a>(input: &'a Group<Argument<'_>>) -> Operand<'a> {
    match input {
        Group::One(Parts::Dense(Source::Cpu(view))) => Operand::View(view),
        _ => Operand::Output,
    }
}
