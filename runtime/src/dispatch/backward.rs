//! What an op's `backward` key says, as static data, and what a backward op is called with.

use super::op::Op;
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::kernel::erased::{Attr, FromAttr, FromGroup, Group, Groups};
use crate::tensor::Tensor;

/// Where an op's gradient comes from.
#[derive(Debug)]
pub enum Backward {
    /// The gradient is derived from the op's element-wise or row kernel.
    Derive,
    /// A backward op computes the gradient.
    Op {
        /// The backward op's arguments in order, each named by where it comes from in the forward call. Any attribute
        /// for which the backward op has a default is not listed.
        takes: &'static [SavedArgument],
        /// For each output of the backward op, the input of the forward op whose gradient that is.
        gives: &'static [usize],
        /// Calls the backward op on the tensors and attributes that were saved from the forward call.
        call: fn(&Saved) -> Result<Groups<Tensor>>,
    },
}

impl Backward {
    /// Whether the gradient needs the elements of `tensor`, an input or output of the forward call, which must then be
    /// saved. `op` is the forward op, if it has a kernel.
    pub fn reads(&self, op: Option<&Op>, tensor: SavedArgument) -> bool {
        match (self, tensor, op) {
            (Self::Op { takes, .. }, ..) => takes.contains(&tensor),
            (Self::Derive, SavedArgument::Input(index), Some(op)) => {
                op.kernel_inputs().contains(&index)
            }
            (Self::Derive, ..) => false,
        }
    }
}

/// One argument of a backward op: a tensor or an attribute of the forward call, by its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedArgument {
    /// An input of the forward call.
    Input(usize),
    /// Only the meta of a forward input, so its memory need not be kept.
    InputMeta(usize),
    /// An output of the forward call.
    Output(usize),
    /// Only the meta of a forward output, so its memory need not be kept.
    OutputMeta(usize),
    /// The gradient of an output of the forward call.
    Gradient(usize),
    /// An attribute of the forward call.
    Attr(usize),
}

/// What a backward op is called with: the tensors and attributes saved from a forward call, and its outputs' gradients.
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

    /// The forward call's attribute `index`. It is an error if that is not a `T`.
    pub fn attr<'a, T: FromAttr<'a>>(&'a self, index: usize) -> Result<T> {
        self.attrs.get(index).and_then(T::from_attr).ok_or_else(|| misfit(index))
    }

    /// The forward call's attribute `index` as a scalar, whichever numeric type it has.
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
