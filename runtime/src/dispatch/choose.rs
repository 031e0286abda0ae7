//! Chooses a call's kernel. Of those that fit its storage kinds (dense or sparse), place and dtype, it takes the one of
//! the highest *tier* (vendor library, then tuned, then reference) that needs the fewest bytes of input converted.

use std::cmp::Reverse;
use std::iter::zip;

use super::call::{Call, Flag};
use super::choice::Choice;
use super::conversion::InputConversion;
use super::op::{DTypeSelector, Entry, PlaceSelector};
use super::policy::Policy;
use crate::device::Context;
use crate::dtype::{DType, Family};
use crate::error::{Error, Result};
use crate::kernel::erased::{FromAttr, Kernel, KernelName};
use crate::kernel::{Tier, not_supplied};
use crate::place::Place;
use crate::sort::sorted_by_key;
use crate::tensor::Kind;

pub(super) fn choose(call: &Call<'_>, policy: Policy) -> Result<Choice> {
    let (expected, found) = (call.op.inputs.len(), call.inputs.len());
    if expected != found {
        return Err(Error::invalid(format!("expected {expected} inputs, found {found}")));
    }
    let (name, home, dtype) = (entry(call)?, place(call), dtype(call));
    let kernels = name.kernels(dtype)?;
    let best_on = |device| {
        let is_allowed = |kernel: &Kernel| match call.kernel_override {
            Some(only) => std::ptr::eq(only, kernel),
            None => kernel.tier <= policy.highest_tier,
        };
        let choices = kernels.iter().map(|&kernel| Choice { name, kernel, device, home, policy });
        best(call, choices.filter(|choice| is_allowed(choice.kernel) && can_run(choice)))
    };
    let missing = || no_kernel(name, home, dtype);
    if home.is_host() {
        return best_on(None)?.ok_or_else(|| Error::unsupported(missing()));
    }
    if let Some(choice) = best_on(Some(Context::of(home)?))? {
        return Ok(choice);
    }
    if !policy.fall_back {
        let reason = "the policy forbids falling back to the CPU";
        return Err(Error::unsupported(format!("{}; {reason}", missing())));
    }
    best_on(None)?.ok_or_else(|| Error::unsupported(missing()))
}

/// Whether the kernel can run on `choice.device`, or on the host if that is `None`. A device runs its own kernels, and
/// a CPU kernel of the reference tier if it can compile that as a formula or run it as it is.
fn can_run(choice: &Choice) -> bool {
    let Some(device) = choice.device else { return choice.is_host_code() };
    if choice.is_host_code() {
        return choice.kernel.tier == Tier::Reference
            && (choice.runs_as_formula() || device.driver.runs_reference(choice.name.as_str()));
    }
    choice.kernel.is_written_for(device.place)
}

/// Picks the best usable kernel in `choices`, which are sorted from the highest tier down. Returns `None` if there are
/// no choices, and an error if every choice needs a conversion that the spec or the policy forbids.
fn best(call: &Call<'_>, choices: impl Iterator<Item = Choice>) -> Result<Option<Choice>> {
    let mut best: Option<(Choice, _)> = None;
    let mut refusal = None;
    for choice in choices {
        if best.is_some_and(|(best, _)| best.kernel.tier > choice.kernel.tier) {
            break;
        }
        // Within a tier, prefer a device's kernel to CPU code. Next prefer fewer bytes to copy. Last, prefer a kernel
        // for this kind of device to a generic one, which is registered for all plug-in devices (place `plugin`).
        let merit =
            |bytes| (!choice.is_host_code(), Reverse(bytes), choice.kernel.place != "plugin");
        match bytes_to_copy(call, &choice).map(merit) {
            Ok(merit) if best.is_none_or(|(_, most)| merit > most) => best = Some((choice, merit)),
            Ok(_) => {}
            // Keep the last error, which is about the simplest (lowest-tier) kernel, and so the clearest to report.
            Err(error) => refusal = Some(error),
        }
    }
    match (best, refusal) {
        (None, Some(refusal)) => Err(refusal),
        (best, _) => Ok(best.map(|(choice, _)| choice)),
    }
}

/// Picks the name in the spec's `kernel.func` whose storage kinds (dense, COO, ...) match the inputs that are present.
fn entry(call: &Call<'_>) -> Result<&'static KernelName> {
    let params = call.op.kernel_params.inputs(call.inputs.len());
    let is = |index: usize, kind: Kind| call.tensors(index).iter().all(|it| it.kind() == kind);
    let dense = call.op.kernel.filter(|_| params.iter().all(|&index| is(index, Kind::Dense)));
    let fits = |entry: &&Entry| zip(&params, entry.1).all(|(&index, &kind)| is(index, kind));
    let sparse = || call.op.sparse_kernels.iter().find(fits).map(|entry| entry.0);
    dense.or_else(sparse).ok_or_else(|| no_entry(call, &params))
}

fn place(call: &Call<'_>) -> Place {
    // A pinned input selects the CPU. A call's outputs are pinned only if a `Place` attribute asks for that.
    let on_host_or = |place: Place| if place.is_host() { Place::Cpu } else { place };
    let selected = call.op.backend.iter().find_map(|selector| match *selector {
        PlaceSelector::Input(index) => call.tensors(index).first()?.location().map(on_host_or),
        PlaceSelector::Attr(index) => Place::from_attr(call.attrs.get(index)?),
    });
    let on_device = || {
        let tensors = voters(call).flat_map(|index| call.tensors(index));
        tensors.filter_map(|tensor| tensor.location()).find(|place| !place.is_host())
    };
    selected.or_else(on_device).unwrap_or_default()
}

/// The dtype that the kernel is chosen by, or `None` if nothing in the call has a dtype.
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

/// The indices of the inputs that decide a call's place and dtype, where the spec's `kernel.backend` or
/// `kernel.data_type` does not. Those are all inputs but the ones that the spec lists under `skip_transform`.
fn voters(call: &Call<'_>) -> impl Iterator<Item = usize> {
    (0..call.inputs.len()).filter(|&index| call.inputs[index].flag != Flag::SkipTransform)
}

fn promotion(call: &Call<'_>, inputs: impl Iterator<Item = usize>) -> Option<DType> {
    inputs.flat_map(|index| call.tensors(index)).map(|tensor| tensor.dtype()).reduce(DType::promote)
}

/// How many bytes of input must be converted for the kernel of `choice`. Fails if the spec or the policy forbids that.
fn bytes_to_copy(call: &Call<'_>, choice: &Choice) -> Result<usize> {
    let mut bytes = 0usize;
    for (index, &requirement) in
        zip(call.op.kernel_params.inputs(call.inputs.len()), choice.kernel.inputs)
    {
        for tensor in call.tensors(index) {
            let conversions =
                InputConversion::of_parts(tensor, requirement, call.inputs[index].flag, choice);
            for (part, conversion) in conversions.map_err(call.blame(index))?.all() {
                bytes = bytes.saturating_add(conversion.map_or(0, |_| part.meta().byte_size()));
            }
        }
    }
    Ok(bytes)
}

#[cold]
fn no_entry(call: &Call<'_>, params: &[usize]) -> Error {
    let list = |kinds: &mut dyn Iterator<Item = String>| {
        format!("({})", kinds.collect::<Vec<_>>().join(", "))
    };
    let found = list(&mut params.iter().flat_map(|&index| {
        let mut kinds: Vec<_> = call.tensors(index).iter().map(|it| it.kind()).collect();
        kinds.dedup();
        kinds.into_iter().map(move |kind| format!("`{}`: {kind}", call.op.input_name(index)))
    }));
    let dense = call.op.kernel.map(|_| vec![Kind::Dense; params.len()]);
    let entries =
        dense.into_iter().chain(call.op.sparse_kernels.iter().map(|entry| entry.1.to_vec()));
    let entries: Vec<_> =
        entries.map(|kinds| list(&mut kinds.iter().map(Kind::to_string))).collect();
    Error::unsupported(format!(
        "no kernel takes {found}; there are kernels for {}",
        entries.join(", ")
    ))
}

#[cold]
fn no_kernel(name: &KernelName, place: Place, dtype: Option<DType>) -> String {
    let key = |kernel: &&Kernel| (kernel.place, kernel.dtype);
    let mut kernels = sorted_by_key(name.kernels(None).unwrap_or_default(), key);
    if kernels.is_empty() {
        return not_supplied(&format!("kernel `{name}`"), "#[kernel]");
    }
    kernels.dedup_by_key(|kernel| key(kernel));
    let dtype_name = |dtype: Option<DType>| dtype.map_or("any dtype", DType::name);
    let existing = kernels.chunk_by(|a, b| a.place == b.place).map(|kernels| {
        let dtypes: Vec<_> = kernels.iter().map(|kernel| dtype_name(kernel.dtype)).collect();
        format!("{} on {}", dtypes.join(", "), kernels[0].place)
    });
    let existing = existing.collect::<Vec<_>>().join("; ");
    format!("no kernel for {} on {place}; there are kernels for {existing}", dtype_name(dtype))
}
