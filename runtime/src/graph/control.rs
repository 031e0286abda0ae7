//! Branches and loops on a tensor's value. Each means the same whether it is captured or run at once.

use std::iter::zip;

use super::capture::{self, is_capturing};
use super::ir::{Mark, Node, Operand};
use super::tensors::{Tensors, rebuilt, try_map};
use crate::dtype::DType;
use crate::ensure;
use crate::error::{Error, Result, in_op};
use crate::intercept::{self, Role};
use crate::tensor::Tensor;

/// Calls `then` if `condition`, a tensor of one bool, is true, or else `otherwise`. Returns copies of the results.
///
/// In a graph both closures are captured, so their results must have the same shapes, dtypes and places.
pub fn cond<T: Tensors>(
    condition: &Tensor,
    then: impl FnOnce() -> Result<T>,
    otherwise: impl FnOnce() -> Result<T>,
) -> Result<T> {
    in_op("cond", || {
        check_condition(condition)?;
        if !is_capturing() {
            return copies(&if condition.to_scalar()? { then() } else { otherwise() }?);
        }
        all_or_nothing(|| {
            mark(Mark::If, Some(condition))?;
            let (form, firsts) = capture::nested(|| then().and_then(with_operands))?;
            let results = new_variables(firsts);
            mark(Mark::Else, None)?;
            let (other_form, seconds) = capture::nested(|| otherwise().and_then(with_operands))?;
            check_alike("otherwise", &other_form, "`then` gives", &form)?;
            capture::with(|capture| capture.copy_operands(seconds, results.clone()));
            mark(Mark::EndIf, None)?;
            Ok(rebuilt(&form, results))
        })
    })
}

/// Starts with copies of `initial`, and replaces them by the results of `body` for as long as `condition`
/// gives true. `body` must keep their shapes, dtypes and places.
pub fn while_loop<T: Tensors>(
    initial: &T,
    mut condition: impl FnMut(&T) -> Result<Tensor>,
    mut body: impl FnMut(&T) -> Result<T>,
) -> Result<T> {
    let mut condition =
        |values: &T| condition(values).and_then(|holds| check_condition(&holds).map(|()| holds));
    in_op("while_loop", || {
        if !is_capturing() {
            let mut values = copies(initial)?;
            while condition(&values)?.to_scalar()? {
                let next = copies(&body(&values)?)?;
                check_alike("body", &next, "the loop starts with", &values)?;
                values = next;
            }
            return Ok(values);
        }
        all_or_nothing(|| {
            let carried = new_variables(operands(initial)?);
            let values = rebuilt(initial, carried.clone());
            mark(Mark::Loop, None)?;
            capture::nested(|| mark(Mark::While, Some(&condition(&values)?)))?;
            let (form, next) = capture::nested(|| body(&values).and_then(with_operands))?;
            check_alike("body", &form, "the loop starts with", &values)?;
            capture::with(|capture| capture.copy_operands(next, carried));
            mark(Mark::Repeat, None).map(|()| values)
        })
    })
}

fn check_condition(condition: &Tensor) -> Result<()> {
    condition.readable().map_err(|error| error.in_argument("condition"))?;
    let is_one_bool = (condition.dtype(), condition.numel()) == (DType::Bool, 1);
    ensure!(is_one_bool, "condition", "expected one bool, found {:?}", condition.meta());
    Ok(())
}

fn check_alike<T: Tensors>(name: &'static str, found: &T, source: &str, model: &T) -> Result<()> {
    let (tensors, models) = (found.tensors(), model.tensors());
    let (count, expected) = (tensors.len(), models.len());
    ensure!(count == expected, name, "it gives {count} tensors, but {source} {expected}");
    let describe = |it: &Tensor| format!("{:?} on {}", it.meta(), it.site());
    for (index, (a, b)) in zip(tensors, models).enumerate() {
        let agree = (a.meta(), a.site()) == (b.meta(), b.site());
        ensure!(agree, name, "its tensor {index} is {}, but {source} {}", describe(a), describe(b));
    }
    ensure!(found.has_form_of(model), name, "it gives another form than {source}");
    Ok(())
}

fn copies<T: Tensors>(values: &T) -> Result<T> {
    try_map(values, &Tensor::row_major_copy)
}

/// Runs `body`, which captures a branch or a loop. On an error it removes the nodes that `body` added, since the
/// captured function may handle the error and go on, and the graph must not be left with an unclosed branch.
fn all_or_nothing<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    if intercept::is_active(Role::Tape) {
        return Err(Error::unsupported(
            "in a graph, no gradient passes through a branch or a loop; choose with `where`, or make it `untracked`",
        ));
    }
    let before = capture::with(|capture| capture.nodes.len());
    body().inspect_err(|_| capture::with(|capture| capture.nodes.truncate(before)))
}

fn mark(mark: Mark, condition: Option<&Tensor>) -> Result<()> {
    let node = Node::mark(mark, condition.map(capture::operand).transpose()?);
    capture::with(|capture| capture.nodes.push(node));
    Ok(())
}

fn operands(values: &impl Tensors) -> Result<Vec<Tensor>> {
    values.tensors().into_iter().map(capture::operand).collect()
}

fn with_operands<T: Tensors>(values: T) -> Result<(T, Vec<Tensor>)> {
    operands(&values).map(|operands| (values, operands))
}

fn new_variables(sources: Vec<Tensor>) -> Vec<Tensor> {
    capture::with(|capture| {
        let variables: Vec<_> = sources.iter().map(|it| capture.variable_like(it)).collect();
        capture.copy_operands(sources, variables.clone());
        variables
    })
}
