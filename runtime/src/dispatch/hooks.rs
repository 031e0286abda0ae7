//! The hooks through which a tape sees calls, and through which calls on distributed tensors run.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::backward::{Backward, Taken};
use super::call::{Call, Outputs};
use super::choose::choose;
use super::execute::execute;
use super::op::Op;
use super::policy::Policy;
use super::trial::Trial;
use crate::error::Result;
use crate::kernel::erased::{Attr, Group, Groups, Kernel};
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
    pub(crate) is_collective: bool,
    pub(crate) kernel: Option<(&'static Op, &'static Kernel)>,
}

/// Runs a call, out of the watcher's sight.
pub(crate) type Body<'a> = &'a dyn Fn() -> Result<Groups<Tensor>>;

type CallWatcher = fn(Invocation<'_>, Body<'_>) -> Result<Groups<Tensor>>;

thread_local! {
    static CALL_WATCHER: Cell<Option<CallWatcher>> = const { Cell::new(None) };
    static SKIPPED: Cell<Option<&'static Op>> = const { Cell::new(None) };
}

impl Op {
    /// Runs `body`, in which a tape records a call of this op for the sake of its gradient alone. The kernel runs
    /// only if the backward op needs that, so the results may hold anything.
    pub fn only_for_gradients<R>(&'static self, body: impl FnOnce() -> R) -> R {
        crate::scope::with(&SKIPPED, self, body)
    }
}

/// Runs `body` with its copies told to `copies`, and its calls made through `calls`.
pub(crate) fn with_watchers<R>(copies: Watcher, calls: CallWatcher, body: impl FnOnce() -> R) -> R {
    watched(copies, || crate::scope::with(&CALL_WATCHER, calls, body))
}

impl Invocation<'_> {
    pub(crate) fn run(self, body: Body<'_>) -> Result<Groups<Tensor>> {
        match CALL_WATCHER.get().filter(|_| is_watched()) {
            Some(watcher) => watcher(self, &|| unwatched(body)),
            None => body(),
        }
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
            is_collective: false,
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
    match spreader_for(tensors) {
        Some(spreader) => (spreader.call)(call),
        None if is_watched() => run_watched(call),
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
        is_collective: op.is_collective,
        kernel: Some((op, choice.kernel)),
    };
    let reads_outputs = matches!(op.backward, Some(Backward::Op { takes, .. }) if takes.iter().any(|it| matches!(it, Taken::Output(_))));
    let is_skipped =
        !reads_outputs && !call.in_place && SKIPPED.get().is_some_and(|it| ptr::eq(it, op));
    invocation.run(&|| execute(call, !is_skipped))
}
