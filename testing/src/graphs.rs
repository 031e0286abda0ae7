//! Runs a call of the op under test as a compiled graph.

use std::sync::OnceLock;

use opwright_runtime::kernel::erased::{Group, Groups};
use opwright_runtime::{Kind, Result, Tensor, graph};

/// Runs `call` as a graph. The first `given` dense tensors are the graph's inputs, and the others its constants.
pub(super) fn compiled(
    inputs: &[Group<Tensor>],
    given: usize,
    call: impl Fn(&[Group<Tensor>]) -> Result<Groups<Tensor>> + Sync,
) -> Result<Groups<Tensor>> {
    let dense = inputs.iter().flat_map(Group::items).filter(|tensor| tensor.kind() == Kind::Dense);
    let form = OnceLock::<Groups<()>>::new();
    let function = |placeholders: &Vec<Tensor>| {
        let mut placeholders = placeholders.iter();
        let mut replace = |own: &Tensor| {
            if own.kind() == Kind::Dense { placeholders.next().unwrap_or(own) } else { own }.clone()
        };
        let outputs =
            call(&inputs.iter().map(|group| group.as_ref().map(&mut replace)).collect::<Vec<_>>())?;
        form.get_or_init(|| outputs.iter().map(|group| group.as_ref().map(drop)).collect());
        Ok(outputs.into_iter().flat_map(Group::into_items).collect::<Vec<_>>())
    };
    let mut outputs =
        graph::compile(function).run(&dense.take(given).cloned().collect())?.into_iter();
    let fill = |group: Group<()>| group.map(|()| outputs.next().expect("there is one for each"));
    Ok(form.into_inner().unwrap_or_default().into_iter().map(fill).collect())
}
