//! Input preparation: gives a tensor the place, dtype and layout that the kernel needs, with at most one copy.

use super::call::Flag;
use super::choice::Choice;
use crate::dtype::{DType, Family};
use crate::error::{Error, Result};
use crate::kernel::erased::{Form, Requirement, Site};
use crate::place::Place;
use crate::profile::Conversion;
use crate::shape::{Layout, Strides};
use crate::tensor::{Kind, NewTensor, Parts, Source, Tensor};

/// The place, dtype and layout that an input, or one part of a sparse input, is copied to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InputConversion {
    pub(crate) place: Place,
    pub(crate) dtype: DType,
    /// The layout of the copy, or `None` if the kernel takes any strides.
    layout: Option<Layout>,
}

impl InputConversion {
    /// Pairs each dense part of `tensor` (itself, or a sparse one's indices and values) with the conversion that makes
    /// it meet `requirement`, or `None` if it does already. Fails if the spec's `flag` or the policy forbids that.
    #[inline]
    pub(crate) fn of_parts<'a>(
        tensor: &'a Tensor,
        requirement: Requirement,
        flag: Flag,
        choice: &Choice,
    ) -> Result<Parts<(&'a Tensor, Option<Self>)>> {
        if requirement.form == Form::NoData {
            return Ok(Parts::Dense((tensor, None)));
        }
        let Some(found) = tensor.location() else { return Ok(Parts::Dense((tensor, None))) };
        let place = place_for(found, requirement.site, flag, choice)?;
        let values = tensor.value_part();
        let (dtype, layout) = (dtype_for(values, requirement, flag, choice)?, requirement.layout());
        if let Some(layout) = layout
            && changes_layout(values, layout)
            && takes_full_preparation(requirement, choice)
        {
            check_layout_change(values.layout(), layout, flag, choice)?;
        }
        tensor.parts().try_map(|&part| {
            let dtype = if std::ptr::eq(part, values) { dtype } else { part.dtype() };
            let fits = is_same_side(found, place)
                && dtype == part.dtype()
                && layout.is_none_or(|layout| part.is_contiguous_in(layout));
            Ok((part, (!fits).then_some(Self { place, dtype, layout })))
        })
    }

    /// Copies `tensor` into new memory of this place, dtype and layout. `source` is its elements, locked by the caller.
    pub(super) fn apply(self, tensor: &Tensor, source: &Source<'_>) -> Result<NewTensor> {
        NewTensor::copy_of(source, self.place, self.dtype, self.strides(tensor))
    }

    /// The strides that the copy of `tensor` gets.
    pub(crate) fn strides(self, tensor: &Tensor) -> Strides {
        self.layout
            .map_or_else(|| tensor.strides_without_gaps(), |layout| layout.strides(tensor.dims()))
    }

    pub(super) fn describe(
        self,
        op: &'static str,
        argument: &'static str,
        tensor: &Tensor,
        choice: &Choice,
    ) -> Conversion {
        let found = tensor.known_holder().place();
        let repacks_to = self.layout.filter(|&layout| !tensor.is_contiguous_in(layout));
        let layout = repacks_to.filter(|&layout| changes_layout(tensor, layout));
        Conversion {
            op,
            argument,
            dims: tensor.dims().to_vec(),
            bytes: tensor.numel() * self.dtype.size(),
            place: (!is_same_side(found, self.place)).then_some((found, self.place)),
            dtype: (self.dtype != tensor.dtype()).then_some((tensor.dtype(), self.dtype)),
            layout: layout.map(|to| (tensor.layout(), to)),
            made_contiguous: repacks_to.is_some() && !tensor.is_contiguous_in(tensor.layout()),
            is_through_host: found == self.place && tensor.lacks_strided_copy(),
            is_output: false,
            for_fallback: choice.falls_back(),
        }
    }
}

/// Whether both places are the host or the same device. Pinned memory counts as the host.
#[inline]
pub(super) fn is_same_side(a: Place, b: Place) -> bool {
    a.is_host() && b.is_host() || a == b
}

/// The place in which the kernel gets a tensor that is now in `found`. It is an error if the move is forbidden.
#[inline]
pub(super) fn place_for(found: Place, site: Site, flag: Flag, choice: &Choice) -> Result<Place> {
    let may_move = flag != Flag::SkipTransform && choice.policy.change_place;
    let needed = match site {
        Site::Own => choice.workplace(),
        Site::Any if found == Place::Pinned && may_move => choice.workplace(),
        Site::Any if !found.is_host() => found,
        Site::Any | Site::Host => Place::Cpu,
    };
    // A fallback to the CPU may copy inputs from the call's device even if moves are forbidden: the caller put them in
    // the right place, and the policy has allowed the fallback.
    if is_same_side(found, needed) || may_move || choice.falls_back() && found == choice.home {
        return Ok(needed);
    }
    let reason = match flag {
        Flag::SkipTransform => "it is under `skip_transform`",
        _ => "the policy forbids a change of place",
    };
    let needed = if choice.falls_back() { choice.home } else { needed };
    Err(Error::invalid(format!(
        "the kernel needs it on {needed}, found it on {found}; {reason}, so move it with `to`"
    )))
}

/// The dtype that the kernel gets `tensor` in.
#[inline]
fn dtype_for(
    tensor: &Tensor,
    requirement: Requirement,
    flag: Flag,
    choice: &Choice,
) -> Result<DType> {
    let found = tensor.dtype();
    let needed = requirement.dtype_for(found);
    if needed == found {
        return Ok(found);
    }
    let is_narrower_float = found.family() == Family::Float && found.promote(needed) == needed;
    let reason = match flag {
        _ if requirement.kind != Kind::Dense => {
            "a sparse tensor is never cast, so give it other values with `with_values`"
        }
        Flag::SkipTransform => "it is under `skip_transform`, so convert it with `cast`",
        _ if !takes_full_preparation(requirement, choice) => {
            "no input of a sparse op is cast, so convert it with `cast`"
        }
        _ if needed.family() < found.family() => {
            "that could lose data, so it takes an explicit `cast`"
        }
        Flag::Default if needed.family() != Family::Complex => {
            "convert it with `cast`, or list it under `support_trans_dtype` in the spec"
        }
        _ if requirement.form == Form::Widened && is_narrower_float => return Ok(found),
        Flag::Default | Flag::SupportTransDtype => return Ok(needed),
    };
    Err(Error::invalid(format!("the kernel needs {needed}, found {found}; {reason}")))
}

/// Whether an input may be cast, and the policy on layouts applies to it. That is not so for a sparse input, or for any
/// input of a kernel that takes or gives a COO or CSR tensor. Those are only moved and made contiguous.
fn takes_full_preparation(requirement: Requirement, choice: &Choice) -> bool {
    let mut needs = choice.kernel.inputs.iter().chain(choice.kernel.outputs);
    requirement.kind == Kind::Dense
        && needs.all(|requirement| matches!(requirement.kind, Kind::Dense | Kind::SelectedRows))
}

/// Whether making `tensor` contiguous in `layout` converts between row-major and channels-last, which a policy can
/// forbid, as opposed to only closing its gaps or undoing some other permutation.
#[inline]
fn changes_layout(tensor: &Tensor, layout: Layout) -> bool {
    !tensor.is_contiguous_in(layout)
        && tensor.layout() != layout
        && !layout.orders(tensor.dims(), tensor.strides())
}

fn check_layout_change(found: Layout, needed: Layout, flag: Flag, choice: &Choice) -> Result<()> {
    let reason = match flag {
        Flag::SkipTransform => "it is under `skip_transform`",
        _ if !choice.policy.change_layout => "the policy forbids a change of layout",
        Flag::Default | Flag::SupportTransDtype => return Ok(()),
    };
    Err(Error::invalid(format!(
        "the kernel needs {needed}, found {found}; {reason}, so convert it with `to_layout`"
    )))
}
