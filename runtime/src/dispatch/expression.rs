//! Functions that generated code calls to evaluate the expressions in a spec, such as the length of a list output.

use std::borrow::Borrow;

use crate::error::{Error, Result};
use crate::place::{DeviceKind, Place};
use crate::tensor::Tensor;

/// A namespace for the functions that generated code calls to evaluate a spec's expressions: list lengths and the
/// arguments of `invoke`. Free functions would be shadowed by an op or an argument of the same name.
#[derive(Debug)]
pub enum Expression {}

impl Expression {
    /// Unwraps the `result` of checked integer arithmetic. An overflow or a division by zero becomes an error of `op`.
    pub fn checked<T>(op: &'static str, result: Option<T>) -> Result<T> {
        result.ok_or_else(|| {
            Error::invalid("an expression in the spec overflows or divides by zero").in_op(op)
        })
    }

    /// Returns `items[index]`, or if that is out of range an error that names `op` and `argument`. `items` is the value
    /// of the list attribute `argument`, or the dims of the tensor `argument`.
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

    /// Converts a list attribute to a wider element type, such as `int[]` to `int64_t[]`, for an op that takes that.
    pub fn widened<T: Copy, Wider: From<T>>(items: &[T]) -> Vec<Wider> {
        items.iter().copied().map(Wider::from).collect()
    }

    /// Borrows each tensor of a list, to pass it to an op's optional list parameter, which takes only references.
    pub fn references(tensors: &[impl Borrow<Tensor>]) -> Vec<&Tensor> {
        tensors.iter().map(Borrow::borrow).collect()
    }

    /// The place of device `index` of `kind`, such as `cuda`. Panics on a bad name, which the generator has ruled out.
    pub fn device(kind: &str, index: u16) -> Place {
        Place::Device(DeviceKind::new(kind).expect("a spec names only valid devices"), index)
    }
}
