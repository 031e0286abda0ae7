//! Gives a test's tensor its LoD, kind and place for one call, and brings back what happened to it.

use std::iter::zip;

use opwright_runtime::memory::Holder;
use opwright_runtime::{DType, Error, Kind, Meta, Place, Result, Tensor};

use crate::inputs::Input;
use crate::sparse::{to_dense, to_sparse};

/// Returns an input as the op gets it: at `place`, and of its sample's kind. A dense one keeps its strides and
/// offset.
pub(super) fn stage(Input { tensor, sample }: &Input, place: Place) -> Result<Tensor> {
    let mut staged = match sample.kind {
        Kind::Dense => relocated(tensor, place)?,
        kind => {
            let is_awkward = !tensor.is_contiguous() || tensor.offset() > 0;
            let sparse = to_sparse(tensor, kind, is_awkward)?;
            sparse.to(place)?.with_values(&relocated(&sparse.values()?, place)?)?
        }
    };
    // A case with fewer rows than its sample has no LoD.
    let lod = sample.lod()?;
    if lod.rows().as_ref() == staged.dims().first() {
        staged.set_lod(lod)?;
    }
    Ok(staged)
}

/// Makes `original` show whatever the call wrote to `staged`.
pub(super) fn write_back(staged: &Tensor, original: &Tensor) -> Result<()> {
    let repeats = |(&dim, &stride): (&usize, &isize)| dim > 1 && stride == 0;
    match staged.kind() {
        Kind::Dense if staged.is_shared_with(original) => Ok(()),
        Kind::Dense => all_bytes(original)?.copy_from(&all_bytes(staged)?),
        // A broadcast cannot be written.
        _ if zip(original.dims(), original.strides()).any(repeats) => Ok(()),
        _ => original.copy_from(&dense_on_cpu(staged)?),
    }
}

/// Returns an output as a dense tensor on the CPU.
pub(super) fn dense_on_cpu(output: &Tensor) -> Result<Tensor> {
    if output.is_initialized() { to_dense(&output.to(Place::Cpu)?) } else { Ok(output.clone()) }
}

/// Copies the whole holder of `tensor` to `place`, and returns a view of the copy with the same strides and offset.
pub(super) fn relocated(tensor: &Tensor, place: Place) -> Result<Tensor> {
    if tensor.place()? == place {
        return Ok(tensor.clone());
    }
    let holder = holder_of(&all_bytes(tensor)?.to(place)?)?;
    Tensor::from_holder(holder, tensor.meta().clone(), tensor.strides(), tensor.offset())
}

pub(super) fn all_bytes(tensor: &Tensor) -> Result<Tensor> {
    let meta = Meta::new(&[tensor.capacity()], DType::U8)?;
    Tensor::from_holder(holder_of(tensor)?, meta, &[1], 0)
}

fn holder_of(tensor: &Tensor) -> Result<Holder> {
    tensor.holder().cloned().ok_or_else(|| Error::invalid("the tensor has no data"))
}
