//! The outputs of a running call: the memory that the kernel writes, and its way to the caller.
//!
//! A kernel never sees an output that overlaps an input. In place, it writes the caller's memory
//! directly only where nothing else in the call touches that holder. Otherwise it writes new
//! memory that is then copied back, so the result is always as if the inputs were copied first.

use std::iter::zip;

use super::call::Call;
use super::choose::Choice;
use super::destination::{Destination, OutputAlias};
use super::inputs::{Inputs, Prepared, each, each_mut};
use super::prepare::is_same_side;
use crate::error::{Error, Result};
use crate::kernel::erased::{Body, Form, Group, Groups, Requirement, Slot, Unallocated};
use crate::memory::{Loans, Locks};
use crate::meta::Meta;
use crate::place::Place;
use crate::profile::{self, Conversion};
use crate::shape::{Layout, Strides, is_expanded, is_packed, memory_order, strides_without_gaps};
use crate::tensor::{NewTensor, Source, Tensor, transfer, write_all};

/// The memory of one output while the kernel runs. A second field is the caller's tensor that it is
/// copied into afterwards.
pub(super) enum Output<'a> {
    Sized(NewTensor, Option<&'a Tensor>),
    Unsized(Unallocated, Option<&'a Tensor>),
    Direct(&'a Tensor),
    Alias(&'a Tensor),
}

pub(super) fn allocate<'a>(
    call: &Call<'_>,
    choice: &Choice,
    inputs: &mut Inputs<'_>,
    destinations: &'a [Group<Destination>],
    locks: &Locks<'_>,
    poison: Option<u8>,
) -> Result<Groups<Output<'a>>> {
    let is_direct = |inputs: &Inputs<'_>, need: Requirement, destination: &Destination| {
        can_write_directly(choice, need, inputs, destination, locks)
    };
    let all = || {
        zip(choice.kernel.outputs, destinations).flat_map(|(&need, group)| {
            group.items().iter().map(move |destination| (need, destination))
        })
    };
    // Away from the CPU a delivery can fail, and a direct write could not be taken back then.
    let is_all_on_cpu = choice.home == Place::Cpu
        && all().filter_map(|it| it.1.target()).all(|it| it.location() == Some(Place::Cpu));
    let needs_no_delivery =
        |(need, destination): (Requirement, &Destination)| match destination.landing {
            OutputAlias::Into(_) => is_direct(inputs, need, destination),
            _ => need.form != Form::Unsized,
        };
    let allows_direct =
        is_all_on_cpu || choice.home == choice.workplace() && all().all(needs_no_delivery);

    let mut output = |index: usize, need: Requirement, destination: &'a Destination| {
        let (meta, place) = (&destination.meta, choice.workplace());
        match &destination.landing {
            OutputAlias::Alias(view) => return Ok(Output::Alias(view)),
            OutputAlias::Into(target) if allows_direct && is_direct(inputs, need, destination) => {
                let aliases = each_mut(inputs).filter(|input| input.is_alias_of(target));
                aliases.for_each(|input| *input = Prepared::Overwritten);
                return Ok(Output::Direct(target));
            }
            _ if need.form == Form::Unsized => {
                let output = Unallocated::new(meta.clone(), need.kind, place, poison);
                return Ok(Output::Unsized(output, destination.target()));
            }
            _ => {}
        }
        let strides = strides_for(need, inputs, meta.dims());
        let mut fresh = NewTensor::new(place, meta.clone(), strides)?.poisoned(poison)?;
        if let Some(start) = &destination.start {
            let input = call.op.reused_input(index).expect("only such an output has a start");
            let places = (start.known_holder().place(), place);
            let is_through_host = start.lacks_strided_copy() && !fresh.lies_like(start);
            note_move(
                call,
                choice,
                (call.op.input_name(input), false),
                meta,
                places,
                is_through_host && places.0 == place,
            );
            transfer(&start.source_in(locks), fresh.target()).map_err(call.blame(input))?;
        }
        Ok(Output::Sized(fresh, destination.target()))
    };
    zip(choice.kernel.outputs, destinations)
        .enumerate()
        .map(|(index, (&need, group))| group.as_ref().try_map(|item| output(index, need, item)))
        .collect()
}

/// A general kernel may fail halfway, so it gets the caller's memory only where it asks for it.
fn can_write_directly(
    choice: &Choice,
    need: Requirement,
    inputs: &Inputs<'_>,
    destination: &Destination,
    locks: &Locks<'_>,
) -> bool {
    let Some(target) = destination.target() else { return false };
    let Some(holder) = target.holder() else { return false };
    if holder.place() != choice.workplace() || target.dtype() != destination.meta.dtype() {
        return false;
    }
    let other_claims = locks.claims(holder) - 1;
    if let Body::General(_) = choice.kernel.body {
        return need.form == Form::Updated && other_claims == 0 && target.is_contiguous();
    }
    choice.kernel.outputs.len() == 1
        && each(inputs).filter(|input| input.is_alias_of(target)).count() == other_claims
        && is_packed(target.dims(), target.strides(), memory_order(target.strides()))
}

/// An output that may have any strides gets those of an input, so that a layout carries through.
pub(super) fn strides_for(need: Requirement, inputs: &Inputs<'_>, dims: &[usize]) -> Strides {
    if let Some(layout) = need.layout() {
        return layout.strides(dims);
    }
    let mut peers =
        each(inputs).filter_map(Prepared::geometry).filter(|peer| peer.0.len() == dims.len());
    if let Some((_, strides)) =
        peers.clone().find(|(peer_dims, strides)| *peer_dims == dims && !is_expanded(dims, strides))
    {
        return strides_without_gaps(dims, &strides);
    }
    peers
        .next()
        .map_or(Layout::RowMajor, |(dims, strides)| Layout::of(dims, &strides))
        .strides(dims)
}

impl Output<'_> {
    pub(super) fn slot<'v>(&'v mut self, loans: &mut Loans<'v>) -> Slot<'v> {
        match self {
            Self::Sized(fresh, _) => fresh.target().into(),
            Self::Unsized(output, _) => Slot::Unsized(output),
            Self::Direct(target) => target.target(|holder| loans.write(holder)).into(),
            Self::Alias(_) => Slot::Alias,
        }
    }
}

/// Brings each output to where it belongs. The caller's tensors are written last, all or none.
pub(super) fn deliver(
    call: &Call<'_>,
    choice: &Choice,
    outputs: Groups<Output<'_>>,
    locks: &mut Locks<'_>,
) -> Result<Groups<Tensor>> {
    let mut writes = Vec::new();
    let mut deliver = |index: usize, output| {
        let note = |meta: &Meta, target: Option<&Tensor>, is_through_host: bool| {
            let places =
                (choice.workplace(), target.and_then(Tensor::location).unwrap_or(choice.home));
            note_move(
                call,
                choice,
                (call.op.output_name(index), true),
                meta,
                places,
                is_through_host,
            );
        };
        match output {
            Output::Direct(tensor) | Output::Alias(tensor) => Ok(tensor.clone()),
            Output::Sized(fresh, target) => {
                let is_reordered =
                    |target: &Tensor| target.lacks_strided_copy() && !fresh.lies_like(target);
                note(
                    fresh.geometry().0,
                    target,
                    choice.device.is_some() && target.is_some_and(is_reordered),
                );
                let Some(target) = target else {
                    return fresh.moved(choice.home).map(NewTensor::into_tensor);
                };
                writes.push((fresh, target));
                Ok(target.clone())
            }
            Output::Unsized(output, target) => {
                let result = output.finish(choice.kernel.origin)?;
                result.parts().all().iter().for_each(|part| note(part.meta(), target, false));
                let Some(target) = target else { return result.moved(choice.home) };
                let input = call.op.reused_input(index).expect("only such an output has a target");
                writes.push((
                    values_for(target, &result).map_err(call.blame(input))?,
                    target.value_part(),
                ));
                Ok(target.clone())
            }
        }
    };
    let groups = outputs.into_iter().enumerate();
    let tensors = groups.map(|(index, group)| group.try_map(|output| deliver(index, output)));
    let tensors = tensors.collect::<Result<_>>()?;
    write_all(locks, &mut writes).map(|()| tensors)
}

/// The values of a sparse `result`, if they can replace those of `target`.
fn values_for(target: &Tensor, result: &Tensor) -> Result<NewTensor> {
    if !result.has_indices_of(target)? {
        return Err(Error::invalid(
            "the result has other indices, so it cannot be written in place; `coalesce` the tensor first, or use the op's plain form",
        ));
    }
    let values = result.value_part();
    let strides = values.strides_without_gaps();
    values.read(|view| {
        NewTensor::copy_of(&Source::Cpu(view.clone()), Place::Cpu, values.dtype(), strides)
    })
}

#[inline]
fn note_move(
    call: &Call<'_>,
    choice: &Choice,
    (argument, is_output): (&'static str, bool),
    meta: &Meta,
    (from, to): (Place, Place),
    is_through_host: bool,
) {
    if !is_same_side(from, to) || is_through_host {
        profile::note(|| Conversion {
            op: call.op.name,
            argument,
            dims: meta.dims().to_vec(),
            bytes: meta.byte_size(),
            place: (!is_same_side(from, to)).then_some((from, to)),
            is_through_host,
            dtype: None,
            layout: None,
            made_contiguous: false,
            is_output,
            for_fallback: choice.falls_back(),
        });
    }
}
