//! The inputs of a running call, from the caller's tensors to the views that the kernel reads.

use std::borrow::Cow;
use std::iter::zip;

use super::call::Call;
use super::policy::Policy;
use super::prepare::Change;
use crate::error::Result;
use crate::kernel::erased::{Form, Groups, Kernel, Need};
use crate::memory::{Holder, Loans, Locks};
use crate::meta::Meta;
use crate::profile;
use crate::tensor::{Buffer, Tensor};
use crate::transform::View;

/// One tensor that the kernel takes.
pub(super) enum Prepared<'a> {
    MetaOnly(&'a Meta),
    Borrowed(&'a Tensor, &'a Holder),
    ToConvert(&'a Tensor, &'a Holder, Change),
    Converted(Buffer),
    /// The very elements of the output, which an element-wise kernel overwrites as it goes.
    Overwritten,
}

pub(super) fn plan_inputs<'a>(
    call: &Call<'a>,
    kernel: &Kernel,
    policy: Policy,
) -> Result<Groups<Prepared<'a>>> {
    let plan = |index: usize, need: Need, tensor: &'a Tensor| {
        if need.form == Form::NoData {
            return Ok(Prepared::MetaOnly(tensor.meta()));
        }
        let holder = tensor.readable()?;
        let Some(change) = Change::needed(tensor, need, call.inputs[index].flag, policy)? else {
            return Ok(Prepared::Borrowed(tensor, holder));
        };
        profile::note(|| change.describe(call.op.name, call.op.input_name(index), tensor));
        Ok(Prepared::ToConvert(tensor, holder, change))
    };
    zip(call.op.kernel_params.inputs(call.inputs.len()), kernel.inputs)
        .map(|(index, &need)| {
            call.inputs[index]
                .tensors
                .as_ref()
                .try_map(|tensor| plan(index, need, tensor))
                .map_err(call.blame(index))
        })
        .collect()
}

impl<'a> Prepared<'a> {
    pub(super) fn convert(&mut self, locks: &Locks<'_>) -> Result<()> {
        if let Self::ToConvert(tensor, holder, change) = *self {
            *self = Self::Converted(change.apply(tensor, &tensor.view_of(locks.read(holder)))?);
        }
        Ok(())
    }

    pub(super) fn view<'v>(&'v mut self, loans: &mut Loans<'v>) -> Option<View<'v>> {
        match self {
            Self::MetaOnly(meta) => {
                Some(View { meta: Cow::Borrowed(meta), strides: &[], bytes: &[], origin: 0 })
            }
            Self::Borrowed(tensor, holder) => Some(tensor.view_of(loans.read(holder))),
            Self::Converted(buffer) => Some(buffer.view()),
            Self::Overwritten => None,
            Self::ToConvert(..) => unreachable!("inputs are converted before the kernel runs"),
        }
    }

    pub(super) fn is_alias_of(&self, other: &Tensor) -> bool {
        matches!(self, Self::Borrowed(tensor, _) if tensor.has_elements_of(other))
    }

    pub(super) fn geometry(&self) -> Option<(&[usize], &[isize])> {
        match self {
            Self::Borrowed(tensor, _) => Some((tensor.dims(), tensor.strides())),
            Self::Converted(buffer) => Some(buffer.geometry()),
            _ => None,
        }
    }
}
