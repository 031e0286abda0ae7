//! A finished tape, and the backward pass over it.

use std::collections::HashMap;
use std::fmt;
use std::iter::zip;

use super::adjoints::Adjoints;
use super::entry::Entry;
use super::open_tape::record;
use super::replicas::{self, Reduction};
use super::weak_view::WeakView;
use crate::dtype::Family;
use crate::ensure;
use crate::error::{Result, in_op};
use crate::graph::Tensors;
use crate::memory::computing_results;
use crate::shape::is_nested;
use crate::tensor::{Kind, Tensor};

/// The calls that a function has made with some parameters, and the tensors saved from them for the backward pass.
pub struct Tape {
    parameters: Vec<(Tensor, WeakView)>,
    entries: Vec<Entry>,
}

impl Tape {
    /// Runs `body`, and records its calls on this thread. `parameters` are floats, dense or distributed.
    ///
    /// Other threads may use the parameters meanwhile, but a gradient that reaches their results is an error.
    pub fn record<R>(
        parameters: &impl Tensors,
        body: impl FnOnce() -> Result<R>,
    ) -> Result<(R, Self)> {
        let parameters = in_op("gradients", || with_views(&parameters.tensors()))?;
        let (result, entries) = record(parameters.iter().map(|it| it.1.holder), body);
        Ok((result?, Self { parameters, entries }))
    }

    /// Runs the backward pass, and returns the gradient for each parameter, as its value was when the tape began.
    /// `seeds` are where the pass starts: dense results of the recorded function, each paired with its gradient.
    pub fn backward(self, seeds: &[(&Tensor, &Tensor)]) -> Result<Vec<Tensor>> {
        let parameters: Vec<_> = self.parameters.iter().map(|it| it.0.clone()).collect();
        let mut gradients = vec![None; parameters.len()];
        self.sweep(seeds, Reduction::None, |index, gradient| {
            gradients[index] = Some(owned(gradient, parameters[index].value_part())?);
            Ok(())
        })?;
        let spread = |(parameter, gradient): (&Tensor, Tensor)| match parameter.kind() {
            Kind::Distributed => parameter.gradient_from_local(super::adjoints::dense(&gradient)?),
            _ => Ok(gradient),
        };
        parameters.iter().zip(gradients.into_iter().flatten()).map(spread).collect()
    }

    /// Runs the backward pass, and gives `finished` each parameter's number and gradient as soon as that is complete.
    /// The gradient may have any strides, and may share its memory with other tensors.
    pub(super) fn sweep(
        self,
        seeds: &[(&Tensor, &Tensor)],
        reduction: Reduction,
        finished: impl FnMut(usize, Tensor) -> Result<()>,
    ) -> Result<()> {
        computing_results(|| self.reverse_entries(seeds, reduction, finished))
    }

    fn reverse_entries(
        mut self,
        seeds: &[(&Tensor, &Tensor)],
        reduction: Reduction,
        mut finished: impl FnMut(usize, Tensor) -> Result<()>,
    ) -> Result<()> {
        let mut adjoints = Adjoints::default();
        in_op("backward", || {
            seeds.iter().try_for_each(|&(output, seed)| plant(&mut adjoints, output, seed))
        })?;
        let outputs = seeds.iter().filter_map(|(output, _)| Some(WeakView::of(output)?.holder));
        in_op(reduction.function(), || {
            replicas::check(&self.entries, &self.parameters, outputs, reduction)
        })?;

        let mut members = HashMap::<_, Vec<_>>::new();
        for (index, (_, view)) in self.parameters.iter().enumerate() {
            members.entry(view.holder).or_default().push(index);
        }
        // For each entry of the tape, `due` lists the parameters that it is the first to use, whose gradients are
        // complete once the backward pass has handled that entry. One extra last item lists the unused parameters.
        let all = self.parameters.iter().map(|it| it.1.holder).collect();
        let first_uses = self.entries.iter().map(Entry::holders).chain([all]);
        let mut due: Vec<Vec<_>> = first_uses
            .map(|holders| holders.iter().filter_map(|it| members.remove_entry(it)).collect())
            .collect();

        while let Some(holders) = due.pop() {
            if due.len() < self.entries.len() {
                self.entries.pop().map_or(Ok(()), |entry| entry.reverse(&mut adjoints))?;
            }
            for (holder, indices) in holders {
                let adjoint = adjoints.remove(holder);
                let read = |&index: &usize| match (&adjoint, &self.parameters[index].1) {
                    (Some(adjoint), view) => adjoint.read(view),
                    (None, view) => Tensor::uniform(view.place, &view.meta, 0),
                };
                let gradients =
                    in_op("backward", || indices.iter().map(read).collect::<Result<Vec<_>>>())?;
                drop(adjoint);
                zip(indices, gradients).try_for_each(|(index, it)| finished(index, it))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tape({} parameters, {} steps)", self.parameters.len(), self.entries.len())
    }
}

/// Checks that each parameter has a float dtype and does not overlap itself, and pairs it with its view of its holder.
fn with_views(parameters: &[&Tensor]) -> Result<Vec<(Tensor, WeakView)>> {
    let with_view = |(index, &it): (usize, &&Tensor)| {
        let values = if it.kind() == Kind::Distributed { it.value_part() } else { it };
        values.readable().map_err(|error| error.in_argument("parameters"))?;
        let (dtype, is_float) = (values.dtype(), values.dtype().family() == Family::Float);
        ensure!(is_float, "parameters", "expected floats, but number {index} is {dtype}");
        ensure!(
            is_nested(values.dims(), values.strides()),
            "parameters",
            "number {index} overlaps itself, as a broadcast does; name the tensor that it is a view of"
        );
        Ok((it.clone(), WeakView::of(values).expect("it has floats")))
    };
    parameters.iter().enumerate().map(with_view).collect()
}

fn plant(adjoints: &mut Adjoints, output: &Tensor, seed: &Tensor) -> Result<()> {
    output.readable().and(seed.readable()).map_err(|error| error.in_argument("seeds"))?;
    let (model, found) = (output.meta(), seed.meta());
    let are_floats = [model, found].iter().all(|it| it.dtype().family() == Family::Float);
    let fits = are_floats && found.dims() == model.dims();
    ensure!(fits, "seeds", "expected floats of one shape, found {model:?} and {found:?}");
    // The starting gradient inherits any failure of `output`. If the forward pass has failed, as on a bad index, the
    // backward pass thus fails with that same error, and does not report a second one of its own.
    adjoints.add(&WeakView::of(output).expect("it has floats"), &seed.failing_with(output)?)
}

/// Returns `gradient` with the place and strides of `parameter`, in memory that nothing else shares.
fn owned(gradient: Tensor, parameter: &Tensor) -> Result<Tensor> {
    let Some(holder) = gradient.holder() else { return gradient.copy() };
    let (place, strides) = (parameter.known_holder().place(), parameter.strides_without_gaps());
    let fits = holder.is_unique()
        && holder.place() == place
        && gradient.is_whole()
        && gradient.has_strides(&strides);
    if fits { Ok(gradient) } else { gradient.copied(place, gradient.dtype(), strides) }
}
