//! Two interceptors that spare a backward pass the work whose results nothing reads.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use super::backward::{Backward, SavedArgument};
use super::call::Call;
use super::op::Op;
use crate::error::Result;
use crate::intercept::{self, Function, Interceptor, Next, NextCall};
use crate::kernel::erased::Groups;
use crate::tensor::Tensor;

/// Tells a backward op that is a `#[function]` which of its outputs are needed.
struct WantedOutputs {
    wanted: Vec<bool>,
    /// How many functions are running. Only the outermost is the backward op, and those that it calls give all
    /// of their outputs.
    depth: Cell<usize>,
}

impl Interceptor for WantedOutputs {
    fn function(&self, _: &Function<'_>, next: Next<'_, Groups<Tensor>>) -> Result<Groups<Tensor>> {
        self.depth.update(|depth| depth + 1);
        let outputs = next();
        self.depth.update(|depth| depth - 1);
        outputs
    }
}

/// In a `#[function]` that is a backward op: `gradient()`, unless nothing needs the op's output of this
/// number. List that output under `optional`.
pub fn if_wanted<T>(output: u32, gradient: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    let hint = intercept::innermost::<WantedOutputs>().filter(|hint| hint.depth.get() == 1);
    let is_skipped = hint.is_some_and(|hint| hint.wanted.get(output as usize) == Some(&false));
    (!is_skipped).then(gradient).transpose()
}

/// Runs `body`, which calls a backward op. `wanted` says for each of that op's outputs whether it is needed.
pub(crate) fn wanting<R>(wanted: impl Iterator<Item = bool>, body: impl FnOnce() -> R) -> R {
    intercept::scope(Rc::new(WantedOutputs { wanted: wanted.collect(), depth: Cell::new(0) }), body)
}

/// Skips the kernel of an op's calls.
struct SkipKernel(&'static Op);

impl Interceptor for SkipKernel {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        let is_skipped = ptr::eq(call.op, self.0) && !call.in_place;
        next(&Call { wants_values: call.wants_values && !is_skipped, ..*call })
    }
}

impl Op {
    /// Runs `body`, in which a tape records a call of this op for the sake of its gradient alone. The kernel runs
    /// only if the backward op reads its results, so those may hold anything.
    pub fn only_for_gradients<R>(&'static self, body: impl FnOnce() -> R) -> R {
        let is_output = |it: &SavedArgument| matches!(it, SavedArgument::Output(_));
        match self.backward {
            Some(Backward::Op { takes, .. }) if takes.iter().any(is_output) => body(),
            _ => intercept::scope(Rc::new(SkipKernel(self)), body),
        }
    }
}
