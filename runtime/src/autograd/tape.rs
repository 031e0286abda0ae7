//! A finished tape, and the backward pass over it.

use std::collections::HashMap;
use std::fmt;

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

/// What a function has done with some parameters, and the tensors that its gradient needs.
pub struct Tape {
    parameters: Vec<(Tensor, WeakView)>,
    entries: Vec<Entry>,
}

impl Tape {
    /// Runs `body`, and records its calls on this thread. `parameters` are floats, dense or distributed.
    ///
    /// Other threads may use them meanwhile, but a gradient that reaches what those compute from them is an error.
    pub fn record<R>(
        parameters: &impl Tensors,
        body: impl FnOnce() -> Result<R>,
    ) -> Result<(R, Self)> {
        let parameters = parameters
            .tensors()
            .into_iter()
            .enumerate()
            .map(|(index, it)| Ok((it.clone(), view_of_parameter(index, it)?)));
        let parameters = in_op("gradients", || parameters.collect::<Result<Vec<_>>>())?;
        let (result, entries) = record(parameters.iter().map(|it| it.1.holder), body);
        Ok((result?, Self { parameters, entries }))
    }

    /// The gradient for each parameter, as its value was when the tape began. `seeds` are dense results of the
    /// function, each with the gradient for it.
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
    /// The gradient may be any view.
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
        self.parameters
            .iter()
            .enumerate()
            .for_each(|(index, it)| members.entry(it.1.holder).or_default().push(index));
        // For each entry, `due` lists the parameters that it is the first to use, whose gradients are complete once it
        // is reversed. Its last item lists the unused ones.
        let first_uses = self.entries.iter().map(Entry::holders).chain([self
            .parameters
            .iter()
            .map(|it| it.1.holder)
            .collect()]);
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
                indices
                    .into_iter()
                    .zip(gradients)
                    .try_for_each(|(index, it)| finished(index, it))?;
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

fn view_of_parameter(index: usize, parameter: &Tensor) -> Result<WeakView> {
    let values =
        if parameter.kind() == Kind::Distributed { parameter.value_part() } else { parameter };
    values.readable().map_err(|error| error.in_argument("parameters"))?;
    let dtype = values.dtype();
    ensure!(
        dtype.family() == Family::Float,
        "parameters",
        "expected floats, but number {index} is {dtype}"
    );
    ensure!(
        is_nested(values.dims(), values.strides()),
        "parameters",
        "number {index} overlaps itself, as a broadcast does; name the tensor that it is a view of"
    );
    Ok(WeakView::of(values).expect("it has floats"))
}

fn plant(adjoints: &mut Adjoints, output: &Tensor, seed: &Tensor) -> Result<()> {
    output.readable().and(seed.readable()).map_err(|error| error.in_argument("seeds"))?;
    let are_floats = [output, seed].iter().all(|it| it.dtype().family() == Family::Float);
    ensure!(
        are_floats && seed.dims() == output.dims(),
        "seeds",
        "expected floats of one shape, found {:?} and {:?}",
        output.meta(),
        seed.meta()
    );
    // The seed inherits any failure of the forward pass. The backward pass would meet the same bad index, and must not
    // report it a second time.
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
