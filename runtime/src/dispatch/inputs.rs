//! The inputs of a running call, from the caller's tensors to what the kernel reads.

use std::borrow::Cow;
use std::iter::zip;

use super::call::Call;
use super::choose::Choice;
use super::prepare::InputConversion;
use crate::error::Result;
use crate::kernel::erased::{Form, Group, Groups, Requirement};
use crate::memory::{Holder, Loans, Locks, PinnedBytes};
use crate::meta::Meta;
use crate::profile;
use crate::tensor::{NewTensor, Parts, Source, Tensor};
use crate::transform::View;

/// For each tensor parameter of the kernel.
pub(super) type Inputs<'a> = Groups<Parts<Prepared<'a>>>;

/// One dense tensor that the kernel takes, or one part of a sparse one.
pub(super) enum Prepared<'a> {
    MetaOnly(&'a Meta),
    Borrowed(&'a Tensor),
    ToConvert(&'a Tensor, InputConversion),
    Converted(NewTensor),
    /// Borrowed by the host, once no stream writes it any more.
    Pinned(&'a Tensor, PinnedBytes<'a>),
    /// The very elements of the output, which an element-wise kernel overwrites as it goes.
    Overwritten,
}

pub(super) fn plan_inputs<'a>(call: &Call<'a>, choice: &Choice) -> Result<Inputs<'a>> {
    let plan = |index: usize, need: Requirement, tensor: &'a Tensor| {
        if need.form == Form::NoData {
            return Ok(Parts::Dense(Prepared::MetaOnly(tensor.meta())));
        }
        InputConversion::of_parts(tensor, need, call.inputs[index].flag, choice)?.try_map(
            |&(part, change)| {
                part.readable()?;
                let Some(change) = change else { return Ok(Prepared::Borrowed(part)) };
                profile::note(|| {
                    change.describe(call.op.name, call.op.input_name(index), part, choice)
                });
                Ok(Prepared::ToConvert(part, change))
            },
        )
    };
    zip(call.op.kernel_params.inputs(call.inputs.len()), choice.kernel.inputs)
        .map(|(index, &need)| {
            call.inputs[index]
                .tensors
                .as_ref()
                .try_map(|tensor| plan(index, need, tensor))
                .map_err(call.blame(index))
        })
        .collect()
}

/// Carries out the plan, under the call's locks.
pub(super) fn convert_inputs(
    call: &Call<'_>,
    inputs: &mut Inputs<'_>,
    locks: &Locks<'_>,
) -> Result<()> {
    for (position, group) in inputs.iter_mut().enumerate() {
        for input in group.items_mut().iter_mut().flat_map(Parts::all_mut) {
            let index = || call.op.kernel_params.inputs(call.inputs.len())[position];
            input.convert(locks).map_err(|error| call.blame(index())(error))?;
        }
    }
    Ok(())
}

#[inline]
pub(super) fn each<'i, 'a>(
    inputs: &'i Inputs<'a>,
) -> impl Iterator<Item = &'i Prepared<'a>> + Clone {
    inputs.iter().flat_map(Group::items).flat_map(Parts::all)
}

#[inline]
pub(super) fn each_mut<'i, 'a>(
    inputs: &'i mut Inputs<'a>,
) -> impl Iterator<Item = &'i mut Prepared<'a>> {
    inputs.iter_mut().flat_map(Group::items_mut).flat_map(Parts::all_mut)
}

impl<'a> Prepared<'a> {
    fn convert(&mut self, locks: &Locks<'_>) -> Result<()> {
        match *self {
            Self::ToConvert(tensor, change) => {
                *self = Self::Converted(change.apply(tensor, &tensor.source_in(locks))?);
            }
            Self::Borrowed(tensor)
                if let Some(block) = tensor.known_holder().tracked()
                    && block.device().is_none() =>
            {
                *self = Self::Pinned(tensor, block.read_pinned()?);
            }
            _ => {}
        }
        Ok(())
    }

    /// The caller's holder that it reads, before it is converted.
    pub(super) fn claim(&self) -> Option<&'a Holder> {
        match *self {
            Self::Borrowed(tensor) | Self::ToConvert(tensor, _) => Some(tensor.known_holder()),
            _ => None,
        }
    }

    /// `None` if it is overwritten.
    pub(super) fn source<'v>(&'v mut self, loans: &mut Loans<'v>) -> Option<Source<'v>> {
        Some(match self {
            Self::MetaOnly(meta) => Source::Cpu(View::of_meta(Cow::Borrowed(meta))),
            Self::Borrowed(tensor) => tensor.source(|holder| loans.read(holder)),
            Self::Converted(copy) => copy.source(),
            Self::Pinned(tensor, bytes) => Source::Cpu(tensor.view_of(bytes)),
            Self::Overwritten => return None,
            Self::ToConvert(..) => unreachable!("inputs are converted before the kernel runs"),
        })
    }

    pub(super) fn is_alias_of(&self, other: &Tensor) -> bool {
        matches!(self, Self::Borrowed(tensor) if tensor.has_elements_of(other))
    }

    /// The dims and strides that the kernel gets.
    pub(super) fn geometry(&self) -> Option<(&[usize], Cow<'_, [isize]>)> {
        match self {
            Self::Borrowed(tensor) | Self::Pinned(tensor, _) => {
                Some((tensor.dims(), tensor.strides().into()))
            }
            Self::ToConvert(tensor, change) => {
                Some((tensor.dims(), change.strides(tensor).to_vec().into()))
            }
            Self::Converted(copy) => Some((copy.geometry().0.dims(), copy.geometry().1.into())),
            _ => None,
        }
    }
}
