//! An op under test in its other forms: compiled, and as the calls that it `fuses`.

use parking_lot::Mutex;

use crate::dispatch::{Flag, Input};
use crate::error::{Error, Result};
use crate::graph::{self, Pattern};
use crate::kernel::erased::{Attr, Group, Groups};
use crate::tensor::{Kind, Tensor};

/// Runs `call` as a graph. The first `given` dense tensors are its inputs, and it captures the others.
pub(super) fn compiled(
    inputs: &[Group<Tensor>],
    given: usize,
    call: impl Fn(&[Group<Tensor>]) -> Result<Groups<Tensor>> + Sync,
) -> Result<Groups<Tensor>> {
    let dense = inputs.iter().flat_map(Group::items).filter(|tensor| tensor.kind() == Kind::Dense);
    let form = Mutex::new(Groups::new());
    let function = |placeholders: &Vec<Tensor>| {
        let mut placeholders = placeholders.iter();
        let mut replace = |own: &Tensor| {
            if own.kind() == Kind::Dense { placeholders.next().unwrap_or(own) } else { own }.clone()
        };
        let outputs =
            call(&inputs.iter().map(|group| group.as_ref().map(&mut replace)).collect::<Vec<_>>())?;
        *form.lock() = outputs.iter().map(|group| group.as_ref().map(drop)).collect();
        Ok(outputs.into_iter().flat_map(Group::into_items).collect::<Vec<_>>())
    };
    let mut outputs =
        graph::compile(function).run(&dense.take(given).cloned().collect())?.into_iter();
    Ok(form
        .into_inner()
        .into_iter()
        .map(|group| group.map(|()| outputs.next().expect("there is one for each")))
        .collect())
}

/// Makes the calls of `pattern`, with the fused op's arguments at its leaves.
pub(super) fn evaluate(
    pattern: &Pattern,
    inputs: &[Group<Tensor>],
    attrs: &[Attr<'static>],
) -> Result<Groups<Tensor>> {
    let Pattern::Call(op, arguments) = pattern else { unreachable!("a pattern is a call") };
    let (tensors, others) = arguments.split_at(op.input_count().min(arguments.len()));
    let tensor = |index: usize| match tensors.get(index) {
        Some(inner @ Pattern::Call(..)) => Ok(evaluate(inner, inputs, attrs)?.swap_remove(0)),
        Some(&Pattern::Input(input)) => Ok(inputs[input].clone()),
        _ => Ok(Group::Absent),
    };
    let tensors = (0..op.input_count()).map(tensor).collect::<Result<Vec<_>>>()?;
    let tensors: Vec<_> = tensors
        .iter()
        .map(|group| Input::prepare(group.as_ref(), Flag::SupportTransDtype))
        .collect();

    let mut values = (op.blank_attrs)();
    for (value, pattern) in values.iter_mut().zip(others) {
        let given = match *pattern {
            Pattern::Attr(index) => Some(attrs[index].clone()),
            _ => pattern.literal().and_then(|literal| literal.in_type_of(value)),
        };
        *value = given.ok_or_else(|| {
            Error::faulty(format!(
                "the pattern gives `{}` a value of another type than {value:?}",
                op.name()
            ))
        })?;
    }
    Ok(op.call(&tensors, &values).run()?.into_groups())
}
