//! What an op's `backward` key says, as static data, and what a backward op is called with.

use std::cell::Cell;

use linkme::distributed_slice;

use super::op::Op;
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::kernel::erased::{Attr, FromAttr, FromGroup, Group, Groups, KernelName};
use crate::scope;
use crate::tensor::Tensor;

/// Where an op's gradient comes from.
#[derive(Debug)]
pub enum Backward {
    /// The derivative of its element-wise kernel.
    Derive,
    /// A backward op.
    Op {
        /// Its arguments, but for attributes that have defaults.
        takes: &'static [SavedArgument],
        /// For each of its outputs, the input whose gradient that is.
        gives: &'static [usize],
        /// Calls it.
        call: fn(&Saved) -> Result<Groups<Tensor>>,
    },
}

/// What a backward op takes of the forward call, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedArgument {
    /// An input.
    Input(usize),
    /// Only the meta of one.
    InputMeta(usize),
    /// An output.
    Output(usize),
    /// Only the meta of one.
    OutputMeta(usize),
    /// An output's gradient.
    Gradient(usize),
    /// An attribute.
    Attr(usize),
}

/// What `#[kernel]` makes of an element-wise function for `derive`.
#[derive(Debug)]
pub struct Derivative {
    /// The name that the function implements.
    pub of: &'static KernelName,
    /// It takes the kernel's inputs and its outputs' gradients, then its attributes and a number for each
    /// input. It gives the sum of the gradients of the inputs whose number is 1.
    pub op: &'static Op,
}

/// Every derivative of the program.
#[distributed_slice]
pub static DERIVATIVES: [Derivative];

/// A forward call, and the gradients of its outputs.
#[derive(Debug)]
pub struct Saved {
    pub(crate) inputs: Groups<Tensor>,
    pub(crate) outputs: Groups<Tensor>,
    pub(crate) gradients: Groups<Tensor>,
    pub(crate) attrs: Vec<Attr<'static>>,
}

impl Saved {
    /// A tensor, an option or a list.
    pub fn tensor<'a, T: FromGroup<&'a Tensor>>(&'a self, taken: SavedArgument) -> Result<T> {
        let group = match taken {
            SavedArgument::Input(index) | SavedArgument::InputMeta(index) => self.inputs.get(index),
            SavedArgument::Output(index) | SavedArgument::OutputMeta(index) => {
                self.outputs.get(index)
            }
            SavedArgument::Gradient(index) => self.gradients.get(index),
            SavedArgument::Attr(_) => None,
        };
        T::from_group(group.map(Group::as_ref).unwrap_or_default())
    }

    /// The attribute of this number.
    pub fn attr<'a, T: FromAttr<'a>>(&'a self, index: usize) -> Result<T> {
        self.attrs.get(index).and_then(T::from_attr).ok_or_else(|| misfit(index))
    }

    /// The same for a number of any type.
    pub fn number(&self, index: usize) -> Result<Scalar> {
        Ok(match self.attrs.get(index) {
            Some(&Attr::Bool(value)) => value.into(),
            Some(&Attr::I32(value)) => value.into(),
            Some(&Attr::I64(value)) => value.into(),
            Some(&Attr::F32(value)) => value.into(),
            Some(&Attr::F64(value)) => value.into(),
            Some(&Attr::Scalar(value)) => value,
            _ => return Err(misfit(index)),
        })
    }
}

fn misfit(index: usize) -> Error {
    Error::faulty(format!("the backward op takes attribute {index} in another type"))
}

thread_local! {
    /// A bit for each output that is not wanted: of the next function, and of the one that is running.
    static NEXT_SKIPS: Cell<Option<u64>> = const { Cell::new(None) };
    static SKIPS: Cell<Option<u64>> = const { Cell::new(None) };
}

/// In a `#[function]` that is a backward op: `gradient()`, unless nothing needs the op's output of this
/// number. List that output under `optional`.
pub fn if_wanted<T>(output: u32, gradient: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    let is_skipped =
        SKIPS.get().and_then(|bits| bits.checked_shr(output)).is_some_and(|it| it & 1 == 1);
    (!is_skipped).then(gradient).transpose()
}

/// Runs a backward op. `wanted` has an item for each of its outputs.
pub(crate) fn wanting<R>(wanted: impl Iterator<Item = bool>, body: impl FnOnce() -> R) -> R {
    let bits = (0..u64::BITS).zip(wanted).map(|(bit, is_wanted)| u64::from(!is_wanted) << bit);
    scope::with(&NEXT_SKIPS, bits.sum(), body)
}

/// Runs a function. The functions that it calls in turn want all of their outputs.
pub(super) fn as_function<R>(body: impl FnOnce() -> R) -> R {
    scope::replacing(&SKIPS, NEXT_SKIPS.take(), body)
}
