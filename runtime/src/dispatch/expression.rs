//! The steps of a spec's expressions that take more than an operator.

use std::borrow::Borrow;

use crate::error::{Error, Result};
use crate::place::{DeviceKind, Place};
use crate::tensor::Tensor;

/// The functions that generated code computes list lengths and the arguments of `invoke` with. They are not free
/// functions, which an op or an argument of the same name would shadow.
#[derive(Debug)]
pub enum Expression {}

impl Expression {
    /// The result of checked integer arithmetic.
    pub fn checked<T>(op: &'static str, result: Option<T>) -> Result<T> {
        result.ok_or_else(|| {
            Error::invalid("an expression in the spec overflows or divides by zero").in_op(op)
        })
    }

    /// `items[index]`, where the items are the argument `argument` or its dims.
    pub fn item<T: Copy + std::fmt::Debug>(
        op: &'static str,
        argument: &'static str,
        items: &[T],
        index: i64,
    ) -> Result<T> {
        let found = usize::try_from(index).ok().and_then(|index| items.get(index));
        let refusal = || {
            Error::invalid_argument(
                argument,
                format!("index {index} is out of range for {items:?}"),
            )
            .in_op(op)
        };
        found.copied().ok_or_else(refusal)
    }

    /// Each item as a wider type.
    pub fn widened<T: Copy, Wider: From<T>>(items: &[T]) -> Vec<Wider> {
        items.iter().copied().map(Wider::from).collect()
    }

    /// A list argument in the form that an optional one has.
    pub fn references(tensors: &[impl Borrow<Tensor>]) -> Vec<&Tensor> {
        tensors.iter().map(Borrow::borrow).collect()
    }

    /// A device of a kind whose name the generator has checked.
    pub fn device(kind: &str, index: u16) -> Place {
        Place::Device(DeviceKind::new(kind).expect("a spec names only valid devices"), index)
    }
}
