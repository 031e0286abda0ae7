//! One step on a tape, and its part of the backward pass.

use std::iter::zip;

use super::adjoints::Adjoints;
use super::other_threads::ForeignWrite;
use super::weak_view::WeakView;
use crate::dispatch::{Backward, Op, Saved, SavedArgument, wanting};
use crate::dtype::{DType, Family};
use crate::error::{Error, Result, in_op};
use crate::intercept::Exchange;
use crate::kernel::erased::{Attr, Group, Groups};
use crate::meta::Meta;
use crate::place::Place;
use crate::ranks;
use crate::tensor::{Kind, Tensor};

pub(super) enum Entry {
    /// Copies that were made together, as sources and targets. A source that the tape does not follow is `None`.
    Copies(Vec<(Option<WeakView>, WeakView)>),
    /// A call, and for each of its input tensors whether it depends on a parameter, and so needs a gradient.
    Call(Box<Called>, Vec<bool>),
    /// Notes that the holder of this serial number is this rank's copy of a tensor that all the group's ranks hold, so
    /// its gradient here is only partial. Only the check in `replicas.rs` reads this entry.
    Replica(u64, ranks::Group),
    /// A call that another thread has made on tensors that depend on the parameters. The tape cannot reverse that call,
    /// so it is an error if a gradient reaches its results.
    Foreign(ForeignWrite),
}

pub(super) struct Called {
    pub(super) name: &'static str,
    pub(super) input_names: &'static [&'static str],
    pub(super) backward: Option<&'static Backward>,
    /// For a call of a kernel: the op, and the kernel's dtype if it has one.
    pub(super) op: Option<(&'static Op, Option<DType>)>,
    pub(super) exchange: Option<Exchange>,
    pub(super) attrs: Vec<Attr<'static>>,
    pub(super) inputs: Groups<Operand>,
    pub(super) outputs: Groups<Operand>,
}

/// What the tape keeps about one input or output tensor of a recorded call.
pub(super) struct Operand {
    pub(super) view: Option<WeakView>,
    meta: Meta,
    kind: Kind,
    place: Place,
    /// The dtype in which the forward kernel saw the tensor, after any cast. The backward op gets it in that too.
    dtype: DType,
    /// If the backward op reads the tensor: the saved tensor, and the version that its holder had then.
    kept: Option<(Tensor, u64)>,
}

impl Operand {
    pub(super) fn new(tensor: &Tensor, prepared: Option<DType>, kept: Option<Tensor>) -> Self {
        Self {
            view: WeakView::of(tensor),
            meta: tensor.meta().clone(),
            kind: tensor.kind(),
            place: tensor.location().unwrap_or_default(),
            dtype: prepared.unwrap_or(tensor.dtype()),
            kept: kept.filter(Tensor::is_initialized).map(|it| (it.clone(), version(&it))),
        }
    }

    fn holder(&self) -> Option<u64> {
        self.view.as_ref().map(|view| view.holder)
    }

    fn has_changed(&self) -> bool {
        self.kept.as_ref().is_some_and(|(tensor, then)| version(tensor) != *then)
    }

    /// Returns this input or output of the forward call, to pass to the backward op. If it was not saved or has been
    /// written since, the result has no data, which is an error only if the backward op reads it.
    fn restored(&self) -> Result<Tensor> {
        match &self.kept {
            Some((tensor, _)) if !self.has_changed() => tensor.to_dtype(self.dtype),
            _ => Ok(Tensor::without_data(self.meta.with_dtype(self.dtype)?)),
        }
    }

    fn check_supported(&self) -> Result<()> {
        check_real(self.meta.dtype())?;
        match self.kind {
            Kind::Dense => Ok(()),
            kind => Err(Error::unsupported(format!("no gradient passes through a {kind} tensor"))),
        }
    }
}

fn version(tensor: &Tensor) -> u64 {
    tensor.value_part().known_holder().version()
}

fn check_real(dtype: DType) -> Result<()> {
    match dtype.family() {
        Family::Complex => Err(Error::unsupported("no gradient passes through complex numbers")),
        _ => Ok(()),
    }
}

/// An input tensor of a recorded call that depends on a parameter, and so needs a gradient.
struct Wanted<'a> {
    input: usize,
    /// The tensor's index in the input, if that is a list.
    item: usize,
    operand: &'a Operand,
}

/// Lists each operand of `groups` as (the index of its group, its index within the group, the operand).
fn items(groups: &[Group<Operand>]) -> impl Iterator<Item = (usize, usize, &Operand)> {
    zip(0.., groups).flat_map(|(at, all)| zip(0.., all.items()).map(move |it| (at, it.0, it.1)))
}

impl Entry {
    /// The serial numbers of the holders that the entry takes as inputs or copies into. The backward pass uses them to
    /// find the earliest entry that uses each parameter, after which that parameter's gradient is complete.
    pub(super) fn holders(&self) -> Vec<u64> {
        let views: Vec<_> = match self {
            Self::Copies(all) => {
                all.iter().flat_map(|(from, to)| from.iter().chain([to])).collect()
            }
            Self::Call(call, _) => items(&call.inputs).flat_map(|it| &it.2.view).collect(),
            Self::Replica(..) => Vec::new(),
            Self::Foreign(write) => return write.holders.clone(),
        };
        views.into_iter().map(|view| view.holder).collect()
    }

    /// Whether the entry concerns a replicated distributed tensor. A tape with no such entry skips `replicas::check`.
    pub(super) fn involves_replicas(&self) -> bool {
        match self {
            Self::Replica(..) => true,
            Self::Call(it, _) => {
                matches!(it.exchange, Some(Exchange::Enter(_) | Exchange::Leave(_)))
            }
            Self::Copies(_) | Self::Foreign(_) => false,
        }
    }

    pub(super) fn reverse(&self, adjoints: &mut Adjoints) -> Result<()> {
        match self {
            Self::Copies(copies) => in_op("copy", || reverse_copies(copies, adjoints)),
            Self::Call(call, wanted) => in_op(call.name, || call.reverse(wanted, adjoints)),
            Self::Foreign(write) if write.holders.iter().any(|&it| adjoints.contains(it)) => {
                let cause = "a gradient reaches its result, but another thread made the call, and a tape records only its own; make the call on the tape's thread, or `detach` the result";
                Err(Error::invalid(cause).in_op(write.op))
            }
            Self::Replica(..) | Self::Foreign(_) => Ok(()),
        }
    }
}

fn reverse_copies(copies: &[(Option<WeakView>, WeakView)], adjoints: &mut Adjoints) -> Result<()> {
    let gradients =
        copies.iter().rev().map(|(_, target)| adjoints.take(target)).collect::<Result<Vec<_>>>()?;
    for ((source, _), gradient) in zip(copies.iter().rev(), gradients) {
        if let Some((source, gradient)) = source.as_ref().zip(gradient) {
            check_real(source.meta.dtype())?;
            adjoints.add(source, &gradient)?;
        }
    }
    Ok(())
}

impl Called {
    /// The serial numbers of the holders that the call wrote and that can have gradients. The tape follows them.
    pub(super) fn written_holders(&self) -> impl Iterator<Item = u64> {
        self.outputs.iter().flat_map(Group::items).filter_map(Operand::holder)
    }

    /// The serial numbers of the holders of the inputs that need gradients. `is_wanted` has a flag for each tensor.
    pub(super) fn wanted_holders(&self, is_wanted: &[bool]) -> impl Iterator<Item = u64> {
        let inputs = zip(self.inputs.iter().flat_map(Group::items), is_wanted);
        inputs.filter(|it| *it.1).filter_map(|it| it.0.holder())
    }

    fn reverse(&self, is_wanted: &[bool], adjoints: &mut Adjoints) -> Result<()> {
        let take = |(_, _, output): (_, _, &Operand)| {
            output.view.as_ref().map_or(Ok(None), |view| adjoints.take(view))
        };
        let seeds = items(&self.outputs).map(take).collect::<Result<_>>()?;
        self.pull_back(seeds, is_wanted, &mut |view, gradient| {
            gradient.map_or(Ok(()), |gradient| adjoints.add(view, &gradient))
        })
    }

    /// Runs the backward op on `seeds`, the gradient of each output tensor. Gives `found` each wanted input's gradient
    /// as the op returns it, where `None` stands for zeros. Without any seed it does nothing, unless the call involves
    /// other ranks, which may wait for its backward step.
    pub(super) fn pull_back(
        &self,
        seeds: Vec<Option<Tensor>>,
        is_wanted: &[bool],
        found: &mut dyn FnMut(&WeakView, Option<Tensor>) -> Result<()>,
    ) -> Result<()> {
        if self.exchange.is_none() && seeds.iter().all(Option::is_none) {
            return Ok(());
        }
        let gradients = self.output_gradients(seeds)?;
        let wanted = zip(items(&self.inputs), is_wanted).filter(|it| *it.1);
        let wanted: Vec<_> =
            wanted.map(|((input, item, operand), _)| Wanted { input, item, operand }).collect();
        for Wanted { input, operand, .. } in &wanted {
            operand.check_supported().map_err(self.blame(*input))?;
        }
        let Some(backward) = self.backward else {
            let cause = "it needs a gradient, but the op has no `backward`; add one to the spec, or `detach` the tensor";
            return Err(self.blame(wanted[0].input)(Error::unsupported(cause)));
        };

        let restored = |groups: &[Group<Operand>]| {
            groups.iter().map(|it| it.as_ref().try_map(Operand::restored)).collect::<Result<_>>()
        };
        let (inputs, outputs) = (restored(&self.inputs)?, restored(&self.outputs)?);
        let saved = Saved { inputs, outputs, gradients, attrs: self.attrs.clone() };
        let mut add_all = || {
            let gradients = self.input_gradients(backward, &saved, &wanted)?;
            zip(&wanted, gradients).try_for_each(|(it, gradient)| {
                let view = it.operand.view.as_ref().expect("a wanted input has floats");
                found(view, gradient).map_err(self.blame(it.input))
            })
        };
        add_all().map_err(|error| self.changed().unwrap_or(error))
    }

    /// Groups `seeds` as the outputs are, in the dtypes that the backward op takes, with zeros for those that are absent.
    fn output_gradients(&self, seeds: Vec<Option<Tensor>>) -> Result<Groups<Tensor>> {
        let mut seeds = seeds.into_iter();
        let mut gradient = |index: usize, output: &Operand| {
            let Some(seed) = seeds.next().flatten() else {
                return Tensor::uniform(output.place, &output.meta.with_dtype(output.dtype)?, 0);
            };
            output.check_supported()?;
            self.check_takes_gradient(index)?;
            seed.to_dtype(output.dtype)
        };
        let groups = zip(0.., &self.outputs);
        groups.map(|(index, group)| group.as_ref().try_map(|it| gradient(index, it))).collect()
    }

    fn check_takes_gradient(&self, output: usize) -> Result<()> {
        let Some(Backward::Op { takes, .. }) = self.backward else { return Ok(()) };
        if takes.contains(&SavedArgument::Gradient(output)) {
            return Ok(());
        }
        let name =
            self.op.map(|(op, _)| format!(" (`{}`)", op.output_name(output))).unwrap_or_default();
        Err(Error::unsupported(format!(
            "a gradient reaches its output {output}{name}, but the backward op takes none for that"
        )))
    }

    /// Runs the call's backward op, and returns the gradient of each of the inputs `wanted`. `None` stands for zeros.
    fn input_gradients(
        &self,
        backward: &Backward,
        saved: &Saved,
        wanted: &[Wanted<'_>],
    ) -> Result<Vec<Option<Tensor>>> {
        let Backward::Op { gives, call, .. } = backward else {
            let (op, dtype) = self.op.expect("only an op with a kernel has `derive`");
            let inputs: Vec<_> = wanted.iter().map(|it| it.input).collect();
            return op.derived_gradients(dtype.unwrap_or(wanted[0].operand.dtype), saved, &inputs);
        };
        let is_wanted = gives.iter().map(|&input| wanted.iter().any(|it| it.input == input));
        let results = wanting(is_wanted, || call(saved))?;
        let gradient = |it: &Wanted<'_>| {
            let group = zip(*gives, &results).find(|(input, _)| **input == it.input);
            let gradient = group.and_then(|(_, group)| group.items().get(it.item)).cloned();
            let cause = "the backward op gives no gradient for it; `detach` the tensor";
            gradient.map(Some).ok_or_else(|| self.blame(it.input)(Error::unsupported(cause)))
        };
        wanted.iter().map(gradient).collect()
    }

    /// If a tensor that this call saved for the backward pass has been written since, returns the error that says so.
    fn changed(&self) -> Option<Error> {
        let has_changed = |group: &Group<Operand>| group.items().iter().any(Operand::has_changed);
        let advice = "was written in place after the call, but the gradient needs it as it was; write to a copy";
        if let Some(input) = self.inputs.iter().position(has_changed) {
            return Some(self.blame(input)(Error::invalid(format!("it {advice}"))));
        }
        self.outputs.iter().any(has_changed).then(|| Error::invalid(format!("its result {advice}")))
    }

    fn blame(&self, input: usize) -> impl Fn(Error) -> Error + use<> {
        let name = self.input_names[input].trim_start_matches("r#");
        move |error| error.in_argument(name)
    }
}
