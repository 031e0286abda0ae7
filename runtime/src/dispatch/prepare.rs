//! Input preparation: makes a tensor what the kernel's parameter needs, in one pass or none.

use super::call::Flag;
use super::policy::Policy;
use crate::dtype::{DType, Family};
use crate::error::{Error, Result};
use crate::kernel::erased::{Form, Need};
use crate::profile::Conversion;
use crate::shape::Layout;
use crate::tensor::{Buffer, Tensor};
use crate::transform::View;

/// The form that an input is copied to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    dtype: DType,
    /// `None` if the kernel takes any strides.
    layout: Option<Layout>,
}

impl Change {
    /// `None` if `tensor` already meets `need`, and an error if it may not be made to.
    pub(super) fn needed(
        tensor: &Tensor,
        need: Need,
        flag: Flag,
        policy: Policy,
    ) -> Result<Option<Self>> {
        if need.form == Form::NoData {
            return Ok(None);
        }
        let dtype = need.dtype.unwrap_or(tensor.dtype());
        let casts = dtype != tensor.dtype();
        if casts {
            check_cast(tensor.dtype(), dtype, flag)?;
            let is_narrower_float =
                tensor.dtype().family() == Family::Float && tensor.dtype().promote(dtype) == dtype;
            if need.form == Form::Widened && is_narrower_float {
                return Ok(None);
            }
        }
        let repacks_to = need.layout().filter(|&layout| !tensor.is_contiguous_in(layout));
        if let Some(layout) = repacks_to
            && changes_layout(tensor, layout)
        {
            check_layout_change(tensor.layout(), layout, flag, policy)?;
        }
        Ok((casts || repacks_to.is_some()).then_some(Self { dtype, layout: need.layout() }))
    }

    /// Copies `tensor`, whose locked elements are `source`.
    pub(super) fn apply(self, tensor: &Tensor, source: &View<'_>) -> Result<Buffer> {
        let strides = self
            .layout
            .map_or_else(|| tensor.strides_without_gaps(), |layout| layout.strides(tensor.dims()));
        Buffer::copy_of(source, self.dtype, strides)
    }

    pub(super) fn describe(
        self,
        op: &'static str,
        argument: &'static str,
        tensor: &Tensor,
    ) -> Conversion {
        let repacks_to = self.layout.filter(|&layout| !tensor.is_contiguous_in(layout));
        let layout = repacks_to
            .filter(|&layout| changes_layout(tensor, layout))
            .map(|to| (tensor.layout(), to));
        Conversion {
            op,
            argument,
            dims: tensor.dims().to_vec(),
            bytes: tensor.numel() * self.dtype.size(),
            dtype: (self.dtype != tensor.dtype()).then_some((tensor.dtype(), self.dtype)),
            layout,
            made_contiguous: repacks_to.is_some() && !tensor.is_contiguous_in(tensor.layout()),
        }
    }
}

/// Whether packing `tensor` in `layout` goes from one layout to the other, as opposed to only
/// closing its gaps or undoing some other permutation.
fn changes_layout(tensor: &Tensor, layout: Layout) -> bool {
    tensor.layout() != layout && !layout.orders(tensor.dims(), tensor.strides())
}

fn check_cast(found: DType, needed: DType, flag: Flag) -> Result<()> {
    let reason = match flag {
        Flag::SkipTransform => "it is under `skip_transform`, so convert it with `cast`",
        _ if needed.family() < found.family() => {
            "that could lose data, so it takes an explicit `cast`"
        }
        Flag::Default if needed.family() != Family::Complex => {
            "convert it with `cast`, or list it under `support_trans_dtype` in the spec"
        }
        Flag::Default | Flag::SupportTransDtype => return Ok(()),
    };
    Err(Error::invalid(format!("the kernel needs {needed}, found {found}; {reason}")))
}

fn check_layout_change(found: Layout, needed: Layout, flag: Flag, policy: Policy) -> Result<()> {
    let reason = match flag {
        Flag::SkipTransform => "it is under `skip_transform`",
        _ if !policy.change_layout => "the policy forbids a change of layout",
        Flag::Default | Flag::SupportTransDtype => return Ok(()),
    };
    Err(Error::invalid(format!(
        "the kernel needs {needed}, found {found}; {reason}, so convert it with `to_layout`"
    )))
}
