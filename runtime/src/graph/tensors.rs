//! The containers, such as arrays and vectors, in which tensors go into and come out of a compiled function.

use crate::error::Result;
use crate::tensor::Tensor;

/// One tensor, an array or a vector of them, or a type of your own that holds some.
pub trait Tensors: Sized {
    /// Returns all the tensors, in order.
    fn tensors(&self) -> Vec<&Tensor>;

    /// Returns a container like this one, with `change` applied to each tensor, in the order that `tensors` lists them.
    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self;

    /// Whether `self` and `other` are equal in all but their tensors: in lengths, names and any other field. Arguments
    /// that differ in this way get separate compiled graphs.
    fn has_form_of(&self, other: &Self) -> bool;
}

impl Tensors for Tensor {
    fn tensors(&self) -> Vec<&Tensor> {
        vec![self]
    }

    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        change(self)
    }

    fn has_form_of(&self, _: &Self) -> bool {
        true
    }
}

impl<const N: usize> Tensors for [Tensor; N] {
    fn tensors(&self) -> Vec<&Tensor> {
        self.iter().collect()
    }

    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        self.each_ref().map(change)
    }

    fn has_form_of(&self, _: &Self) -> bool {
        true
    }
}

impl Tensors for Vec<Tensor> {
    fn tensors(&self) -> Vec<&Tensor> {
        self.iter().collect()
    }

    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        self.iter().map(change).collect()
    }

    fn has_form_of(&self, other: &Self) -> bool {
        self.len() == other.len()
    }
}

/// Returns a tensor with the meta of `tensor`, which keeps no memory alive.
pub(super) fn without_data(tensor: &Tensor) -> Tensor {
    Tensor::without_data(tensor.meta().clone())
}

/// As [`Tensors::map`], for a `change` that can fail.
pub(super) fn try_map<T: Tensors>(
    all: &T,
    change: &dyn Fn(&Tensor) -> Result<Tensor>,
) -> Result<T> {
    Ok(rebuilt(all, all.tensors().into_iter().map(change).collect::<Result<_>>()?))
}

/// Returns a copy of `model` with `tensors` in place of its own.
pub(crate) fn rebuilt<T: Tensors>(model: &T, tensors: Vec<Tensor>) -> T {
    let mut tensors = tensors.into_iter();
    model.map(&mut |own| tensors.next().unwrap_or_else(|| own.clone()))
}
