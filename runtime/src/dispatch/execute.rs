//! The steps of a call, in order.

use super::call::Call;
use super::choose::{Choice, choose, dtype};
use super::destination::{Destination, destinations};
use super::infer::infer;
use super::inputs::{Inputs, Prepared, convert_inputs, each, plan_inputs};
use super::outputs::{allocate, deliver};
use super::policy::Policy;
use super::recording::record;
use super::run::run;
use super::trial::Trial;
use crate::error::Result;
use crate::kernel::erased::{Form, Group, Groups, Requirement};
use crate::memory::{Access, Holder, Locks};
use crate::profile::{self, Fallback};
use crate::tensor::Tensor;
use crate::tensor::recording::Recorder;

/// Unless `wants_values`, an output may hold anything.
pub(super) fn execute(call: &Call<'_>, wants_values: bool) -> Result<Groups<Tensor>> {
    let started = profile::start_call();
    let trial = Trial::of(call.op);
    let choice = choose(call, Policy::current(), trial.map(|trial| trial.kernel))?;
    let destinations = destinations(call, &choice, infer(call, choice.kernel)?)?;
    let mut inputs = plan_inputs(call, &choice)?;
    if choice.falls_back() {
        profile::note_fallback(Fallback {
            op: call.op.name,
            place: choice.home,
            dtype: dtype(call),
        });
    }

    if let Some(recorder) = Recorder::current() {
        let has_work = has_work(&choice, &destinations);
        let outputs = record(recorder, call, &choice, has_work, &inputs, &destinations)?;
        trial.inspect(|trial| trial.observe(&outputs));
        return Ok(outputs);
    }

    let mut locks = Locks::acquire(claims(&inputs, &destinations));
    convert_inputs(call, &mut inputs, &locks)?;
    let poison = trial.map(|trial| trial.poison);
    let mut outputs = allocate(call, &choice, &mut inputs, &destinations, &locks, poison)?;
    let sizes_outputs = || choice.kernel.outputs.iter().any(|need| need.form == Form::Unsized);
    let has_work = (wants_values || sizes_outputs()) && has_work(&choice, &destinations);
    run(call, &choice, has_work, &mut inputs, &mut outputs, locks.lend())?;
    // An output may go to a pinned input, which the host must have let go of by then.
    drop(inputs);
    let outputs = deliver(call, &choice, outputs, &mut locks)?;

    trial.inspect(|trial| trial.observe(&outputs));
    started.inspect(|&started| profile::finish_call(call.op.name, choice.home, started));
    Ok(outputs)
}

fn claims<'a>(
    inputs: &Inputs<'a>,
    destinations: &'a [Group<Destination>],
) -> impl Iterator<Item = (&'a Holder, Access)> {
    let reads = each(inputs).filter_map(Prepared::claim).map(|holder| (holder, Access::Read));
    let reuses = destinations.iter().flat_map(Group::items).filter_map(|destination| {
        // A target shares its holder with the start, so one claim serves both.
        let written = destination.target().map(|target| (target.value_part(), Access::Write));
        let (tensor, access) =
            written.or(destination.start.as_ref().map(|it| (it, Access::Read)))?;
        Some((tensor.known_holder(), access))
    });
    reads.chain(reuses)
}

fn has_work(choice: &Choice, destinations: &[Group<Destination>]) -> bool {
    let kernel = choice.kernel;
    let has_some = |(need, group): (&Requirement, &Group<Destination>)| {
        group.items().iter().any(|it| need.form == Form::Unsized || it.meta.numel() > 0)
    };
    kernel.runs_when_empty && !kernel.is_elementwise()
        || kernel.outputs.iter().zip(destinations).any(has_some)
}
