//! Allocates the tensors of one call from PyTorch, and remembers which of its tensors each is.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use opwright_runtime as runtime;
use opwright_runtime::memory::{ExternalAllocator, Holder};
use opwright_runtime::shape::{Dims, Strides};
use opwright_runtime::{DType, Meta, Place, Tensor};
use pyo3::prelude::*;

use super::api::Torch;
use crate::dlpack::gpu_of;
use crate::error::{Failure, Result};
use crate::gil;

/// The allocator of one call.
pub(super) struct CallMemory {
    torch: &'static Torch,
    /// The GPUs on which the call runs in PyTorch's stream. Its allocator knows of no other stream.
    gpus: Vec<Place>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) allocations: Vec<Allocation>,
    /// The results so far, if they may be views.
    pub(super) delivered: Vec<Tensor>,
    /// What PyTorch has raised for an allocation, such as its `OutOfMemoryError`.
    refusal: Option<Failure>,
}

pub(super) struct Allocation {
    pub(super) address: usize,
    /// The holder keeps the tensor alive, so a temporary one is freed as early as the op is done with it.
    pub(super) tensor: Weak<Py<PyAny>>,
    pub(super) dims: Dims,
    pub(super) strides: Strides,
    pub(super) dtype: DType,
}

impl ExternalAllocator for CallMemory {
    fn allocate(
        &self,
        place: Place,
        meta: &Meta,
        strides: &[isize],
    ) -> runtime::Result<Option<Holder>> {
        if place != Place::Cpu && !self.gpus.contains(&place) {
            return Ok(None);
        }
        let allocated = gil::attach(|py| {
            let tensor = Arc::new(self.empty(py, place, meta, strides)?.unbind());
            Ok((Arc::downgrade(&tensor), self.torch.holder(py, tensor)?))
        });
        let (tensor, (holder, address)) = allocated.map_err(|failure| {
            self.state().refusal = Some(failure);
            runtime::Cause::OutOfMemory { place, bytes: meta.byte_size() }
        })?;
        let (dims, strides, dtype) = (meta.dims().into(), strides.into(), meta.dtype());
        self.state().allocations.push(Allocation { address, tensor, dims, strides, dtype });
        Ok(Some(holder))
    }
}

impl CallMemory {
    pub(super) fn new(torch: &'static Torch, gpus: Vec<Place>) -> Self {
        Self { torch, gpus, state: Mutex::default() }
    }

    pub(super) fn gpus(&self) -> &[Place] {
        &self.gpus
    }

    pub(super) fn empty<'py>(
        &self,
        py: Python<'py>,
        place: Place,
        meta: &Meta,
        strides: &[isize],
    ) -> Result<Bound<'py, PyAny>> {
        Ok(self.torch.empty(gpu_of(place)?, &self.torch.request(py, meta, strides)?)?)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// PyTorch's own error in place of `failure`, if that has come of an allocation.
    pub(super) fn blame(&self, failure: Failure) -> Failure {
        let is_refusal = matches!(&failure, Failure::Own(error) if matches!(error.cause(), runtime::Cause::OutOfMemory { .. }));
        self.state().refusal.take().filter(|_| is_refusal).unwrap_or(failure)
    }
}
