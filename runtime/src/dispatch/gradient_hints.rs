//! Two interceptors that let a backward pass skip unneeded work: unwanted gradients, and a repeated forward kernel.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use super::backward::{Backward, SavedArgument};
use super::call::Call;
use super::op::Op;
use crate::error::{Error, Result};
use crate::intercept::{self, Function, Interceptor, Next, NextCall, Role};
use crate::kernel::erased::Groups;
use crate::tensor::Tensor;

/// Tells a backward op that is a `#[function]` which of its outputs are needed.
struct WantedOutputs {
    wanted: Vec<bool>,
    /// How many nested `#[function]`s are running. `wanted` applies only at depth 1, which is the backward op itself,
    /// and not to the functions that it calls.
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

/// Lets a backward op that is a `#[function]` skip work: returns `gradient()`, or `None` if the backward pass does not
/// need the op's output with index `output`. The spec must list that output under `optional`.
pub fn if_wanted<T>(output: u32, gradient: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    let hint = intercept::innermost::<WantedOutputs>().filter(|hint| hint.depth.get() == 1);
    let is_skipped = hint.is_some_and(|hint| hint.wanted.get(output as usize) == Some(&false));
    (!is_skipped).then(gradient).transpose()
}

/// Runs `body`, which calls a backward op, and lets `if_wanted` there see which of the op's outputs are `wanted`.
pub(crate) fn wanting<R>(wanted: impl Iterator<Item = bool>, body: impl FnOnce() -> R) -> R {
    intercept::scope(Rc::new(WantedOutputs { wanted: wanted.collect(), depth: Cell::new(0) }), body)
}

/// An interceptor under which one out-of-place call of `op` on a tape allocates its outputs but does not run the kernel.
struct SkipKernel {
    op: &'static Op,
    has_skipped: Cell<bool>,
}

impl Interceptor for SkipKernel {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        if self.has_skipped.get() {
            let skipped = self.op.name();
            return Err(Error::invalid(format!(
                "no op may follow `{skipped}` in `only_for_gradients`, since its outputs have no values"
            )));
        }
        let is_skipped =
            ptr::eq(call.op, self.op) && !call.in_place && intercept::is_active(Role::Tape);
        self.has_skipped.set(is_skipped);
        next(&Call { wants_values: call.wants_values && !is_skipped, ..*call })
    }
}

impl Op {
    /// Runs `body`, which calls this op only to put the call on a tape, as PyTorch's backward pass needs. The op's
    /// kernel is skipped, and its outputs hold arbitrary values, unless the backward op reads those outputs. So a
    /// further call in `body`, which could read them, is an error.
    pub fn only_for_gradients<R>(&'static self, body: impl FnOnce() -> R) -> R {
        let is_output = |it: &SavedArgument| matches!(it, SavedArgument::Output(_));
        match self.backward {
            Some(Backward::Op { takes, .. }) if takes.iter().any(is_output) => body(),
            _ => intercept::scope(
                Rc::new(SkipKernel { op: self, has_skipped: Cell::new(false) }),
                body,
            ),
        }
    }
}
