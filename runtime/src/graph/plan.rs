//! A compiled graph for one set of shapes, and the checks before each of its runs.

use std::fmt;
use std::iter::zip;

use super::ir::{Graph, Home, Operand};
use super::passes::{self, Arena, Constants};
use super::races::check_races;
use super::replay::Replayer;
use super::steps::{Step, describe};
use crate::error::{Error, Result, in_op};
use crate::memory::{Allocator, Holder};
use crate::tensor::Tensor;
use crate::tensor::recording::check_not_recording;
use crate::tensor::watcher::is_watched;

/// A graph for inputs of given shapes, dtypes, strides and places. It prints as text. Any number of
/// threads may run it at once.
pub struct Plan(Replayer);

impl Plan {
    pub(super) fn new(mut graph: Graph, constants: &mut Constants) -> Result<Self> {
        let (schedule, offsets) = passes::run(&mut graph, constants)?;
        check_races(&describe(&graph, &schedule, &offsets))?;
        Replayer::new(graph, schedule, offsets).map(Self)
    }

    /// Runs it, and gives new tensors. On a device that only queues the work, unless the host has a step.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        in_op("graph", || {
            self.check_call(inputs)?;
            let allocate = |model: &Tensor| {
                Ok(model.rebased(&Holder::new(&Allocator::of(model.site())?, model.capacity())?, 0))
            };
            let outputs = self.0.graph.outputs.iter().map(allocate).collect::<Result<Vec<_>>>()?;
            self.check_overlaps(inputs, &[])?;
            self.0.run(inputs, &outputs).map(|()| outputs)
        })
    }

    /// As [`Plan::run`], into tensors like those that it would give.
    pub fn run_into(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
        in_op("graph", || {
            self.check_call(inputs)?;
            check_forms("output", outputs.iter(), &self.0.graph.outputs)?;
            self.check_overlaps(inputs, outputs)?;
            self.0.run(inputs, outputs)
        })
    }

    /// What it does, in order.
    pub fn steps(&self) -> Vec<Step> {
        describe(&self.0.graph, &self.0.schedule, &self.0.offsets)
    }

    /// What each thread that runs it at the same time keeps allocated.
    pub fn arenas(&self) -> &[Arena] {
        &self.0.offsets.arenas
    }

    pub(super) fn takes(&self, inputs: &[&Tensor]) -> bool {
        let models = &self.0.graph.inputs;
        inputs.len() == models.len()
            && zip(inputs, models).all(|(input, model)| has_form(input, model))
    }

    /// The captured holders that have been written since their values were folded.
    pub(super) fn changed(&self) -> impl Iterator<Item = &Holder> {
        self.0
            .graph
            .baked
            .iter()
            .filter(|(holder, version)| holder.version() != *version)
            .map(|it| &it.0)
    }

    fn check_call(&self, inputs: &[&Tensor]) -> Result<()> {
        check_can_replay()?;
        check_forms("input", inputs.iter().copied(), &self.0.graph.inputs)?;
        match self.changed().next() {
            Some(_) => Err(Error::invalid(
                "a tensor that the plan has folded into a constant has been written since; compile it again",
            )),
            None => Ok(()),
        }
    }

    /// The passes take different buffers for different memory, which matters once one of them is written.
    fn check_overlaps(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
        let given = || {
            inputs
                .iter()
                .copied()
                .zip((0..).map(Home::Input))
                .chain(outputs.iter().zip((0..).map(Home::Output)))
        };
        let is_written =
            |home: &Home| !matches!(*home, Home::Input(index) if !self.0.writes(index));
        for (position, (tensor, home)) in given().enumerate() {
            let blame = |error: Error| Error::invalid(format!("{}: {error}", name(&home)));
            if is_written(&home) {
                tensor.known_holder().check_writable().map_err(blame)?;
            }
            let clashes = |(other, other_home): &(&Tensor, Home)| {
                tensor.overlaps(other) && (is_written(&home) || is_written(other_home))
            };
            let captured = || {
                let mut captured =
                    self.0.captured().chain(self.0.graph.baked.iter().map(|it| (&it.0, false)));
                captured
                    .any(|(holder, is_changed)| {
                        holder == tensor.known_holder() && (is_changed || is_written(&home))
                    })
                    .then_some(Home::Arena)
            };
            if let Some(other) =
                given().take(position).find(clashes).map(|it| it.1).or_else(captured)
            {
                return Err(Error::invalid(format!(
                    "{} overlaps {}, and the graph writes one of them",
                    name(&home),
                    name(&other)
                )));
            }
        }
        self.0.captured().filter(|it| it.1).try_for_each(|(holder, _)| holder.check_writable())
    }
}

/// Neither a capture nor a tape would see the steps of a replay.
pub(super) fn check_can_replay() -> Result<()> {
    if is_watched() {
        return Err(Error::invalid(
            "no gradient passes through a replay; run it before the tape, or `untracked`",
        ));
    }
    check_not_recording()
}

fn name(home: &Home) -> String {
    match home {
        Home::Input(index) => format!("input {index}"),
        Home::Output(index) => format!("output {index}"),
        _ => "a tensor that the function has captured".to_owned(),
    }
}

/// Checks that a tensor can be an input or an output at all.
pub(super) fn check_usable(what: &str, index: usize, tensor: &Tensor) -> Result<()> {
    tensor.readable().map(drop).map_err(|error| Error::invalid(format!("{what} {index}: {error}")))
}

fn has_form(tensor: &Tensor, model: &Tensor) -> bool {
    tensor.meta() == model.meta()
        && tensor.has_strides(model.strides())
        && tensor.holder().is_some_and(|it| it.place() == model.site())
}

fn check_forms<'a>(
    what: &str,
    tensors: impl ExactSizeIterator<Item = &'a Tensor>,
    models: &[Tensor],
) -> Result<()> {
    if tensors.len() != models.len() {
        return Err(Error::invalid(format!(
            "expected {} {what}s, found {}",
            models.len(),
            tensors.len()
        )));
    }
    for (index, (tensor, model)) in zip(tensors, models).enumerate() {
        check_usable(what, index, tensor)?;
        if !has_form(tensor, model) {
            let [expected, found] = [model, tensor].map(|it| {
                format!("{:?} with strides {:?} on {}", it.meta(), it.strides(), it.site())
            });
            return Err(Error::invalid(format!(
                "{what} {index}: the plan is for {expected}, found {found}"
            )));
        }
    }
    Ok(())
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
