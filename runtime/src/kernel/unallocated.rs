//! An output whose size the kernel decides.

use std::fmt;
use std::sync::Arc;

use super::inputs::MEETS_REQUIREMENT;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::memory::{ExternalAllocator, external_allocator};
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::Layout;
use crate::tensor::{Kind, NewTensor, Tensor};

/// An output that is sparse or has an unknown dim, so that the kernel must allocate it. It then holds that memory.
pub struct Unallocated {
    pub(crate) meta: Meta,
    kind: Kind,
    place: Place,
    /// The allocator of the thread that made the call, since another thread may run the kernel.
    allocator: Option<Arc<dyn ExternalAllocator>>,
    parts: Vec<NewTensor>,
}

impl Unallocated {
    pub(crate) fn new(meta: Meta, kind: Kind, place: Place) -> Self {
        Self { meta, kind, place, allocator: external_allocator(), parts: Vec::new() }
    }

    /// Returns an unallocated output like this one, but on the CPU. When a device such as `sim` runs a CPU kernel, the
    /// kernel allocates that one instead, and the result is then moved to the device.
    pub(crate) fn on_cpu(&self) -> Self {
        Self {
            allocator: self.allocator.clone(),
            ..Self::new(self.meta.clone(), self.kind, Place::Cpu)
        }
    }

    /// Allocates the output's index tensors, if it is sparse, and its values. `len` is the size of the unknown dim, or
    /// the number of sparse entries. `sparse_rank` is the number of axes that a COO output's coordinates cover.
    pub(super) fn allocate(&mut self, len: usize, sparse_rank: usize) -> Result<&mut [NewTensor]> {
        let fresh = |meta: Meta| {
            let strides = Layout::RowMajor.strides(meta.dims());
            NewTensor::new_in(self.allocator.as_deref(), self.place, meta, strides)
        };
        self.parts = self.metas(len, sparse_rank)?.into_iter().map(fresh).collect::<Result<_>>()?;
        Ok(&mut self.parts)
    }

    /// Makes the output tensor once the kernel has run, and validates any sparse indices. `origin` names the kernel.
    pub(crate) fn finish(self, origin: &str) -> Result<Tensor> {
        let mut parts: Vec<_> = self.parts.into_iter().map(NewTensor::into_tensor).collect();
        if parts.is_empty() {
            let output = if self.kind == Kind::Dense { "an `Unsized`" } else { "a sparse" };
            return Err(Error::faulty(format!(
                "the kernel {origin} did not allocate {output} output"
            )));
        }
        if self.kind == Kind::Dense {
            return Ok(parts.remove(0));
        }
        // Wait for the kernel first, so that a failure of it or of the device is not misreported as bad indices.
        parts[0].known_holder().tracked().map_or(Ok(()), |block| block.await_contents())?;
        Tensor::checked_sparse(self.kind, self.meta, parts).map_err(|error| {
            match error.argument() {
                Some(part) => Error::faulty(format!(
                    "the kernel {origin} wrote bad `{part}`: {}",
                    error.cause()
                )),
                None => error,
            }
        })
    }

    fn metas(&self, len: usize, sparse_rank: usize) -> Result<Vec<Meta>> {
        let Self { meta, kind, .. } = self;
        let indices = |dims: &[usize]| Meta::new(dims, DType::I64);
        let values = |axes: usize| meta.with_dims(&[&[len], &meta.dims()[axes..]].concat());
        let parts = match (kind, meta.dims()) {
            (Kind::Dense, _) => {
                vec![meta.with_dim(meta.unknown_axis().expect(MEETS_REQUIREMENT), len)]
            }
            (Kind::SelectedRows, [_, ..]) => vec![indices(&[len]), values(1)],
            (Kind::SparseCoo, dims) if (1..=dims.len()).contains(&sparse_rank) => {
                vec![indices(&[sparse_rank, len]), values(sparse_rank)]
            }
            (Kind::SparseCsr, [batch @ .., rows, _]) if batch.len() <= 1 => {
                let offsets = batch.iter().product::<usize>() * (rows + 1);
                vec![indices(&[offsets]), indices(&[len]), values(meta.rank())]
            }
            (Kind::SparseCoo, dims) => {
                return Err(Error::invalid(format!(
                    "shape {dims:?} cannot have {sparse_rank} sparse axes"
                )));
            }
            (_, dims) => return Err(Error::invalid(format!("shape {dims:?} cannot be {kind}"))),
        };
        parts.into_iter().collect()
    }
}

impl fmt::Debug for Unallocated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.meta)
    }
}
