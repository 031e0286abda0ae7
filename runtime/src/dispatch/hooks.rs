//! The hooks through which a tape sees calls, and through which calls on distributed tensors run.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::backward::{Backward, SavedArgument};
use super::call::{Call, Outputs};
use super::choose::choose;
use super::execute::execute;
use super::op::Op;
use super::policy::Policy;
use super::trial::Trial;
use crate::error::Result;
use crate::kernel::erased::{Attr, Group, Groups, Kernel};
use crate::ranks;
use crate::tensor::watcher::followed::{self, may_be_followed};
use crate::tensor::watcher::{Watcher, is_watched, unwatched, watched};
use crate::tensor::{Kind, Tensor};

/// A call of an op, whatever its body.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub(crate) name: &'static str,
    pub(crate) input_names: &'static [&'static str],
    pub(crate) inputs: &'a [Group<&'a Tensor>],
    pub(crate) attrs: &'a [Attr<'a>],
    /// The inputs that it overwrites.
    pub(crate) written: &'a [usize],
    pub(crate) backward: Option<&'static Backward>,
    pub(crate) exchange: Option<&'a Exchange>,
    pub(crate) kernel: Option<(&'static Op, &'static Kernel)>,
}

/// How a call involves other ranks.
#[derive(Clone, Debug)]
pub(crate) enum Exchange {
    /// A collective. The group is not known for an op with the trait `collective`.
    Collective(Option<ranks::Group>),
    /// A dense tensor that the ranks have in common becomes their replicas.
    Enter(ranks::Group),
    /// Their replicas become a dense tensor that they have in common.
    Leave(ranks::Group),
}

/// Runs a call, out of the watcher's sight.
pub(crate) type Body<'a> = &'a dyn Fn() -> Result<Groups<Tensor>>;

/// The hooks of the tapes of one thread.
pub(crate) struct Watchers {
    pub(crate) copies: Watcher,
    /// It makes the call.
    pub(crate) calls: fn(Invocation<'_>, Body<'_>) -> Result<Groups<Tensor>>,
    /// It is told of a local part that is about to be used as one of the replicas which a group holds.
    pub(crate) replicas: fn(&Tensor, &ranks::Group),
}

thread_local! {
    static WATCHERS: Cell<Option<&'static Watchers>> = const { Cell::new(None) };
    static SKIPPED: Cell<Option<&'static Op>> = const { Cell::new(None) };
}

impl Op {
    /// Runs `body`, in which a tape records a call of this op for the sake of its gradient alone. The kernel runs
    /// only if the backward op needs that, so the results may hold anything.
    pub fn only_for_gradients<R>(&'static self, body: impl FnOnce() -> R) -> R {
        crate::scope::with(&SKIPPED, self, body)
    }
}

impl Watchers {
    /// Those of this thread, if a tape is recording on it.
    pub(crate) fn current() -> Option<&'static Self> {
        WATCHERS.get().filter(|_| is_watched())
    }

    pub(crate) fn scope<R>(&'static self, body: impl FnOnce() -> R) -> R {
        watched(self.copies, || crate::scope::with(&WATCHERS, self, body))
    }
}

impl<'a> Invocation<'a> {
    /// Runs it in the sight of this thread's tapes, and tells those of other threads what it has written.
    pub(crate) fn run(self, body: Body<'_>) -> Result<Groups<Tensor>> {
        let versions = may_concern_a_tape(self.tensors()).then(|| Versions::of(self));
        let results = match Watchers::current() {
            Some(watchers) => (watchers.calls)(self, &|| unwatched(body)),
            None => body(),
        }?;
        if let Some(versions) = versions {
            let outputs = results.iter().flat_map(Group::items);
            let written = outputs.filter(|output| !versions.is_only_viewed_by(output));
            followed::report(
                self.name,
                self.tensors().filter_map(Tensor::differentiable_holder),
                written.filter_map(Tensor::differentiable_holder),
            );
        }
        Ok(results)
    }

    fn tensors(self) -> impl Iterator<Item = &'a Tensor> {
        self.inputs.iter().flat_map(Group::items).copied()
    }
}

#[inline]
fn may_concern_a_tape<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> bool {
    tensors.filter_map(|tensor| tensor.value_part().holder()).any(may_be_followed)
}

/// The ids of the holders of a call's inputs, with their versions before the call.
pub(crate) struct Versions(SmallVec<[(usize, u64); 4]>);

impl Versions {
    pub(crate) fn of(call: Invocation<'_>) -> Self {
        Self(call.tensors().filter_map(Self::of_tensor).collect())
    }

    /// Whether `output` is a view of an input that the call has not written.
    pub(crate) fn is_only_viewed_by(&self, output: &Tensor) -> bool {
        Self::of_tensor(output).is_some_and(|it| self.0.contains(&it))
    }

    fn of_tensor(tensor: &Tensor) -> Option<(usize, u64)> {
        tensor.value_part().holder().map(|holder| (holder.id(), holder.version()))
    }
}

impl Backward {
    /// Runs `body`, which is that of an op without a kernel, as one call that has this gradient.
    pub fn around(
        &'static self,
        name: &'static str,
        input_names: &'static [&'static str],
        inputs: &[Group<&Tensor>],
        attrs: &[Attr<'_>],
        written: &[usize],
        body: impl Fn() -> Result<Groups<Tensor>>,
    ) -> Result<Outputs> {
        let backward = Some(self);
        let call = Invocation {
            name,
            input_names,
            inputs,
            attrs,
            written,
            backward,
            exchange: None,
            kernel: None,
        };
        Ok(Outputs { op: name, tensors: call.run(&body).map_err(|error| error.in_op(name))? })
    }
}

/// A function's body, on other tensors.
pub(crate) type Function<'a> = &'a dyn Fn(&[Group<Tensor>]) -> Result<Groups<Tensor>>;

/// What runs kernels and functions on distributed tensors.
pub(crate) struct Spreader {
    pub(crate) call: fn(&Call<'_>) -> Result<Groups<Tensor>>,
    pub(crate) function: fn(&Groups<Tensor>, Function<'_>) -> Result<Groups<Tensor>>,
}

/// It is set before the first distributed tensor is made.
pub(crate) static SPREADER: OnceLock<Spreader> = OnceLock::new();

#[inline]
pub(super) fn spreader_for<'a>(
    mut tensors: impl Iterator<Item = &'a Tensor>,
) -> Option<&'static Spreader> {
    SPREADER.get().filter(|_| tensors.any(|tensor| tensor.kind() == Kind::Distributed))
}

#[inline]
pub(super) fn run(call: &Call<'_>) -> Result<Groups<Tensor>> {
    let tensors = call.inputs.iter().flat_map(|input| input.tensors.items()).copied();
    match spreader_for(tensors.clone()) {
        Some(spreader) => (spreader.call)(call),
        None if is_watched() || may_concern_a_tape(tensors) => run_watched(call),
        None => execute(call, true),
    }
}

#[inline(never)]
fn run_watched(call: &Call<'_>) -> Result<Groups<Tensor>> {
    let op = call.op;
    let choice = choose(call, Policy::current(), Trial::of(op).map(|trial| trial.kernel))?;
    let written: SmallVec<[_; 4]> = call.overwrites().iter().map(|pair| pair.0).collect();
    let invocation = Invocation {
        name: op.name,
        input_names: op.inputs,
        inputs: &call.groups(),
        attrs: call.attrs,
        written: &written,
        backward: op.backward,
        exchange: op.is_collective.then_some(&Exchange::Collective(None)),
        kernel: Some((op, choice.kernel)),
    };
    let reads_outputs = matches!(op.backward, Some(Backward::Op { takes, .. }) if takes.iter().any(|it| matches!(it, SavedArgument::Output(_))));
    let is_skipped =
        !reads_outputs && !call.in_place && SKIPPED.get().is_some_and(|it| ptr::eq(it, op));
    invocation.run(&|| execute(call, !is_skipped))
}
