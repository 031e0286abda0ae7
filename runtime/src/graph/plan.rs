//! A compiled graph for one set of shapes, and the checks before each of its runs.

use std::fmt;
use std::iter::zip;
use std::sync::Arc;

use super::ir::{Graph, Operand};
use super::overlaps;
use super::passes::{self, Arena};
use super::races::check_races;
use super::replay::{ArenaPool, Launches, Replayer, allocated_like};
use super::steps::{Step, describe};
use crate::error::{Error, Result, in_op};
use crate::intercept::{self, Role, check_not_capturing};
use crate::memory::Holder;
use crate::tensor::Tensor;

/// A graph for inputs of given shapes, dtypes, strides and places. It prints as text. Any number of
/// threads may run it at once.
pub struct Plan(Replayer);

impl Plan {
    pub(super) fn new(mut graph: Graph, pool: Arc<ArenaPool>) -> Result<Self> {
        let (schedule, offsets) = passes::run(&mut graph)?;
        check_races(&describe(&graph, &schedule, &offsets))?;
        Replayer::new(graph, schedule, offsets, pool).map(Self)
    }

    /// Runs the plan, and returns new tensors. It does not wait for a device, unless a step on the host needs a result.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.run_if_current(inputs)?.ok_or_else(outdated)
    }

    /// As [`Plan::run`], but writes the results to `outputs`, which must have their metas, strides and places.
    pub fn run_into(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
        let has_run = in_op("graph", || {
            self.check_call(inputs)?;
            check_forms("output", &Vec::from_iter(outputs), &self.0.graph.outputs)?;
            overlaps::check(&self.0, inputs, outputs)?;
            self.0.run(inputs, outputs)
        })?;
        has_run.then_some(()).ok_or_else(outdated)
    }

    /// Runs the plan, or gives `None` if a tensor that it has folded into a constant has changed.
    pub(super) fn run_if_current(&self, inputs: &[&Tensor]) -> Result<Option<Vec<Tensor>>> {
        in_op("graph", || {
            self.check_call(inputs)?;
            let outputs = self.0.graph.outputs.iter().map(allocated_like);
            let outputs = outputs.collect::<Result<Vec<_>>>()?;
            overlaps::check(&self.0, inputs, &[])?;
            Ok(self.0.run(inputs, &outputs)?.then_some(outputs))
        })
    }

    /// Checks `inputs` as a run does, for the caller of a run on copies of them.
    pub(super) fn check_overlaps(&self, inputs: &[&Tensor]) -> Result<()> {
        in_op("graph", || overlaps::check(&self.0, inputs, &[]))
    }

    /// Counts the recordings and the single steps that all runs of this plan have launched on devices so far.
    pub fn launches(&self) -> Launches {
        *self.0.launches.lock()
    }

    /// Why a device that records plans has failed to record this one, whose steps are then queued one by one.
    /// Recording is a part of the first run.
    pub fn recording_failure(&self) -> Option<&Error> {
        self.0.recording_failure.get()
    }

    /// What the plan does, in order.
    pub fn steps(&self) -> Vec<Step> {
        describe(&self.0.graph, &self.0.schedule, &self.0.offsets)
    }

    /// The size of the plan's arena on each place. The plans of a function share their arenas, but each concurrent run
    /// has its own.
    pub fn arenas(&self) -> &[Arena] {
        &self.0.offsets.arenas
    }

    pub(super) fn takes(&self, inputs: &[&Tensor]) -> bool {
        let models = &self.0.graph.inputs;
        inputs.len() == models.len()
            && zip(inputs, models).all(|(input, model)| has_form(input, model))
    }

    /// The holders, such as weights, that were written after being folded into constants. If any, the plan is stale.
    pub(super) fn changed(&self) -> impl Iterator<Item = &Holder> {
        self.0.changed()
    }

    fn check_call(&self, inputs: &[&Tensor]) -> Result<()> {
        check_can_replay()?;
        check_forms("input", inputs, &self.0.graph.inputs)
    }
}

fn outdated() -> Error {
    let message = "a tensor that the plan has folded into a constant has been written since; compile it again";
    Error::invalid(message).in_op("graph")
}

/// Refuses a replay inside a capture or a tape, since neither would see its steps.
pub(super) fn check_can_replay() -> Result<()> {
    if intercept::is_active(Role::Tape) {
        return Err(Error::invalid(
            "no gradient passes through a replay; run it before the tape, or `untracked`",
        ));
    }
    check_not_capturing()
}

/// Checks that `tensor` is dense and has data, as a graph's inputs and outputs must. `what` and `index` name it.
pub(super) fn check_usable(what: &str, index: usize, tensor: &Tensor) -> Result<()> {
    tensor.readable().map(drop).map_err(|error| Error::invalid(format!("{what} {index}: {error}")))
}

fn has_form(tensor: &Tensor, model: &Tensor) -> bool {
    tensor.meta() == model.meta()
        && tensor.has_strides(model.strides())
        && tensor.holder().is_some_and(|it| it.place() == model.site())
}

fn check_forms(what: &str, tensors: &[&Tensor], models: &[Tensor]) -> Result<()> {
    let (found, expected) = (tensors.len(), models.len());
    if found != expected {
        return Err(Error::invalid(format!("expected {expected} {what}s, found {found}")));
    }
    for (index, (&tensor, model)) in zip(tensors, models).enumerate() {
        check_usable(what, index, tensor)?;
        if !has_form(tensor, model) {
            let [expected, found] = [model, tensor].map(|it| {
                format!("{:?} with strides {:?} on {}", it.meta(), it.strides(), it.site())
            });
            let cause = format!("{what} {index}: the plan is for {expected}, found {found}");
            return Err(Error::invalid(cause));
        }
    }
    Ok(())
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
