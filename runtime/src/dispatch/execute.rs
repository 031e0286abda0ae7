//! The steps of a call, in order.

use smallvec::SmallVec;

use super::call::Call;
use super::choose::choose;
use super::destination::{Destination, Landing, destinations};
use super::infer::infer;
use super::inputs::{Prepared, plan_inputs};
use super::outputs::{Output, allocate, holder_of};
use super::policy::Policy;
use super::trial::Trial;
use crate::error::{Error, Result};
use crate::kernel::elementwise::{self, Operand};
use crate::kernel::erased::{Arguments, Attr, Body, Frame, Group, Groups, Kernel, Slot};
use crate::memory::{Access, Holder, Loans, Locks};
use crate::random;
use crate::tensor::Tensor;

pub(super) fn execute(call: &Call<'_>) -> Result<Groups<Tensor>> {
    let policy = Policy::current();
    let trial = Trial::of(call.op);
    let kernel = choose(call, policy, trial.map(|trial| trial.kernel))?;
    let destinations = destinations(call, kernel, infer(call, kernel)?)?;
    let mut inputs = plan_inputs(call, kernel, policy)?;

    let mut locks = Locks::acquire(claims(&inputs, &destinations));
    for input in inputs.iter_mut().flat_map(Group::items_mut) {
        input.convert(&locks)?;
    }
    let mut outputs =
        allocate(kernel, &mut inputs, &destinations, &locks, trial.map(|trial| trial.poison))?;
    let has_work =
        |Destination { meta, .. }: &Destination| meta.numel() > 0 || meta.unknown_axis().is_some();
    let checks = kernel.runs_when_empty && matches!(kernel.body, Body::General(_));
    if checks || destinations.iter().flat_map(Group::items).any(has_work) {
        run(call, kernel, &mut inputs, &mut outputs, locks.lend())?;
    }
    if outputs.iter().flat_map(Group::items).any(Output::is_unallocated) {
        return Err(Error::faulty(format!(
            "the kernel {} did not allocate an `Unsized` output",
            kernel.origin
        )));
    }

    let outputs =
        outputs.into_iter().map(|group| group.try_map(|output| output.deliver(&mut locks)));
    let outputs = outputs.collect::<Result<_>>()?;
    trial.inspect(|trial| trial.observe(&outputs));
    Ok(outputs)
}

fn claims<'a>(
    inputs: &[Group<Prepared<'a>>],
    destinations: &'a [Group<Destination>],
) -> impl Iterator<Item = (&'a Holder, Access)> {
    let reads = inputs.iter().flat_map(Group::items).filter_map(|input| match *input {
        Prepared::Borrowed(_, holder) | Prepared::ToConvert(_, holder, _) => {
            Some((holder, Access::Read))
        }
        _ => None,
    });
    let reuses =
        destinations.iter().flat_map(Group::items).filter_map(|destination| match destination {
            // A target shares its holder with the start, so one claim serves both.
            Destination { landing: Landing::Into(target), .. } => {
                Some((holder_of(target), Access::Write))
            }
            Destination { start, .. } => Some((holder_of(start.as_ref()?), Access::Read)),
        });
    reads.chain(reuses)
}

fn run<'v>(
    call: &Call<'_>,
    kernel: &Kernel,
    inputs: &'v mut [Group<Prepared<'_>>],
    outputs: &'v mut [Group<Output<'_>>],
    mut loans: Loans<'v>,
) -> Result<()> {
    let generator = call.op.is_random.then(|| Attr::Generator(random::draw()));
    let mut attrs = call.op.kernel_params.attrs(call.attrs);
    attrs.extend(&generator);
    let mut outputs: Groups<_> = outputs
        .iter_mut()
        .map(|group| group.as_mut().map(|output| output.slot(&mut loans)))
        .collect();
    match kernel.body {
        Body::General(body) => {
            let mut view = |input: &'v mut Prepared<'_>| {
                input.view(&mut loans).expect("only element-wise kernels overwrite")
            };
            let inputs: Groups<_> =
                inputs.iter_mut().map(|group| group.as_mut().map(&mut view)).collect();
            body(Frame::new(Arguments::new(&inputs, &attrs), &mut outputs))
        }
        Body::Elementwise(body) => {
            let operands =
                inputs.iter_mut().flat_map(Group::items_mut).map(|input| input.view(&mut loans));
            let operands: SmallVec<[_; 3]> =
                operands.map(|view| view.map_or(Operand::Output, Operand::View)).collect();
            let mut outputs: SmallVec<[_; 2]> =
                outputs.iter_mut().flat_map(Group::items_mut).filter_map(Slot::memory).collect();
            elementwise::run(body, &operands, &attrs, &mut outputs)
        }
    }
}
