//! What an op's `backward` key says, as static data, and what a backward op is called with.

use linkme::distributed_slice;

use super::op::Op;
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::kernel::erased::{Attr, FromAttr, FromGroup, Group, Groups, KernelName};
use crate::tensor::Tensor;

/// Where an op's gradient comes from.
#[derive(Debug)]
pub enum Backward {
    /// The gradient is the derivative of the op's element-wise kernel.
    Derive,
    /// A backward op computes the gradient.
    Op {
        /// The backward op's arguments, but for attributes that have defaults.
        takes: &'static [SavedArgument],
        /// For each output of the backward op, the input of the forward op whose gradient that is.
        gives: &'static [usize],
        /// Calls the backward op on what was saved.
        call: fn(&Saved) -> Result<Groups<Tensor>>,
    },
}

/// What a backward op takes of the forward call: a saved tensor or an attribute, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedArgument {
    /// An input.
    Input(usize),
    /// Only the meta of an input.
    InputMeta(usize),
    /// An output.
    Output(usize),
    /// Only the meta of an output.
    OutputMeta(usize),
    /// An output's gradient.
    Gradient(usize),
    /// An attribute.
    Attr(usize),
}

/// What `#[kernel]` makes of an element-wise function for `derive`.
#[derive(Debug)]
pub struct Derivative {
    /// The kernel name that the differentiated function implements.
    pub of: &'static KernelName,
    /// An op that takes the kernel's inputs and its outputs' gradients, then its attributes and a number for each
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
    /// The saved argument `taken`, as a tensor, an option or a list.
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

    /// The attribute of this number as a scalar, whichever numeric type it has.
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
