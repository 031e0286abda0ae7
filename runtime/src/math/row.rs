//! What the body of a `#[kernel(rows)]` can ask about its whole row.
//!
//! The body is written for one element. A reduction takes a value that each element computes, and gives all of them
//! the same result. In any other kind of kernel, a call of these functions fails the build.

use super::symbol::{Symbol, Traced, with_builder};
use super::{Analytic, Equality, Float, Integer, Number, Operation, Real, Reducer, Select};
use crate::dtype::DType;

/// The sum of `value` over the row. Floats are added in an order that depends only on the shapes and strides.
pub fn sum<T: Number>(value: T) -> T {
    reduce(Reducer::Sum, value)
}

/// The mean of `value` over the row, which is NaN for an empty row.
pub fn mean<T: Analytic>(value: T) -> T {
    sum(value) / T::from_integer(len::<T>())
}

/// The largest `value` in the row, or NaN if there is one. Elements that tie share the gradient.
pub fn max<T: Real>(value: T) -> T {
    reduce(Reducer::Max, value)
}

/// The smallest `value` in the row, or NaN if there is one. Elements that tie share the gradient.
pub fn min<T: Real>(value: T) -> T {
    reduce(Reducer::Min, value)
}

/// The logarithm of the sum of `value.exp()` over the row, computed so that it does not overflow.
pub fn logsumexp<T: Float>(value: T) -> T {
    let largest = max(value).detach();
    let shift = largest.is_finite().select(|| largest, || T::constant(0.0));
    sum((value - shift).exp()).ln() + shift
}

/// The `value` of the element at `position`, which must be the same along the row. The call fails if the row has no
/// such element.
pub fn at<T: Number>(value: T, position: Integer<T>) -> T {
    let position = symbol(position).step();
    let position: Symbol<true> = push(Operation::Position(position), false);
    let is_there = push::<Symbol<true>>(Operation::Index, true).equals(position);
    // The zero has the dtype of `value`, which may be an integer beside the kernel's floats.
    let (value, zero) = (symbol(value), symbol(T::constant(0)));
    sum(number::<T>(is_there.select(|| value, || zero).step()))
}

/// The position of the element in its row, from 0. In a kernel's body, `T` need not be written.
pub fn index<T: Number>() -> Integer<T> {
    push(Operation::Index, true)
}

/// The number of elements in a row. In a kernel's body, `T` need not be written.
pub fn len<T: Number>() -> Integer<T> {
    push(Operation::Len, false)
}

fn reduce<T: Number>(reducer: Reducer, value: T) -> T {
    let value = symbol(value).step();
    number(with_builder(|builder| builder.reduce(reducer, value)))
}

fn push<T: Number>(operation: Operation, varies: bool) -> T {
    number(with_builder(|builder| builder.push(operation, DType::I64, varies)))
}

/// The conversions between a number type and the index of a step, which only symbols have.
const fn conversions<T: Number>() -> Conversions<T> {
    T::SYMBOLIC.expect("`row::` functions need a whole row: mark the kernel `#[kernel(rows)]`")
}

#[doc(hidden)]
pub type Conversions<T> = (fn(T) -> usize, fn(usize) -> T);

fn symbol<T: Number>(value: T) -> Symbol {
    Symbol::at(const { conversions::<T>() }.0(value))
}

fn number<T: Number>(step: usize) -> T {
    const { conversions::<T>() }.1(step)
}
