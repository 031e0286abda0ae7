//! Where each output goes: to new memory, or into a tensor of the caller's.

use super::call::Call;
use super::choose::Choice;
use super::op::Rule;
use super::prepare::place_for;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::kernel::erased::{Form, Group, Groups, Site};
use crate::meta::Meta;
use crate::tensor::{Kind, Tensor};

/// One output tensor, before anything is allocated.
pub(super) struct Destination {
    /// What the kernel writes.
    pub(super) meta: Meta,
    pub(super) landing: OutputAlias,
    /// The values that the output starts with, if the kernel only updates it. It has the same dims.
    pub(super) start: Option<Tensor>,
}

pub(super) enum OutputAlias {
    New,
    /// A writable view of an input, with the output's dims.
    Into(Tensor),
    /// A view of an input that the kernel does not write.
    Alias(Tensor),
}

impl Destination {
    /// The caller's tensor that it is written into.
    #[inline]
    pub(super) fn target(&self) -> Option<&Tensor> {
        if let OutputAlias::Into(target) = &self.landing { Some(target) } else { None }
    }
}

pub(super) fn destinations(
    call: &Call<'_>,
    choice: &Choice,
    metas: Groups<Meta>,
) -> Result<Groups<Destination>> {
    let kernel = choice.kernel;
    let of_output = |(output, metas): (usize, Group<Meta>)| {
        let new = |meta| Destination { meta, landing: OutputAlias::New, start: None };
        let Some(input) = call.op.reused_input(output) else {
            return Ok(metas.map(new));
        };
        let reuse = Reuse {
            form: kernel.outputs[output].form,
            kind: kernel.outputs[output].kind,
            lands: call.op.view_source(output).is_some() || call.in_place,
            keeps_meta: !matches!(call.op.rule, Rule::Custom(_)) || kernel.is_elementwise(),
            prepared_dtype: call.op.needed_dtype(kernel, input),
        };
        let destinations =
            reuse.each(&call.inputs[input].tensors, metas).map_err(call.blame(input))?;
        // A tensor that the kernel updates is an input in all but name.
        for start in destinations.items().iter().filter_map(|it| it.start.as_ref()) {
            place_for(start.known_holder().place(), Site::Own, call.inputs[input].flag, choice)
                .map_err(call.blame(input))?;
        }
        Ok(destinations)
    };
    metas.into_iter().enumerate().map(of_output).collect()
}

/// An output under `inplace` or `view`.
struct Reuse {
    form: Form,
    kind: Kind,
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
            None => Ok(Destination { meta, landing: OutputAlias::New, start: None }),
        })
    }

    fn one(&self, source: &Tensor, meta: Meta) -> Result<Destination> {
        if self.kind != Kind::Dense {
            check_sparse_target(source, &meta, self.kind)?;
            return Ok(Destination {
                meta,
                landing: OutputAlias::Into(source.clone()),
                start: None,
            });
        }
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
                landing: OutputAlias::Alias(source.reshape_to(meta.dims())?),
                meta,
                start: None,
            });
        }
        let start = (self.form == Form::Updated).then(|| start_of(source, &meta)).transpose()?;
        let target = if self.lands { self.target(source, &meta)? } else { None };
        Ok(Destination { meta, landing: target.map_or(OutputAlias::New, OutputAlias::Into), start })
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

/// Whether the result has the target's indices too, only the kernel can show.
fn check_sparse_target(target: &Tensor, result: &Meta, kind: Kind) -> Result<()> {
    if target.kind() != kind {
        let found = target.kind();
        return Err(Error::invalid(format!(
            "a {kind} result cannot be written in place into {found}"
        )));
    }
    check_fits(target, result)?;
    target.value_part().writable().map(drop)
}

/// Checks that a dense result can be written into `target`, which keeps its shape and dtype.
pub(super) fn check_target(target: &Tensor, result: &Meta) -> Result<()> {
    if target.kind() != Kind::Dense {
        let found = target.kind();
        return Err(Error::invalid(format!(
            "a dense result cannot be written in place into {found}"
        )));
    }
    check_fits(target, result)?;
    target.writable().map(drop)
}

pub(crate) fn check_fits(target: &Tensor, result: &Meta) -> Result<()> {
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
    Ok(())
}
