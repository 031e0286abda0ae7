//! The commonest small call, without the general machinery.
//!
//! For a small element-wise op, planning costs more than the arithmetic. When every input is
//! already what the kernel needs and all have one shape, there is nothing to plan: the kernel runs
//! on a single strip. Anything unusual is left to `execute`.
//!
//! All of it inlines into one function, since even moving a tensor shows at this scale.

use super::call::{Call, Input};
use super::choose;
use super::op::{Params, Rule};
use crate::error::Result;
use crate::kernel::Tier;
use crate::kernel::elementwise::STRIP;
use crate::kernel::erased::{Body, Group, Strip};
use crate::memory::{Region, UniqueHolder, read_few};
use crate::profile;
use crate::shape::INLINE_RANK;
use crate::tensor::Tensor;
use crate::tensor::recording::Recorder;
use crate::tensor::watcher::followed::may_be_followed;
use crate::tensor::watcher::is_watched;

/// Runs a call whose only output is one tensor.
#[inline]
pub(super) fn run_single(call: &Call<'_>) -> Result<Tensor> {
    match call.inputs.len() {
        1 => run::<1>(call),
        2 => run::<2>(call),
        3 => run::<3>(call),
        _ => run_generally(call),
    }
}

#[inline(never)]
fn run_generally(call: &Call<'_>) -> Result<Tensor> {
    call.run()?.take(0)
}

#[inline(never)]
fn run<const N: usize>(call: &Call<'_>) -> Result<Tensor> {
    let Some((body, first, regions)) = plan::<N>(call) else { return run_generally(call) };
    let in_op = |error: crate::Error| error.in_op(call.op.name);
    let mut output = UniqueHolder::new(first.meta().byte_size()).map_err(in_op)?;
    let attrs = Params::All.attrs(call.attrs);
    read_few(regions, |inputs| body(Strip::new(&inputs, &attrs, &mut [output.bytes_mut()])))
        .map_err(in_op)?;
    Ok(first.like_in(output.share()))
}

type Plan<'a, const N: usize> = (fn(Strip<'_, '_>) -> Result<()>, &'a Tensor, [Region<'a>; N]);

/// The kernel, the first input and the bytes of each. `None` if the call is not that simple.
#[inline(always)]
fn plan<'a, const N: usize>(call: &Call<'a>) -> Option<Plan<'a, N>> {
    let (op, inputs) = (call.op, <&[Input<'a>; N]>::try_from(call.inputs).ok()?);
    let is_plain = !matches!(op.rule, Rule::Custom(_))
        && matches!(op.kernel_params, Params::All)
        && op.inputs.len() == N
        && op.backend.is_empty()
        && !op.has_views()
        && !call.in_place
        && !profile::is_recording()
        && Recorder::current().is_none()
        && !is_watched();
    let Group::One(first) = inputs[0].tensors else { return None };
    let dtype = first.dtype();
    let is_small = (1..=STRIP).contains(&first.numel()) && first.rank() <= INLINE_RANK;
    if !is_plain || !is_small || dtype != dtype.compute() {
        return None;
    }
    let mut regions = [first.contiguous_region()?; N];
    for index in 1..N {
        let Group::One(tensor) = inputs[index].tensors else { return None };
        if tensor.meta() != first.meta() {
            return None;
        }
        regions[index] = tensor.contiguous_region()?;
    }
    if regions.iter().any(|region| may_be_followed(region.holder)) {
        return None;
    }

    let votes_alike = op.data_type.is_empty() && inputs[0].flag != super::Flag::SkipTransform;
    let key = if votes_alike { Some(dtype) } else { choose::dtype(call) };
    // Only a lone reference kernel is chosen under every policy.
    let &[kernel] = op.kernel?.cpu_kernels(key?)? else { return None };
    let (Body::Elementwise(body, _), Tier::Reference, [output]) =
        (kernel.body, kernel.tier, kernel.outputs)
    else {
        return None;
    };
    let fits =
        output.dtype == Some(dtype) && kernel.inputs.iter().all(|need| need.dtype == Some(dtype));
    fits.then_some((body, first, regions))
}
