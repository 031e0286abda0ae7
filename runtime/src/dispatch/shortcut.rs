//! The commonest small call, without the general machinery.
//!
//! For a small element-wise op, planning costs more than the arithmetic. When every input is
//! already what the kernel needs and all have one shape, there is nothing to plan: the kernel runs
//! on a single strip. Anything unusual, and every error, is left to `execute`.

use super::call::Call;
use super::choose;
use super::op::{Params, Rule};
use crate::error::Result;
use crate::kernel::Tier;
use crate::kernel::elementwise::STRIP;
use crate::kernel::erased::{Body, Group, Strip};
use crate::memory::read_few;
use crate::shape::Strides;
use crate::tensor::{Buffer, Tensor};

/// `None` if the call is not that simple.
#[inline]
pub(super) fn try_run(call: &Call<'_>) -> Option<Result<Tensor>> {
    match call.inputs {
        [a] => try_run_on(call, [&a.tensors]),
        [a, b] => try_run_on(call, [&a.tensors, &b.tensors]),
        [a, b, c] => try_run_on(call, [&a.tensors, &b.tensors, &c.tensors]),
        _ => None,
    }
}

fn try_run_on<const N: usize>(
    call: &Call<'_>,
    inputs: [&Group<&Tensor>; N],
) -> Option<Result<Tensor>> {
    let op = call.op;
    let is_plain = !matches!(op.rule, Rule::Custom(_))
        && matches!(op.kernel_params, Params::All)
        && op.inputs.len() == N
        && op.backend.is_empty()
        && !op.has_views()
        && !call.in_place;
    let &Group::One(first) = inputs[0] else { return None };
    let dtype = first.dtype();
    if !is_plain || !(1..=STRIP).contains(&first.numel()) || dtype != dtype.compute() {
        return None;
    }

    // Only a lone reference kernel is chosen under every policy.
    let &[kernel] = op.kernel?.kernels(choose::dtype(call)).ok()? else { return None };
    let (Body::Elementwise(body), Tier::Reference, [output]) =
        (kernel.body, kernel.tier, kernel.outputs)
    else {
        return None;
    };
    if kernel.inputs.iter().chain([output]).any(|need| need.dtype != Some(dtype)) {
        return None;
    }

    let mut sources = [first.contiguous_bytes()?; N];
    for (source, input) in sources.iter_mut().zip(inputs).skip(1) {
        let &Group::One(tensor) = input else { return None };
        if tensor.meta() != first.meta() {
            return None;
        }
        *source = tensor.contiguous_bytes()?;
    }

    let mut buffer =
        Buffer::with_strides(first.meta().clone(), Strides::from_slice(first.strides())).ok()?;
    let attrs = op.kernel_params.attrs(call.attrs);
    read_few(sources, |inputs| body(Strip::new(&inputs, &attrs, &mut [buffer.bytes_mut()])))
        .ok()?;
    Some(Ok(buffer.into_tensor()))
}
