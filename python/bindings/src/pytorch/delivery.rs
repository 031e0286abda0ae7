//! Makes a call's results tensors of PyTorch's, and decides which may share memory.

use std::ops::Range;
use std::sync::Arc;

use opwright_runtime as runtime;
use opwright_runtime::Tensor;
use opwright_runtime::shape::{is_nested, strides_without_gaps};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::allocator::{Allocation, CallMemory};
use crate::dlpack::address_range;
use crate::error::Result;
use crate::gil;

/// An input of the call, and PyTorch's tensor that it is.
pub(super) type Lent = (Tensor, Py<PyAny>);

/// How a result becomes a tensor of PyTorch's.
pub(super) enum Delivery {
    /// PyTorch's tensor is the result.
    Whole(Arc<Py<PyAny>>),
    /// The result is a view of PyTorch's tensor, and starts `shift` elements after it. Unless that tensor `is_shared`,
    /// it becomes the view itself.
    View { base: Arc<Py<PyAny>>, is_shared: bool, shift: usize, result: Tensor },
    /// The result has no elements, and so no address to know it by.
    Empty(Tensor),
}

impl CallMemory {
    /// Finds PyTorch's tensor for `result`, which it copies if there is none.
    ///
    /// With `viewable` inputs, the result may be any view of those or of another result. Without, it shares nothing and
    /// has no gaps, as an op's schema promises.
    pub(super) fn deliver(
        &self,
        result: Tensor,
        viewable: Option<&[Lent]>,
    ) -> runtime::Result<Delivery> {
        if result.holder().is_none() {
            let cause = format!(
                "it gives a {} tensor, and `torch.ops` takes only dense ones",
                result.kind()
            );
            return Err(runtime::Error::unsupported(cause));
        }
        if result.numel() == 0 {
            return Ok(Delivery::Empty(result));
        }
        let may_stay = viewable.is_none_or(|inputs| !self.overlaps_earlier(&result, inputs));
        if let Some(delivery) = may_stay.then(|| self.find(&result, viewable)).flatten() {
            return Ok(delivery);
        }
        let place = result.place()?;
        self.find(&result.copy()?, None).ok_or_else(|| {
            let cause = format!(
                "its result is on {place}, which is neither the CPU nor a GPU of its arguments"
            );
            runtime::Error::unsupported(cause)
        })
    }

    /// Autograd makes a view without gaps the `grad` of a leaf, and later adds to it in place, so two of those must not
    /// overlap. It copies a tensor that it is given twice, so an input may be any number of results.
    fn overlaps_earlier(&self, result: &Tensor, inputs: &[Lent]) -> bool {
        let is_input = |tensor| inputs.iter().any(|(input, _)| input.is_same_view(tensor));
        let meets = |earlier: &Tensor| {
            let (bytes, earlier_bytes) = (extent(result), extent(earlier));
            earlier.is_shared_with(result)
                && bytes.start < earlier_bytes.end
                && earlier_bytes.start < bytes.end
                && !(is_input(result) && earlier.is_same_view(result))
        };
        let delivered = &mut self.state().delivered;
        let overlaps = has_no_gaps(result) && delivered.iter().any(meets);
        delivered.push(result.clone());
        overlaps
    }

    /// Gives `None` if no tensor of PyTorch's can stand for `result`.
    fn find(&self, result: &Tensor, viewable: Option<&[Lent]>) -> Option<Delivery> {
        // PyTorch has no negative strides, and `as_strided` keeps the dtype.
        let (shift, dtype) = (result.offset() / result.dtype().size(), result.dtype());
        if result.strides().iter().any(|&stride| stride < 0) {
            return None;
        }
        let is_base = |(input, _): &&Lent| input.is_shared_with(result) && input.dtype() == dtype;
        if let Some((input, base)) = viewable.unwrap_or_default().iter().find(is_base) {
            let base = Arc::new(gil::attach(|py| base.clone_ref(py)));
            return Some(match input.is_same_view(result) {
                true => Delivery::Whole(base),
                false => Delivery::View { base, is_shared: true, shift, result: result.clone() },
            });
        }

        let address = address_range(result).map(|range| range.start);
        let allocations = &mut self.state().allocations;
        let found =
            allocations.iter().rposition(|it| Some(it.address) == address && it.dtype == dtype);
        let (index, base) = found.and_then(|at| Some((at, allocations[at].tensor.upgrade()?)))?;
        let Allocation { dims, strides, .. } = &allocations[index];
        let is_whole = shift == 0 && (&dims[..], &strides[..]) == (result.dims(), result.strides());
        if viewable.is_none() {
            let fills_holder =
                || has_no_gaps(result) && result.meta().byte_size() == result.capacity();
            if !is_whole && !fills_holder() {
                return None;
            }
            allocations.remove(index);
        }
        let is_shared = viewable.is_some();
        Some(if is_whole {
            Delivery::Whole(base)
        } else {
            Delivery::View { base, is_shared, shift, result: result.clone() }
        })
    }

    /// Makes PyTorch's tensor, once the op is over.
    pub(super) fn tensor<'py>(
        &self,
        py: Python<'py>,
        delivery: Delivery,
    ) -> Result<Bound<'py, PyAny>> {
        match delivery {
            Delivery::Whole(tensor) => Ok(tensor.bind(py).clone()),
            Delivery::Empty(it) => self.empty(
                py,
                it.place()?,
                it.meta(),
                &strides_without_gaps(it.dims(), it.strides()),
            ),
            Delivery::View { base, is_shared, shift, result } => {
                let start: usize =
                    base.call_method0(py, intern!(py, "storage_offset"))?.extract(py)?;
                let method =
                    if is_shared { intern!(py, "as_strided") } else { intern!(py, "as_strided_") };
                let (dims, strides) =
                    (PyTuple::new(py, result.dims())?, PyTuple::new(py, result.strides())?);
                Ok(base.bind(py).call_method1(method, (dims, strides, start + shift))?)
            }
        }
    }
}

/// Where the bytes of a result start and end in its holder.
fn extent(result: &Tensor) -> Range<usize> {
    result.extent().expect("a result is in memory")
}

fn has_no_gaps(result: &Tensor) -> bool {
    extent(result).len() == result.meta().byte_size() && is_nested(result.dims(), result.strides())
}
