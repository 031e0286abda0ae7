//! Runs one node, with the same kernels and copies as an eager call.

use std::borrow::Cow;
use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

use crate::dispatch::{Code, Operands};
use crate::distributed::{self, Pending};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::ir::{Action, Node, Operand};
use crate::kernel::erased::{Group, Slot};
use crate::memory::{Access, DisjointBorrows, Holder, Loans, Locks};
use crate::place::Place;
use crate::shape::Layout;
use crate::tensor::{NewTensor, Parts, Source, Target, Tensor, transfer};
use crate::transform::View;
use crate::{profile, random};

/// For a buffer's number, its holder and where in that it starts.
pub(super) type Locate<'a> = dyn Fn(usize) -> (&'a Holder, usize) + 'a;

/// Runs `node` outside any plan. Each of its buffers is all of a holder.
pub(in crate::graph) fn run_alone<'a>(
    node: &Node,
    holder: impl Fn(usize) -> &'a Holder + 'a,
) -> Result<()> {
    let claim = |(operand, is_written): (&Tensor, bool)| {
        (holder(operand.buffer()), if is_written { Access::Write } else { Access::Read })
    };
    let mut locks = Locks::acquire(node.accesses().map(claim));
    run(node, &move |number| (holder(number), 0), &mut locks.lend())
}

pub(super) fn run(node: &Node, locate: &Locate<'_>, loans: &mut Loans<'_>) -> Result<()> {
    if let Action::Collective(..) = node.action {
        return finish(node, start(node, locate, loans)?, locate, loans);
    }
    timed(node, || lend(node, locate, loans, |node, mut lender| lender.run(node)))
}

/// Starts a collective. Other ranks read its input when they come to it, so that cannot stay in the arena.
pub(super) fn start(node: &Node, locate: &Locate<'_>, loans: &mut Loans<'_>) -> Result<Pending> {
    let Action::Collective(collective, group) = &node.action else {
        unreachable!("it is a collective")
    };
    let own = lend(node, locate, loans, |node, mut lender| {
        let x = node.ends().0;
        NewTensor::copy_of(
            &lender.source(x),
            x.site(),
            x.dtype(),
            Layout::RowMajor.strides(x.dims()),
        )
    });
    own.and_then(|own| distributed::start(*collective, group, own.into_tensor()))
        .map_err(|error| error.in_op(node.name()))
}

/// Waits for a collective, and writes its result.
pub(super) fn finish(
    node: &Node,
    pending: Pending,
    locate: &Locate<'_>,
    loans: &mut Loans<'_>,
) -> Result<()> {
    timed(node, || {
        let result = pending.wait()?;
        let locks = Locks::acquire([(result.known_holder(), Access::Read)]);
        lend(node, locate, loans, |node, mut lender| {
            transfer(&result.source_in(&locks), lender.target(node.ends().1))
        })
    })
}

fn timed(node: &Node, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let started = profile::start_call();
    body().map_err(|error| error.in_op(node.name()))?;
    if let (Some(started), Some((operand, _))) = (started, node.accesses().last()) {
        profile::finish_call(node.name(), operand.site(), started);
    }
    Ok(())
}

/// Reads the condition of a mark, and so waits for it.
pub(super) fn condition(mark: &Node, locate: &Locate<'_>, loans: &mut Loans<'_>) -> Result<bool> {
    lend(mark, locate, loans, |mark, mut lender| {
        let condition = &mark.inputs[0].items()[0];
        let strides = Layout::RowMajor.strides(condition.dims());
        NewTensor::copy_of(&lender.source(condition), Place::Cpu, DType::Bool, strides)?
            .into_tensor()
            .to_scalar()
    })
}

fn lend<R>(
    node: &Node,
    locate: &Locate<'_>,
    loans: &mut Loans<'_>,
    body: impl for<'a> FnOnce(&'a Node, Lender<'a>) -> R,
) -> R {
    let bind = |(operand, _): (&Tensor, bool)| {
        let ((holder, start), (window, origin)) = (locate(operand.buffer()), operand.window());
        let bound = match holder.is_on_cpu() {
            true => Bound::Cpu(holder.id(), start + window.start..start + window.end, origin),
            false => Bound::Tracked(operand.rebased(holder, start as isize)),
        };
        (std::ptr::from_ref(operand), bound)
    };
    let operands: SmallVec<[_; 8]> = node.accesses().map(bind).collect();
    let writes = operands[node.reads().count()..].iter().filter_map(|(_, bound)| {
        if let Bound::Cpu(id, window, _) = bound { Some((*id, window.clone())) } else { None }
    });
    body(
        node,
        Lender {
            borrows: DisjointBorrows::new(loans.all_mut(), writes),
            operands: &operands,
            next: 0,
        },
    )
}

/// Where an operand is.
enum Bound {
    /// The id of its holder, its window there, and its origin in that.
    Cpu(usize, Range<usize>, usize),
    Tracked(Tensor),
}

/// Gives the operands of one node their memory.
struct Lender<'a> {
    borrows: DisjointBorrows<'a>,
    operands: &'a [(*const Tensor, Bound)],
    /// They are nearly always asked for in order, so the search starts here.
    next: usize,
}

impl<'a> Lender<'a> {
    fn run(&mut self, node: &'a Node) -> Result<()> {
        match &node.action {
            Action::Call(call) => {
                let inputs = call.op.kernel_inputs().into_iter().map(|index| &node.inputs[index]);
                let mut operands = self.operands(node, inputs);
                let mut run = || operands.run_op(call.op, &call.attrs, &call.choice, call.has_work);
                call.choice.policy.scope(|| match call.generator {
                    Some(generator) => random::starting_at(generator, run),
                    None => run(),
                })
            }
            Action::Chain(chain, choice) => self.operands(node, node.inputs.iter()).run(
                node.name(),
                choice,
                Some(Code::Chain(chain)),
            ),
            Action::Copy | Action::AddressCopy => {
                transfer(&self.source(node.ends().0), self.target(node.ends().1))
            }
            Action::Collective(..) | Action::Mark(_) => unreachable!("it has no kernel"),
        }
    }

    fn operands(
        &mut self,
        node: &'a Node,
        inputs: impl Iterator<Item = &'a Group<Tensor>>,
    ) -> Operands<'a> {
        let is_overwritten = |input: &Tensor| {
            node.is_elementwise() && node.writes().any(|output| output.is_shared_with(input))
        };
        let inputs = inputs.map(|group| match group {
            Group::One(input) if is_overwritten(input) => Group::Absent,
            _ => group.as_ref().map(|input| self.argument(input)),
        });
        let inputs = inputs.collect();
        let mut slot = |output: &'a Tensor| {
            if output.is_initialized() { self.target(output).into() } else { Slot::Alias }
        };
        Operands {
            inputs,
            outputs: node.outputs.iter().map(|group| group.as_ref().map(&mut slot)).collect(),
        }
    }

    fn argument(&mut self, input: &'a Tensor) -> Parts<Source<'a>> {
        if !input.is_initialized() {
            return Parts::Dense(Source::Cpu(View::of_meta(Cow::Borrowed(input.meta()))));
        }
        input.parts().map_mut(|part| self.source(part))
    }

    fn source(&mut self, operand: &'a Tensor) -> Source<'a> {
        match self.find(operand) {
            Bound::Cpu(id, window, origin) => {
                Source::Cpu(operand.view_of_window(self.borrows.read(*id, window.clone()), *origin))
            }
            Bound::Tracked(tensor) => Source::Tracked(tensor),
        }
    }

    fn target(&mut self, operand: &'a Tensor) -> Target<'a> {
        match self.find(operand) {
            Bound::Cpu(id, window, origin) => Target::Cpu(
                operand.view_mut_of_window(self.borrows.write(*id, window.clone()), *origin),
            ),
            Bound::Tracked(tensor) => Target::Tracked(tensor),
        }
    }

    fn find(&mut self, operand: &Tensor) -> &'a Bound {
        let (before, after) = self.operands.split_at(self.next);
        let mut all = zip(self.next.., after).chain(zip(0.., before));
        let (index, (_, bound)) = all
            .find(|(_, (own, _))| std::ptr::eq(*own, operand))
            .expect("it is an operand of the node");
        self.next = index + 1;
        bound
    }
}
