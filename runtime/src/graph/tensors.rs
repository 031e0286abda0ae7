//! The forms in which tensors go into and come out of a graph.

use crate::tensor::Tensor;

/// One tensor, an array or a vector of them, or a type of your own that holds some.
pub trait Tensors: Sized {
    /// Each tensor, in order.
    fn tensors(&self) -> Vec<&Tensor>;

    /// The same form, with `change` applied to each tensor in that order.
    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self;
}

impl Tensors for Tensor {
    fn tensors(&self) -> Vec<&Tensor> {
        vec![self]
    }

    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        change(self)
    }
}

impl<const N: usize> Tensors for [Tensor; N] {
    fn tensors(&self) -> Vec<&Tensor> {
        self.iter().collect()
    }

    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        self.each_ref().map(change)
    }
}

impl Tensors for Vec<Tensor> {
    fn tensors(&self) -> Vec<&Tensor> {
        self.iter().collect()
    }

    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        self.iter().map(change).collect()
    }
}

/// The form of `model`, with `tensors` in place of its own.
pub(crate) fn rebuilt<T: Tensors>(model: &T, tensors: Vec<Tensor>) -> T {
    let mut tensors = tensors.into_iter();
    model.map(&mut |own| tensors.next().unwrap_or_else(|| own.clone()))
}
