//! Python's operators on tensors.

use std::borrow::Cow;
use std::iter::once;

use opwright_runtime::Tensor;
use opwright_runtime::dispatch::{Flag, Operand, Operator, Operators, UnaryOp};
use opwright_runtime::kernel::erased::Group;
use pyo3::IntoPyObjectExt;
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::{PyTensor, borrowed, tensor};
use crate::arguments::{Parameter, number};
use crate::call::{call, in_op};
use crate::dlpack::Intent;
use crate::error::{Failure, Result};
use crate::{aliases, gil};

/// Which operand the tensor is whose method Python has called.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Left,
    Right,
}

/// Each operator in the order of the variants, with the standard op that it stands for, and NumPy's ufuncs for it.
pub(super) const NAMES: [(Operator, &str, &[&str]); Operator::Xor as usize + 1] = [
    (Operator::Add, "add", &["add"]),
    (Operator::Sub, "subtract", &["subtract"]),
    (Operator::Mul, "multiply", &["multiply"]),
    (Operator::Div, "divide", &["divide", "true_divide"]),
    (Operator::Pow, "pow", &["power"]),
    (Operator::MatMul, "matmul", &["matmul"]),
    (Operator::Eq, "equal", &["equal"]),
    (Operator::Ne, "not_equal", &["not_equal"]),
    (Operator::Lt, "less_than", &["less"]),
    (Operator::Le, "less_equal", &["less_equal"]),
    (Operator::Gt, "greater_than", &["greater"]),
    (Operator::Ge, "greater_equal", &["greater_equal"]),
    (Operator::And, "logical_and", &["bitwise_and"]),
    (Operator::Or, "logical_or", &["bitwise_or"]),
    (Operator::Xor, "logical_xor", &["bitwise_xor"]),
];

/// The name in an operator's errors.
fn op_name(operator: Operator) -> &'static str {
    NAMES[operator as usize].1
}

pub(super) fn unary(
    py: Python<'_>,
    name: &'static str,
    op: fn(&Operators) -> UnaryOp,
    own: &Tensor,
) -> Result<PyTensor> {
    in_op(name, || {
        let (op, own) = (op(Operators::get()?), aliases::resolve(own)?);
        Ok(PyTensor(gil::release_unless(gil::are_small([&*own]), py, || op(&own))?))
    })
}

#[inline]
pub(super) fn binary(
    operator: Operator,
    own: &Tensor,
    side: Side,
    other: &Bound<'_, PyAny>,
) -> Result<PyTensor> {
    in_op(op_name(operator), || {
        let (py, own) = (other.py(), aliases::resolve(own)?);
        let held: Cow<'_, Tensor>;
        let (operand, other) = match number(other)? {
            Some(number) => (Operand::Number(number), None),
            None => {
                held = borrowed(other)?;
                (Operand::Tensor(&held), Some(&*held))
            }
        };
        let tensors = once(&*own).chain(other);
        let result = gil::release_unless(gil::are_small(tensors), py, || match side {
            Side::Left => operator.apply(&own, operand),
            Side::Right => operator.apply_reflected(&own, operand),
        });
        Ok(PyTensor(result?))
    })
}

/// Writes the result into `target`, which may be another library's.
pub(super) fn assign(
    operator: Operator,
    target: &Bound<'_, PyAny>,
    other: &Bound<'_, PyAny>,
) -> Result<()> {
    const Y: Parameter = Parameter {
        name: "y",
        is_list: false,
        is_optional: false,
        is_written: false,
        is_overwritten: false,
        is_operand: true,
        flag: Flag::SupportTransDtype,
    };
    static PARAMETERS: [Parameter; 2] =
        [Parameter { name: "x", is_written: true, is_overwritten: true, ..Y }, Y];

    in_op(op_name(operator), || {
        let ([x, y], number) = (&PARAMETERS, number(other)?);
        let mut inputs = [x.read(target, |it| tensor(it, Intent::Write))?, Group::Absent];
        if number.is_none() {
            inputs[1] = y.read(other, |it| tensor(it, Intent::Read))?;
        }
        let is_quick = gil::are_small(inputs.iter().flat_map(Group::items));
        call(target.py(), &PARAMETERS, &mut inputs, is_quick, |inputs| {
            let right =
                number.map_or_else(|| Operand::Tensor(&inputs[1].items()[0]), Operand::Number);
            operator.assign(&inputs[0].items()[0], right)
        })
    })
}

pub(super) fn compare(
    comparison: CompareOp,
    own: &Tensor,
    other: &Bound<'_, PyAny>,
) -> Result<Py<PyAny>> {
    let operator = match comparison {
        CompareOp::Eq => Operator::Eq,
        CompareOp::Ne => Operator::Ne,
        CompareOp::Lt => Operator::Lt,
        CompareOp::Le => Operator::Le,
        CompareOp::Gt => Operator::Gt,
        CompareOp::Ge => Operator::Ge,
    };
    // Python then takes the two for unequal, which `tensor in [None, "text"]` relies on.
    if matches!(operator, Operator::Eq | Operator::Ne) && !may_hold_numbers(other)? {
        return Ok(other.py().NotImplemented());
    }
    Ok(binary(operator, own, Side::Left, other)?.into_py_any(other.py())?)
}

/// Whether a comparison with `value` could be meant element by element, even if no operator takes it.
fn may_hold_numbers(value: &Bound<'_, PyAny>) -> Result<bool> {
    if value.is_exact_instance_of::<PyTensor>() || number(value)?.is_some() {
        return Ok(true);
    }
    let class = value.get_type();
    let is_container = class.hasattr("__len__")? && !value.is_instance_of::<PyString>();
    Ok(is_container || class.hasattr("__float__")? || value.hasattr("__dlpack__")?)
}

/// The third argument of Python's `pow`.
pub(super) fn refuse_modulus(modulus: Option<&Bound<'_, PyAny>>) -> Result<()> {
    in_op("pow", || modulus.map_or(Ok(()), |_| Err(Failure::invalid("it takes no modulus"))))
}
