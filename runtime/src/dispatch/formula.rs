//! Queues an element-wise kernel on a device that compiles its formula, such as a GPU.

use std::iter::zip;

use smallvec::SmallVec;

use super::run::Operands;
use crate::device::Elements;
use crate::error::Result;
use crate::kernel::erased::{Group, Slot};
use crate::math::Formula;
use crate::memory::Work;
use crate::shape::broadcast_strides;
use crate::tensor::{Parts, Source, Tensor};

type Few<T> = SmallVec<[T; 4]>;

pub(super) fn queue(work: &Work, formula: &Formula, operands: &Operands<'_>) -> Result<()> {
    let outputs = operands.outputs.iter().flat_map(Group::items).map(|slot| match *slot {
        Slot::Device(tensor) => tensor,
        _ => unreachable!("a kernel on a device has its outputs there"),
    });
    let outputs: Few<&Tensor> = outputs.collect();
    let inputs = operands.inputs.iter().map(|input| match *input {
        Group::One(Parts::Dense(Source::Tracked(tensor))) => tensor,
        _ => outputs[0],
    });
    let (tensors, dims): (Few<_>, _) =
        (inputs.chain(outputs.iter().copied()).collect(), outputs[0].dims());
    let strides =
        tensors.iter().map(|tensor| broadcast_strides(tensor.dims(), tensor.strides(), dims));
    let strides = strides.collect::<Result<Few<_>>>()?;
    let elements =
        zip(tensors, &strides).map(|(tensor, strides)| Elements { strides, ..tensor.elements() });
    work.device().driver.launch_formula(work.stream(), formula, dims, elements.collect())
}
