//! Chooses the kernel of a call: by place, then dtype, then tier, then the least copying.

use super::call::{Call, Flag};
use super::op::{DTypeSelector, PlaceSelector};
use super::policy::Policy;
use super::prepare::Change;
use crate::dtype::{DType, Family};
use crate::error::{Error, Result};
use crate::kernel::erased::{FromAttr, Kernel, KernelName};
use crate::kernel::not_supplied;
use crate::place::Place;

/// `only` rules out every other kernel.
pub(super) fn choose(
    call: &Call<'_>,
    policy: Policy,
    only: Option<&Kernel>,
) -> Result<&'static Kernel> {
    let sparse_only =
        || Error::unsupported("no entry of `kernel.func` takes and gives dense tensors");
    let name = call.op.kernel.ok_or_else(sparse_only)?;
    let (place, dtype) = (place(call), dtype(call));
    if place != Place::Cpu {
        return Err(Error::unsupported(format!(
            "there is no back end for {place}; the only place is cpu"
        )));
    }

    let mut best: Option<(&Kernel, usize)> = None;
    let mut refusal = None;
    for &kernel in name.kernels(dtype)? {
        if best.is_some_and(|(best, _)| best.tier > kernel.tier) {
            break;
        }
        let is_allowed =
            only.map_or(kernel.tier <= policy.highest_tier, |only| std::ptr::eq(only, kernel));
        if kernel.place != place.kind() || !is_allowed {
            continue;
        }
        match bytes_to_copy(call, kernel, policy) {
            Ok(bytes) if best.is_none_or(|(_, least)| bytes < least) => {
                best = Some((kernel, bytes))
            }
            Ok(_) => {}
            // The last refusal is that of the plainest kernel, which explains the most.
            Err(error) => refusal = Some(error),
        }
    }
    best.map(|(kernel, _)| kernel)
        .ok_or_else(|| refusal.unwrap_or_else(|| no_kernel(name, place, dtype)))
}

fn place(call: &Call<'_>) -> Place {
    let of_input = |index: usize| Some(call.tensors(index).first()?.holder()?.place());
    let selected = call.op.backend.iter().find_map(|selector| match *selector {
        PlaceSelector::Input(index) => of_input(index),
        PlaceSelector::Attr(index) => Place::from_attr(call.attrs.get(index)?),
    });
    let on_device =
        || voters(call).filter_map(of_input).find(|place| matches!(place, Place::Device(..)));
    selected.or_else(on_device).unwrap_or_default()
}

/// `None` if nothing in the call has a dtype.
#[inline]
pub(super) fn dtype(call: &Call<'_>) -> Option<DType> {
    let of_input = |index: usize| Some(call.tensors(index).first()?.dtype());
    let selected = call.op.data_type.iter().find_map(|selector| match *selector {
        DTypeSelector::Input(index) => of_input(index),
        DTypeSelector::Attr(index) => DType::from_attr(call.attrs.get(index)?),
        DTypeSelector::Complex(index) => Some(of_input(index)?.promote(DType::C64)),
        DTypeSelector::Float(inputs) => {
            let promoted = promotion(call, inputs.iter().copied())?;
            Some(if promoted.family() < Family::Float { DType::F32 } else { promoted })
        }
        DTypeSelector::Fixed(dtype) => Some(dtype),
    });
    selected.or_else(|| promotion(call, voters(call)))
}

/// The inputs that have a say where no selector decides.
#[inline]
fn voters(call: &Call<'_>) -> impl Iterator<Item = usize> {
    (0..call.inputs.len()).filter(|&index| call.inputs[index].flag != Flag::SkipTransform)
}

#[inline]
fn promotion(call: &Call<'_>, inputs: impl Iterator<Item = usize>) -> Option<DType> {
    inputs.flat_map(|index| call.tensors(index)).map(|tensor| tensor.dtype()).reduce(DType::promote)
}

/// An error if the flags do not allow what `kernel` needs.
fn bytes_to_copy(call: &Call<'_>, kernel: &Kernel, policy: Policy) -> Result<usize> {
    let mut bytes = 0usize;
    for (index, &need) in
        call.op.kernel_params.inputs(call.inputs.len()).into_iter().zip(kernel.inputs)
    {
        for tensor in call.tensors(index) {
            if Change::needed(tensor, need, call.inputs[index].flag, policy)
                .map_err(call.blame(index))?
                .is_some()
            {
                bytes = bytes.saturating_add(tensor.meta().byte_size());
            }
        }
    }
    Ok(bytes)
}

#[cold]
fn no_kernel(name: &KernelName, place: Place, dtype: Option<DType>) -> Error {
    let mut keys: Vec<_> = name
        .kernels(None)
        .unwrap_or_default()
        .iter()
        .map(|kernel| (kernel.place, kernel.dtype))
        .collect();
    if keys.is_empty() {
        return Error::unsupported(not_supplied(&format!("kernel `{name}`"), "#[kernel]"));
    }
    keys.sort_unstable();
    keys.dedup();
    let dtype_name = |dtype: Option<DType>| dtype.map_or("any dtype", DType::name);
    let existing = keys.chunk_by(|a, b| a.0 == b.0).map(|keys| {
        let dtypes: Vec<_> = keys.iter().map(|key| dtype_name(key.1)).collect();
        format!("{} on {}", dtypes.join(", "), keys[0].0)
    });
    let existing = existing.collect::<Vec<_>>().join("; ");
    Error::unsupported(format!(
        "no kernel for {} on {place}; there are kernels for {existing}",
        dtype_name(dtype)
    ))
}
