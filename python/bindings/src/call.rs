//! What every call of the package does about memory that other holders and libraries reach too.

use std::iter::zip;

use opwright_runtime::Tensor;
use opwright_runtime::kernel::erased::Group;
use opwright_runtime::memory::Holder;
use pyo3::prelude::*;

use crate::arguments::Parameter;
use crate::dlpack::{address_range, raise_version, take_back_loans};
use crate::error::{Failure, Result, naming};
use crate::footprint::Footprint;
use crate::pytorch::hand_over_imports;
use crate::{aliases, gil};

/// Runs a call of the package as [`naming`] does. It first takes back what other libraries have returned, and
/// last gives back what it has borrowed from PyTorch.
#[inline]
pub(crate) fn in_op<T>(op: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    take_back_loans();
    let result = naming(op, body);
    hand_over_imports();
    result
}

/// Runs `body` on the inputs, without the GIL unless it `is_quick`.
#[inline]
pub(crate) fn call<R: Send>(
    py: Python<'_>,
    parameters: &[Parameter],
    inputs: &mut [Group<Tensor>],
    is_quick: bool,
    body: impl FnOnce(&[Group<Tensor>]) -> opwright_runtime::Result<R> + Send,
) -> Result<R> {
    if !parameters.iter().any(|parameter| parameter.is_written) {
        return gil::release_unless(is_quick, py, || body(inputs).map_err(Failure::from));
    }
    if aliases::is_any_scope_open() {
        for (parameter, group) in zip(parameters, &*inputs).filter(|(it, _)| it.is_overwritten) {
            for target in group.items() {
                aliases::check_target(target, inputs.iter().flat_map(Group::items))
                    .map_err(|it| it.in_argument(parameter.name))?;
            }
        }
    }
    let (result, targets) = gil::release_unless(is_quick, py, || {
        let written = zip(parameters, &*inputs).filter(|(parameter, _)| parameter.is_written);
        let targets: Vec<_> =
            written.flat_map(|(_, it)| it.items()).filter_map(Target::of).collect();
        let result = separate(parameters, inputs, &targets).and_then(|()| Ok(body(inputs)?));
        (result, targets)
    });
    for Target { footprint, .. } in targets.iter().filter(|target| target.has_changed()) {
        raise_version(py, footprint.range.start)?;
        // Only now does it show whether an op with a view writes.
        if aliases::is_any_scope_open() {
            aliases::check_target(&footprint.tensor, inputs.iter().flat_map(Group::items))?;
        }
    }
    result
}

/// A tensor that the call may write. An op with a view, or one that is refused, does not.
struct Target {
    footprint: Footprint,
    version: Option<u64>,
}

impl Target {
    fn of(tensor: &Tensor) -> Option<Self> {
        let version = tensor.holder().map(Holder::version);
        Some(Self { footprint: Footprint::of(tensor)?, version })
    }

    fn has_changed(&self) -> bool {
        self.footprint.tensor.holder().map(Holder::version) != self.version
    }
}

/// Copies each input that a write would reach through another holder, which the runtime takes for other memory.
fn separate(
    parameters: &[Parameter],
    inputs: &mut [Group<Tensor>],
    targets: &[Target],
) -> Result<()> {
    for (parameter, group) in zip(parameters, inputs) {
        for tensor in group.items_mut() {
            let Some(range) = address_range(tensor) else { continue };
            if !targets.iter().any(|target| target.footprint.may_alias(tensor, &range)) {
                continue;
            }
            if parameter.is_written {
                let overlap =
                    Failure::invalid("it may overlap another tensor that the call writes");
                return Err(overlap.in_argument(parameter.name));
            }
            *tensor = tensor.copy()?;
        }
    }
    Ok(())
}
