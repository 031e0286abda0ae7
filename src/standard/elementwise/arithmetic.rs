//! Arithmetic on broadcast tensors, and the operators that stand for it.

use opwright::Family;
use opwright::dispatch::{BinaryOp, OPERATORS, Operator, Operators};
use opwright::generated::linkme;
use opwright::ops::{self, logical_and, logical_or, logical_xor};
use opwright::prelude::*;

#[linkme::distributed_slice(OPERATORS)]
#[linkme(crate = linkme)]
static STANDARD: Operators = Operators {
    neg: ops::neg,
    abs: ops::abs,
    not: |x| check_mask("x", x).and_then(|()| ops::logical_not(x)),
    binary: |operator| match operator {
        Operator::Add => (ops::add, Some(ops::add_)),
        Operator::Sub => (ops::subtract, Some(ops::subtract_)),
        Operator::Mul => (ops::multiply, Some(ops::multiply_)),
        Operator::Div => (ops::divide, Some(ops::divide_)),
        Operator::Pow => (ops::pow, Some(ops::pow_)),
        Operator::MatMul => (ops::matmul, None),
        Operator::Eq => (ops::equal, None),
        Operator::Ne => (ops::not_equal, None),
        Operator::Lt => (ops::less_than, None),
        Operator::Le => (ops::less_equal, None),
        Operator::Gt => (ops::greater_than, None),
        Operator::Ge => (ops::greater_equal, None),
        Operator::And => {
            (|x, y| combine(logical_and, x, y), Some(|x, y| combine_into(logical_and, x, y)))
        }
        Operator::Or => {
            (|x, y| combine(logical_or, x, y), Some(|x, y| combine_into(logical_or, x, y)))
        }
        Operator::Xor => {
            (|x, y| combine(logical_xor, x, y), Some(|x, y| combine_into(logical_xor, x, y)))
        }
    },
};

/// Python applies `& | ^ ~` to the bits of an integer, so the logical ops stand for them only on bools.
fn check_mask(argument: &'static str, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    ensure!(dtype == DType::Bool, argument, "the operators `& | ^ ~` take bools, found {dtype}");
    Ok(())
}

fn combine(op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    check_mask("x", x)?;
    check_mask("y", y)?;
    op(x, y)
}

fn combine_into(op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let result = combine(op, x, y)?;
    let (expected, found) = (x.dims(), result.dims());
    ensure!(expected == found, "x", "it has shape {expected:?}, but the result has {found:?}");
    x.copy_from(&result).map(|()| x.clone())
}

#[kernel(elementwise, dtypes = [all])]
fn add<T: Number>(x: T, y: T) -> T {
    x + y
}

#[kernel(elementwise, dtypes = [integers, floats, complex])]
fn subtract<T: Number>(x: T, y: T) -> T {
    x - y
}

#[kernel(elementwise, dtypes = [all])]
fn multiply<T: Number>(x: T, y: T) -> T {
    x * y
}

#[kernel(elementwise, dtypes = [floats, complex])]
fn divide<T: Number>(x: T, y: T) -> T {
    x / y
}

#[kernel(elementwise, dtypes = [bool, integers, floats])]
fn maximum<T: Real>(x: T, y: T) -> T {
    x.max(y)
}

#[kernel(elementwise, dtypes = [all])]
fn r#where<T: Number>(condition: Mask<T>, x: T, y: T) -> T {
    if condition { x } else { y }
}

#[kernel(elementwise, dtypes = [bool, integers, floats])]
fn minimum<T: Real>(x: T, y: T) -> T {
    x.min(y)
}

#[kernel(elementwise, dtypes = [integers, floats, complex])]
fn pow<T: Number>(x: T, y: T) -> T {
    x.pow(y)
}

#[infer_meta]
fn clip_meta(x: &Meta, min: f64, max: f64) -> Result<Meta> {
    for (argument, bound) in [("min", min), ("max", max)] {
        let fits = x.dtype().family() >= Family::Float || bound.trunc() == bound;
        ensure!(fits, argument, "expected a whole number for {}, found {bound}", x.dtype());
    }
    Ok(x.clone())
}

#[kernel(elementwise, dtypes = [floats])]
fn clip<T: Real>(x: T, min: T, max: T) -> T {
    x.clamp(min, max)
}

/// A bound beyond the dtype's range saturates, where an element-wise kernel would refuse it.
#[kernel(implements = clip, dtypes = [integers])]
fn clip_integers<T: RealElement>(x: Strided<T>, min: f64, max: f64, mut out: Out<T>) {
    let (min, max) = (T::Compute::constant(min), T::Compute::constant(max));
    let pairs = x.iter().zip(out.iter_mut());
    pairs.for_each(|(x, out)| *out = T::narrow(Real::clamp(x.widen(), min, max)));
}
