//! PyTorch's tensors in a call of `ops.NAME`, which PyTorch knows nothing of.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use opwright_cuda::Cuda;
use opwright_runtime::Tensor;
use opwright_runtime::device::Stream;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::api::Torch;
use super::key::Key;
use super::memo::{Lookup, Memos};
use crate::aliases;
use crate::classes::TORCH_TENSOR;
use crate::error::{Failure, Result};
use crate::tensor::PyTensor;

thread_local! {
    /// What the running call has imported from PyTorch on a GPU, each with the stream that will use it next.
    static IMPORTS: RefCell<Vec<(Tensor, Stream)>> = const { RefCell::new(Vec::new()) };
}

/// How many of those all threads have. A call on the CPU reads nothing else.
static OPEN_IMPORTS: AtomicUsize = AtomicUsize::new(0);

/// Whether a call of `ops.NAME` starts with a tensor of PyTorch's, and no tape needs to see it.
#[inline]
pub(crate) fn may_have_memo(arguments: &Bound<'_, PyTuple>) -> PyResult<bool> {
    let Some(first) = arguments.iter_borrowed().next() else { return Ok(false) };
    Ok(!first.is_exact_instance_of::<PyTensor>()
        && !aliases::is_any_scope_open()
        && TORCH_TENSOR.has_instance(&first)?)
}

/// Looks up such a call among the op's `memos`, and describes it in `key`.
#[inline]
pub(crate) fn look_up<'a>(
    memos: &Memos,
    arguments: &'a Bound<'_, PyTuple>,
    key: &'a mut Key,
) -> PyResult<Lookup<'a>> {
    /// The general import refuses any other, with the reason.
    fn shows_its_values(torch: &Torch, tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = tensor.py();
        let loses_gradient = tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            && torch.is_grad_enabled(py)?;
        Ok(!loses_gradient && !tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?)
    }

    let torch = Torch::get(arguments.py())?;
    if torch.has_forward_mode(arguments.py())? || torch.has_transforms(arguments.py())? {
        return Ok(Lookup::Unfit);
    }
    memos.look_up(torch, arguments, shows_its_values, key)
}

/// Refuses a tensor of PyTorch's that a transform has a part in. DLPack would drop a tangent, and give a wrapper's
/// address as if it had memory.
pub(crate) fn check_untransformed(value: &Bound<'_, PyAny>) -> Result<()> {
    if !TORCH_TENSOR.has_instance(value)? {
        return Ok(());
    }
    let (py, torch) = (value.py(), Torch::get(value.py())?);
    if torch.has_tangent(value)? {
        return Err(Failure::invalid("it has a tangent, which would be lost; `detach` it"));
    }
    let is_wrapper = || {
        torch
            .native(py)
            .getattr("_functorch")?
            .call_method1("is_functorch_wrapped_tensor", (value,))
    };
    if torch.has_transforms(py)? && is_wrapper()?.is_truthy()? {
        return Err(Failure::invalid(
            "it belongs to a transform of `torch.func`; call the op through `register_torch`",
        ));
    }
    Ok(())
}

/// PyTorch's current stream of `gpu`, if `source` is one of its tensors.
pub(crate) fn lending_stream(source: &Bound<'_, PyAny>, gpu: u16) -> Result<Option<Stream>> {
    if !TORCH_TENSOR.has_instance(source)? {
        return Ok(None);
    }
    let stream = Torch::get(source.py())?.current_stream(source.py(), gpu)?;
    if stream.native::<Cuda>().expect("it is a GPU's").is_captured_by_owner()? {
        return Err(Failure::invalid(
            "a CUDA graph is being captured, which takes only the ops of `register_torch`",
        ));
    }
    Ok(Some(stream))
}

/// Notes that `stream`, and not the host, is to wait for this call's uses of `imported`.
pub(crate) fn hand_over_later(imported: &Tensor, stream: Stream) {
    IMPORTS.with_borrow_mut(|imports| imports.push((imported.clone(), stream)));
    OPEN_IMPORTS.fetch_add(1, Relaxed);
}

/// Ends a call, so that PyTorch's later work comes after it, and none of PyTorch's streams is kept.
#[inline]
pub(crate) fn hand_over_imports() {
    if OPEN_IMPORTS.load(Relaxed) == 0 {
        return;
    }
    for (tensor, stream) in IMPORTS.take() {
        OPEN_IMPORTS.fetch_sub(1, Relaxed);
        // If that fails, the host waits when the holder is dropped.
        let _ = tensor.holder().map(|holder| holder.hand_over(&stream));
    }
}
