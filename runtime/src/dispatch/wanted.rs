//! Lets a backward op skip the gradients that nothing needs.

use std::cell::Cell;
use std::rc::Rc;

use crate::error::Result;
use crate::intercept::{self, Function, Interceptor, Next};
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
