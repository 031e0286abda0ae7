//! Gives a test's tensor its LoD, kind and place for one call, and brings back what happened to it.

use super::inputs::Input;
use super::sparse::{to_dense, to_sparse};
use crate::dtype::DType;
use crate::error::Result;
use crate::meta::Meta;
use crate::place::Place;
use crate::tensor::{Kind, Tensor};

/// `input` as the op gets it. A dense one keeps its strides and offset.
pub(super) fn stage(Input { tensor, sample }: &Input, place: Place) -> Result<Tensor> {
    let mut staged = match sample.kind {
        Kind::Dense => relocated(tensor, place)?,
        kind => {
            let is_awkward = !tensor.is_contiguous() || tensor.offset() > 0;
            to_sparse(tensor, kind, is_awkward)?.map_parts(|part| relocated(part, place))?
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
    match staged.kind() {
        Kind::Dense if staged.is_shared_with(original) => Ok(()),
        Kind::Dense => all_bytes(original)?.copy_from(&all_bytes(staged)?),
        _ if original.writable().is_ok() => original.copy_from(&fetch(staged)?),
        _ => Ok(()),
    }
}

/// An output as a dense tensor on the CPU.
pub(super) fn fetch(output: &Tensor) -> Result<Tensor> {
    if output.is_initialized() { to_dense(&output.moved(Place::Cpu)?) } else { Ok(output.clone()) }
}

/// The same view of a copy of the whole holder.
pub(super) fn relocated(tensor: &Tensor, place: Place) -> Result<Tensor> {
    if tensor.location() == Some(place) {
        return Ok(tensor.clone());
    }
    let holder = all_bytes(tensor)?.moved(place)?.known_holder().clone();
    Tensor::from_holder(holder, tensor.meta().clone(), tensor.strides(), tensor.offset())
}

pub(super) fn all_bytes(tensor: &Tensor) -> Result<Tensor> {
    let meta = Meta::new(&[tensor.capacity()], DType::U8)?;
    Tensor::from_holder(tensor.readable()?.clone(), meta, &[1], 0)
}
