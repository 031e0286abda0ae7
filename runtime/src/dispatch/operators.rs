//! Operators on tensors: Rust's `+ - * /`, and the further ones that Python has. The orphan rule
//! puts them here, but the runtime knows no op, so they call the functions that the standard ops register.

use std::ops::{Add, Div, Mul, Sub};

use linkme::distributed_slice;

use super::policy::Policy;
use crate::dtype::{DType, Family, Scalar, c128};
use crate::error::{Error, Result};
use crate::intercept::{self, Role};
use crate::place::Place;
use crate::tensor::Tensor;

/// An op of one tensor.
pub type UnaryOp = fn(&Tensor) -> Result<Tensor>;

/// An op of two tensors.
pub type BinaryOp = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// The ops behind the operators.
#[derive(Clone, Copy, Debug)]
pub struct Operators {
    /// `-x`.
    pub neg: UnaryOp,
    /// `abs(x)`.
    pub abs: UnaryOp,
    /// `~x`.
    pub not: UnaryOp,
    /// Gives the op of an [`Operator`], with its in-place form if it has one.
    pub binary: fn(Operator) -> (BinaryOp, Option<BinaryOp>),
}

/// Where the standard ops register the functions behind the operators. With no entry, or several, operators fail.
#[distributed_slice]
pub static OPERATORS: [Operators];

impl Operators {
    /// The functions registered in [`OPERATORS`]. It is an error unless exactly one set is registered.
    #[inline]
    pub fn get() -> Result<&'static Self> {
        match &*OPERATORS {
            [operators] => Ok(operators),
            [] => Err(Error::unsupported(
                "operators on tensors need the feature `standard-ops` of opwright",
            )),
            _ => Err(Error::unsupported("the operators on tensors are registered more than once")),
        }
    }
}

/// An operator with two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `+`.
    Add,
    /// `-`.
    Sub,
    /// `*`.
    Mul,
    /// `/`.
    Div,
    /// `**`.
    Pow,
    /// `@`.
    MatMul,
    /// `==`.
    Eq,
    /// `!=`.
    Ne,
    /// `<`.
    Lt,
    /// `<=`.
    Le,
    /// `>`.
    Gt,
    /// `>=`.
    Ge,
    /// `&`.
    And,
    /// `|`.
    Or,
    /// `^`.
    Xor,
}

/// What an [`Operator`] combines a tensor with.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// Another tensor.
    Tensor(&'a Tensor),
    /// A number. It takes the tensor's dtype if both are of one family (integer, float, ...): float16 * 2.0 is float16.
    Number(Scalar),
}

impl Operator {
    /// Applies the operator with `tensor` on the left.
    #[inline]
    pub fn apply(self, tensor: &Tensor, right: Operand<'_>) -> Result<Tensor> {
        let (op, _) = self.ops()?;
        self.with_operand(tensor, right, |right| op(tensor, right))
    }

    /// Applies the operator with `tensor` on the right.
    #[inline]
    pub fn apply_reflected(self, tensor: &Tensor, left: Operand<'_>) -> Result<Tensor> {
        let (op, _) = self.ops()?;
        self.with_operand(tensor, left, |left| op(left, tensor))
    }

    /// Writes the operator's result into `target`, which is its left operand.
    pub fn assign(self, target: &Tensor, right: Operand<'_>) -> Result<()> {
        let (_, op) = self.ops()?;
        let op = op.ok_or_else(|| Error::unsupported("it has no in-place form"))?;
        self.with_operand(target, right, |right| op(target, right)).map(drop)
    }

    /// Whether the operator has an in-place form, such as `+=`, for [`Operator::assign`] to call.
    pub fn can_assign(self) -> bool {
        matches!(self.ops(), Ok((_, Some(_))))
    }

    #[inline]
    fn ops(self) -> Result<(BinaryOp, Option<BinaryOp>)> {
        Ok((Operators::get()?.binary)(self))
    }

    /// Whether the operator is one of the six comparisons.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }

    #[inline]
    fn with_operand(
        self,
        tensor: &Tensor,
        operand: Operand<'_>,
        op: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let number = match operand {
            Operand::Tensor(other) => return op(other),
            Operand::Number(number) => number,
        };
        let dtype = self.operand_dtype(number, tensor.dtype())?;
        // A 16-bit float could round the number or overflow, so compute in float32 and cast the result back.
        let is_widened = matches!(dtype, DType::F16 | DType::BF16) && !self.is_comparison();
        let number = Tensor::number(number, if is_widened { DType::F32 } else { dtype })?;
        let result = match tensor.location() {
            Some(place @ Place::Device(..)) if !takes_numbers_by_value(tensor) => {
                op(&number.moved(place)?)
            }
            _ => op(&number),
        }?;
        if is_widened { result.to_dtype(dtype) } else { Ok(result) }
    }

    /// The dtype to give `number` when the other operand has dtype `tensor`. For operators like `+`, an integer that
    /// does not fit is allowed to wrap, since wrapping the exact result would give the same value.
    fn operand_dtype(self, number: Scalar, tensor: DType) -> Result<DType> {
        let dtype = number.promote(tensor);
        let is_whole = dtype.family() < Family::Float;
        match self {
            Self::Div if is_whole => Ok(DType::F32),
            Self::Pow if is_whole => check_in_range(number, dtype).map(|()| dtype),
            _ if self.is_comparison() && !is_in_range(number, dtype) => {
                Ok(dtype.promote(if is_whole { DType::I64 } else { DType::F64 }))
            }
            _ => Ok(dtype),
        }
    }
}

/// Makes a tensor of `number`, to pass to an op whose other inputs promote to `dtype` and are in `place`.
///
/// If `number` is of the family of `dtype` (integer, float, ...), it takes that dtype, and it is an error if it does
/// not fit.
pub fn number_as_input(number: Scalar, dtype: DType, place: Place) -> Result<Tensor> {
    let dtype = number.promote(dtype);
    check_in_range(number, dtype)?;
    let number = Tensor::number(number, dtype)?;
    // Move the number here. In dispatch, a strict policy would refuse, and blame a tensor that the user never made.
    if place.is_host() { Ok(number) } else { number.moved(place) }
}

/// Whether an operator such as `tensor * 2.0` can leave its number on the CPU, to reach the device as a launch
/// argument. Under a tape or a capture it cannot: the number is kept for other ops, which may need it in device memory.
fn takes_numbers_by_value(tensor: &Tensor) -> bool {
    let device = tensor.holder().and_then(|holder| holder.tracked()?.device());
    device.is_some_and(|device| device.driver.runs_formulas())
        && Policy::current().change_place
        && !intercept::is_active(Role::Tape)
        && !intercept::is_active(Role::Capture)
}

/// Whether `number` survives a cast to `dtype`: an integer must not wrap, nor a float round to zero or to infinity.
fn is_in_range(number: Scalar, dtype: DType) -> bool {
    let class = |it: Scalar| (it.to::<bool>(), it.to::<c128>().is_finite());
    match number.rounded_to(dtype) {
        Scalar::Int(held) => held == number.to::<i64>(),
        held => class(held) == class(number),
    }
}

fn check_in_range(number: Scalar, dtype: DType) -> Result<()> {
    if is_in_range(number, dtype) {
        return Ok(());
    }
    Err(Error::invalid(format!("{number} is out of range for {dtype}; cast the tensor")))
}

macro_rules! operator {
    ($trait:ident::$method:ident) => {
        operator!(@tensors $trait::$method: &Tensor, &Tensor);
        operator!(@tensors $trait::$method: &Tensor, Tensor);
        operator!(@tensors $trait::$method: Tensor, &Tensor);
        operator!(@tensors $trait::$method: Tensor, Tensor);
        operator!(@number $trait::$method: &Tensor, f64);
        operator!(@number $trait::$method: &Tensor, i64);
        operator!(@number $trait::$method: Tensor, f64);
        operator!(@number $trait::$method: Tensor, i64);
    };
    (@tensors $trait:ident::$method:ident: $left:ty, $right:ty) => {
        impl $trait<$right> for $left {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, other: $right) -> Result<Tensor> {
                (Operator::$trait.ops()?.0)(&self, &other)
            }
        }
    };
    (@number $trait:ident::$method:ident: $tensor:ty, $number:ty) => {
        impl $trait<$number> for $tensor {
            type Output = Result<Tensor>;

            fn $method(self, number: $number) -> Result<Tensor> {
                Operator::$trait.apply(&self, Operand::Number(number.into()))
            }
        }

        impl $trait<$tensor> for $number {
            type Output = Result<Tensor>;

            fn $method(self, tensor: $tensor) -> Result<Tensor> {
                Operator::$trait.apply_reflected(&tensor, Operand::Number(self.into()))
            }
        }
    };
}

operator!(Add::add);
operator!(Sub::sub);
operator!(Mul::mul);
operator!(Div::div);
