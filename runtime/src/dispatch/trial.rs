//! Runs an op with a kernel of the caller's choice, for generated tests.

use std::cell::{Cell, RefCell};
use std::ptr;

use super::op::Op;
use crate::kernel::erased::{Groups, Kernel};
use crate::tensor::Tensor;

/// How the calls of one op run in a scope.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// The op whose calls are affected.
    pub op: &'static Op,
    /// The only kernel that may be chosen.
    pub kernel: &'static Kernel,
    /// The byte that new outputs are filled with before the kernel runs.
    pub poison: u8,
}

thread_local! {
    static CURRENT: Cell<Option<Trial>> = const { Cell::new(None) };
    static OUTPUTS: RefCell<Option<Groups<Tensor>>> = const { RefCell::new(None) };
}

impl Trial {
    /// Also gives all outputs of the op's last call, the intermediate ones included, unless that
    /// took the shortcut for small calls, which has none.
    pub fn run<R>(self, body: impl FnOnce() -> R) -> (R, Option<Groups<Tensor>>) {
        OUTPUTS.set(None);
        (crate::scope::with(&CURRENT, self, body), OUTPUTS.take())
    }

    pub(super) fn of(op: &Op) -> Option<Self> {
        CURRENT.get().filter(|trial| ptr::eq(trial.op, op))
    }

    pub(super) fn observe(self, outputs: &Groups<Tensor>) {
        OUTPUTS.set(Some(outputs.clone()));
    }
}
