//! Branches and loops on a tensor's value. Each means the same whether it is captured or run at once.

use std::iter::zip;

use super::capture::{self, is_capturing};
use super::ir::{Mark, Node, Operand};
use super::tensors::{Tensors, rebuilt};
use crate::dtype::DType;
use crate::ensure;
use crate::error::{Error, Result, in_op};
use crate::intercept::{self, Role};
use crate::tensor::Tensor;

/// Copies of the results of `then` if `condition`, which is one bool, holds, and else of `otherwise`.
///
/// In a graph both are captured, so they must give the same shapes, dtypes and places.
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
            check_alike("otherwise", &seconds, "`then` gives", &results)?;
            check_form("otherwise", &other_form, "`then` gives", &form)?;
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
    let owned = |values: &T| values.tensors().into_iter().cloned().collect::<Vec<_>>();
    in_op("while_loop", || {
        if !is_capturing() {
            let mut values = copies(initial)?;
            while condition(&values)?.to_scalar()? {
                let next = copies(&body(&values)?)?;
                check_alike("body", &owned(&next), "the loop starts with", &owned(&values))?;
                check_form("body", &next, "the loop starts with", &values)?;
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
            check_alike("body", &next, "the loop starts with", &carried)?;
            check_form("body", &form, "the loop starts with", &values)?;
            capture::with(|capture| capture.copy_operands(next, carried));
            mark(Mark::Repeat, None).map(|()| values)
        })
    })
}

fn check_condition(condition: &Tensor) -> Result<()> {
    condition.readable().map_err(|error| error.in_argument("condition"))?;
    ensure!(
        (condition.dtype(), condition.numel()) == (DType::Bool, 1),
        "condition",
        "expected one bool, found {:?}",
        condition.meta()
    );
    Ok(())
}

fn check_form<T: Tensors>(
    argument: &'static str,
    found: &T,
    source: &str,
    expected: &T,
) -> Result<()> {
    ensure!(found.has_form_of(expected), argument, "it gives another form than {source}");
    Ok(())
}

fn check_alike(
    argument: &'static str,
    found: &[Tensor],
    source: &str,
    expected: &[Tensor],
) -> Result<()> {
    ensure!(
        found.len() == expected.len(),
        argument,
        "it gives {} tensors, but {source} {}",
        found.len(),
        expected.len()
    );
    let Some((index, (found, expected))) = zip(found, expected)
        .enumerate()
        .find(|(_, (a, b))| (a.meta(), a.site()) != (b.meta(), b.site()))
    else {
        return Ok(());
    };
    let [found, expected] = [found, expected].map(|it| format!("{:?} on {}", it.meta(), it.site()));
    Err(Error::invalid_argument(
        argument,
        format!("its tensor {index} is {found}, but {source} {expected}"),
    ))
}

fn copies<T: Tensors>(values: &T) -> Result<T> {
    Ok(rebuilt(
        values,
        values.tensors().into_iter().map(Tensor::row_major_copy).collect::<Result<_>>()?,
    ))
}

/// Captures a branch or a loop. On an error it removes the nodes again, since the function may go on, and must then not
/// be left inside a branch.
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
    capture::with(|capture| {
        let condition = condition.map(|it| capture.operand(it)).transpose()?;
        capture.nodes.push(Node::mark(mark, condition));
        Ok(())
    })
}

fn operands(values: &impl Tensors) -> Result<Vec<Tensor>> {
    let operand =
        |it: &Tensor| it.readable().and_then(|_| capture::with(|capture| capture.operand(it)));
    values.tensors().into_iter().map(operand).collect()
}

fn with_operands<T: Tensors>(values: T) -> Result<(T, Vec<Tensor>)> {
    operands(&values).map(|operands| (values, operands))
}

fn new_variables(sources: Vec<Tensor>) -> Vec<Tensor> {
    capture::with(|capture| {
        let variables: Vec<_> =
            sources.iter().map(|source| capture.variable_like(source)).collect();
        capture.copy_operands(sources, variables.clone());
        variables
    })
}
