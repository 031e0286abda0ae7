//! `+ - * /` on tensors. Rust's orphan rule puts them here, but the runtime knows no op, so they
//! call the functions that the standard ops register.

use std::ops::{Add, Div, Mul, Sub};

use linkme::distributed_slice;

use crate::dtype::{DType, Family, Scalar};
use crate::error::{Error, Result};
use crate::tensor::Tensor;

/// An op of two tensors.
pub type BinaryOp = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// The ops behind the operators.
#[derive(Clone, Copy, Debug)]
pub struct Operators {
    /// `+`.
    pub add: BinaryOp,
    /// `-`.
    pub sub: BinaryOp,
    /// `*`.
    pub mul: BinaryOp,
    /// `/`.
    pub div: BinaryOp,
}

/// Exactly one entry makes the operators work.
#[distributed_slice]
pub static OPERATORS: [Operators];

#[inline]
fn operators() -> Result<&'static Operators> {
    match &*OPERATORS {
        [operators] => Ok(operators),
        [] => Err(Error::unsupported(
            "operators on tensors need the feature `standard-ops` of opwright",
        )),
        _ => Err(Error::unsupported("the operators on tensors are registered more than once")),
    }
}

/// Applies `op` to a tensor and a number, which never widens a tensor of its own family.
fn with_number(
    tensor: &Tensor,
    number: Scalar,
    divides: bool,
    op: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut dtype = number.promote(tensor.dtype());
    if divides && dtype.family() < Family::Float {
        dtype = DType::F32;
    }
    // In a 16-bit float the number itself could round or overflow, before the op does.
    let is_half = matches!(dtype, DType::F16 | DType::BF16);
    let number = Tensor::filled(&[], number, if is_half { DType::F32 } else { dtype })?;
    // The caller has no tensor to move, so no policy may ask for that.
    let result = match tensor.location().filter(|place| !place.is_host()) {
        Some(device) => op(&number.moved(device)?),
        None => op(&number),
    }?;
    if is_half { result.to_dtype(dtype) } else { Ok(result) }
}

macro_rules! operator {
    ($trait:ident::$method:ident, divides: $divides:literal) => {
        operator!(@tensors $trait::$method: &Tensor, &Tensor);
        operator!(@tensors $trait::$method: &Tensor, Tensor);
        operator!(@tensors $trait::$method: Tensor, &Tensor);
        operator!(@tensors $trait::$method: Tensor, Tensor);
        operator!(@number $trait::$method, $divides: &Tensor, f64);
        operator!(@number $trait::$method, $divides: &Tensor, i64);
        operator!(@number $trait::$method, $divides: Tensor, f64);
        operator!(@number $trait::$method, $divides: Tensor, i64);
    };
    (@tensors $trait:ident::$method:ident: $left:ty, $right:ty) => {
        impl $trait<$right> for $left {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, other: $right) -> Result<Tensor> {
                (operators()?.$method)(&self, &other)
            }
        }
    };
    (@number $trait:ident::$method:ident, $divides:literal: $tensor:ty, $number:ty) => {
        impl $trait<$number> for $tensor {
            type Output = Result<Tensor>;

            fn $method(self, number: $number) -> Result<Tensor> {
                with_number(&self, number.into(), $divides, |number| (&self).$method(number))
            }
        }

        impl $trait<$tensor> for $number {
            type Output = Result<Tensor>;

            fn $method(self, tensor: $tensor) -> Result<Tensor> {
                with_number(&tensor, self.into(), $divides, |number| number.$method(&tensor as &Tensor))
            }
        }
    };
}

operator!(Add::add, divides: false);
operator!(Sub::sub, divides: false);
operator!(Mul::mul, divides: false);
operator!(Div::div, divides: true);
