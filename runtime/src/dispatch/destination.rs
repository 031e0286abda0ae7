//! Where each output goes: to new memory, or into a tensor of the caller's.

use super::call::Call;
use super::op::Rule;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::kernel::erased::{Body, Form, Group, Groups, Kernel};
use crate::meta::Meta;
use crate::tensor::Tensor;

/// One output tensor, before anything is allocated.
pub(super) struct Destination {
    /// What the kernel writes.
    pub(super) meta: Meta,
    pub(super) landing: Landing,
    /// The values that the output starts with, if the kernel only updates it. It has the same dims.
    pub(super) start: Option<Tensor>,
}

pub(super) enum Landing {
    New,
    /// A writable view of an input, with the output's dims.
    Into(Tensor),
    /// A view of an input that the kernel does not write.
    Alias(Tensor),
}

pub(super) fn destinations(
    call: &Call<'_>,
    kernel: &Kernel,
    metas: Groups<Meta>,
) -> Result<Groups<Destination>> {
    let of_output = |(output, metas): (usize, Group<Meta>)| {
        let new = |meta| Destination { meta, landing: Landing::New, start: None };
        let Some(input) = call.op.view_source(output).or(call.op.inplace_source(output)) else {
            return Ok(metas.map(new));
        };
        let reuse = Reuse {
            form: kernel.outputs[output].form,
            lands: call.op.view_source(output).is_some() || call.in_place,
            keeps_meta: !matches!(call.op.rule, Rule::Custom(_))
                || matches!(kernel.body, Body::Elementwise(_)),
            prepared_dtype: call.op.needed_dtype(kernel, input),
        };
        reuse.each(&call.inputs[input].tensors, metas).map_err(call.blame(input))
    };
    metas.into_iter().enumerate().map(of_output).collect()
}

/// An output under `inplace` or `view`.
struct Reuse {
    form: Form,
    /// Whether this call puts it in the input's memory.
    lands: bool,
    /// Whether other dims or another dtype mean a misuse, and not an op like `reshape_` or `cast_`.
    keeps_meta: bool,
    prepared_dtype: Option<DType>,
}

impl Reuse {
    fn each(&self, sources: &Group<&Tensor>, metas: Group<Meta>) -> Result<Group<Destination>> {
        let (found, expected) = (sources.items().len(), metas.items().len());
        let uses_sources = self.lands || self.form == Form::Updated;
        if matches!(sources, Group::Absent) && matches!(self.form, Form::Updated | Form::NoData) {
            return Ok(Group::Absent);
        }
        if uses_sources
            && found != expected
            && !matches!(sources, Group::Absent)
            && !matches!(metas, Group::Absent)
        {
            return Err(Error::invalid(format!(
                "the result has {expected} tensors, but there are {found} to hold it"
            )));
        }
        let mut sources = sources.items().iter().filter(|_| uses_sources);
        metas.try_map(|meta| match sources.next() {
            Some(source) => self.one(source, meta),
            None => Ok(Destination { meta, landing: Landing::New, start: None }),
        })
    }

    fn one(&self, source: &Tensor, meta: Meta) -> Result<Destination> {
        if self.form == Form::Unsized {
            return Err(Error::invalid(
                "a result whose size depends on the data cannot be written in place",
            ));
        }
        if self.form == Form::NoData {
            let (found, inferred) = (source.dtype(), meta.dtype());
            if found != inferred {
                return Err(Error::invalid(format!(
                    "a {inferred} result cannot be a view of a {found} tensor"
                )));
            }
            return Ok(Destination {
                landing: Landing::Alias(source.reshape_to(meta.dims())?),
                meta,
                start: None,
            });
        }
        let start = (self.form == Form::Updated).then(|| start_of(source, &meta)).transpose()?;
        let target = if self.lands { self.target(source, &meta)? } else { None };
        Ok(Destination { meta, landing: target.map_or(Landing::New, Landing::Into), start })
    }

    /// `None` for an op that changes the meta in a way that the input's memory cannot hold.
    fn target(&self, source: &Tensor, meta: &Meta) -> Result<Option<Tensor>> {
        let reshapes =
            !self.keeps_meta && meta.dims() != source.dims() && meta.numel() == source.numel();
        let casts = !self.keeps_meta
            && self.form != Form::Updated
            && meta.dtype() != self.prepared_dtype.unwrap_or(source.dtype())
            && meta.dtype() != source.dtype();
        let target = match (casts, reshapes) {
            (true, _) => None,
            (false, true) => source.reshaped_view(meta.dims())?,
            (false, false) => Some(source.clone()),
        };
        target.map(|target| check_target(&target, meta).map(|()| target)).transpose()
    }
}

fn start_of(source: &Tensor, meta: &Meta) -> Result<Tensor> {
    source.readable()?;
    if source.dims() != meta.dims() || source.dtype().family() > meta.dtype().family() {
        return Err(Error::invalid(format!(
            "the kernel updates {meta:?}, which cannot start as {:?}",
            source.meta()
        )));
    }
    Ok(source.clone())
}

/// Checks that a result can be written into `target`, which keeps its shape and dtype.
pub(super) fn check_target(target: &Tensor, result: &Meta) -> Result<()> {
    let (dims, dtype) = (target.dims(), target.dtype());
    if dims != result.dims() {
        return Err(Error::invalid(format!(
            "a result of shape {:?} cannot be written in place into shape {dims:?}",
            result.dims()
        )));
    }
    if result.dtype().family() > dtype.family() {
        return Err(Error::invalid(format!(
            "a result of {} cannot be written in place into {dtype}",
            result.dtype()
        )));
    }
    target.writable().map(drop)
}
