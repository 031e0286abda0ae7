//! The outputs of a running call: the memory that the kernel writes, and its way to the caller.
//!
//! A kernel never sees an output that overlaps an input. In place, it writes the caller's memory
//! directly only where nothing else in the call touches that holder. Otherwise it writes new
//! memory that is then copied back, so the result is always as if the inputs were copied first.

use std::iter::zip;

use smallvec::SmallVec;

use super::destination::{Destination, Landing};
use super::inputs::Prepared;
use crate::error::Result;
use crate::kernel::erased::{Body, Form, Group, Groups, Kernel, Need, Slot, Unallocated};
use crate::memory::{Holder, Loans, Locks};
use crate::shape::{Layout, Strides, is_expanded, is_packed, memory_order, strides_without_gaps};
use crate::tensor::{Buffer, Tensor};

/// The memory of one output while the kernel runs.
pub(super) enum Output<'a> {
    New(Buffer),
    Direct(&'a Tensor),
    /// Copied into the tensor afterwards.
    Staged(Buffer, &'a Tensor),
    Alias(&'a Tensor),
    Unsized(Unallocated),
}

pub(super) fn allocate<'a>(
    kernel: &Kernel,
    inputs: &mut [Group<Prepared<'_>>],
    destinations: &'a [Group<Destination>],
    locks: &Locks<'_>,
    poison: Option<u8>,
) -> Result<Groups<Output<'a>>> {
    let mut output = |need: Need, destination: &'a Destination| {
        let meta = &destination.meta;
        let target = match &destination.landing {
            Landing::Alias(view) => return Ok(Output::Alias(view)),
            Landing::Into(target)
                if target.dtype() == meta.dtype()
                    && claim_directly(kernel, need, inputs, target, locks) =>
            {
                return Ok(Output::Direct(target));
            }
            Landing::Into(target) => Some(target),
            Landing::New if need.form == Form::Unsized => {
                return Ok(Output::Unsized(Unallocated {
                    meta: meta.clone(),
                    buffer: None,
                    poison,
                }));
            }
            Landing::New => None,
        };
        let strides = need.layout().map_or_else(
            || strides_like(inputs, meta.dims()),
            |layout| layout.strides(meta.dims()),
        );
        let mut buffer = Buffer::with_strides(meta.clone(), strides)?.poisoned(poison);
        if let Some(start) = &destination.start {
            buffer.view_mut().copy_from(&start.view_of(locks.read(holder_of(start))))?;
        }
        Ok(match target {
            Some(target) => Output::Staged(buffer, target),
            None => Output::New(buffer),
        })
    };
    zip(kernel.outputs, destinations)
        .map(|(&need, group)| group.as_ref().try_map(|item| output(need, item)))
        .collect()
}

/// Whether the kernel can write `target` itself. If so, marks the inputs that it overwrites.
///
/// A general kernel may fail halfway, so it gets the caller's memory only where it asks for it.
fn claim_directly(
    kernel: &Kernel,
    need: Need,
    inputs: &mut [Group<Prepared<'_>>],
    target: &Tensor,
    locks: &Locks<'_>,
) -> bool {
    let other_claims = locks.claims(holder_of(target)) - 1;
    if let Body::General(_) = kernel.body {
        return need.form == Form::Updated && other_claims == 0 && target.is_contiguous();
    }
    let aliases =
        inputs.iter_mut().flat_map(Group::items_mut).filter(|input| input.is_alias_of(target));
    let aliases: SmallVec<[_; 2]> = aliases.collect();
    let direct = kernel.outputs.len() == 1
        && aliases.len() == other_claims
        && is_packed(target.dims(), target.strides(), memory_order(target.strides()));
    if direct {
        aliases.into_iter().for_each(|input| *input = Prepared::Overwritten);
    }
    direct
}

/// Strides for an output that may have any: those of an input, so that a layout carries through.
fn strides_like(inputs: &[Group<Prepared<'_>>], dims: &[usize]) -> Strides {
    let mut peers = inputs
        .iter()
        .flat_map(Group::items)
        .filter_map(Prepared::geometry)
        .filter(|peer| peer.0.len() == dims.len());
    if let Some((_, strides)) =
        peers.clone().find(|&(peer_dims, strides)| peer_dims == dims && !is_expanded(dims, strides))
    {
        return strides_without_gaps(dims, strides);
    }
    peers.next().map_or(Layout::RowMajor, |(dims, strides)| Layout::of(dims, strides)).strides(dims)
}

impl Output<'_> {
    pub(super) fn slot<'v>(&'v mut self, loans: &mut Loans<'v>) -> Slot<'v> {
        match self {
            Self::New(buffer) | Self::Staged(buffer, _) => Slot::Memory(buffer.view_mut()),
            Self::Direct(target) => {
                Slot::Memory(target.view_mut_of(loans.write(holder_of(target))))
            }
            Self::Alias(_) => Slot::Alias,
            Self::Unsized(output) => Slot::Unsized(output),
        }
    }

    pub(super) fn is_unallocated(&self) -> bool {
        matches!(self, Self::Unsized(Unallocated { buffer: None, .. }))
    }

    pub(super) fn deliver(self, locks: &mut Locks<'_>) -> Result<Tensor> {
        match self {
            Self::New(buffer) => Ok(buffer.into_tensor()),
            Self::Unsized(output) => {
                Ok(output.buffer.expect("it was found allocated").into_tensor())
            }
            Self::Direct(tensor) | Self::Alias(tensor) => Ok(tensor.clone()),
            Self::Staged(mut buffer, target) => {
                target.view_mut_of(locks.write(holder_of(target))).copy_from(&buffer.view())?;
                Ok(target.clone())
            }
        }
    }
}

pub(super) fn holder_of(tensor: &Tensor) -> &Holder {
    tensor.holder().expect("a destination's tensors were found readable")
}
