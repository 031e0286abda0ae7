//! Resolves where each output ends up: in new memory, or in a tensor of the caller's.

use std::iter::zip;

use super::call::{Call, Position};
use super::choice::Choice;
use super::conversion::place_for;
use super::op::Rule;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::kernel::erased::{Form, Group, Groups, Site};
use crate::meta::Meta;
use crate::tensor::{Kind, Tensor};

/// Where one output tensor is to end up, as decided before its strides are chosen or anything is allocated.
pub(super) struct Destination {
    /// The dims and dtype of the result, as the shape rule gave them.
    pub(super) meta: Meta,
    pub(super) alias: OutputAlias,
    /// The input whose values the output starts with, if the kernel takes the output as `InOut`.
    pub(super) start: Option<Position>,
}

/// Whether an output shares its memory with an input, and how the values get there.
#[derive(Clone, Copy)]
pub(crate) enum OutputAlias {
    /// The output is a new tensor.
    None,
    /// The kernel writes the output straight into the memory of this input.
    Direct(Position),
    /// The kernel writes new memory, which is then copied into this input.
    CopiedInto(Position),
    /// The output is a view of this input, and the kernel writes nothing.
    View(Position),
}

impl OutputAlias {
    /// The input that the call overwrites.
    #[inline]
    pub(crate) fn target(self) -> Option<Position> {
        match self {
            Self::Direct(position) | Self::CopiedInto(position) => Some(position),
            Self::None | Self::View(_) => None,
        }
    }
}

/// Decides which outputs overwrite or view an input. An in-place output is `CopiedInto` its target for now, and
/// `plan_outputs` later makes it [direct](OutputAlias::Direct) if the kernel can write the target itself.
pub(super) fn destinations(
    call: &Call<'_>,
    choice: &Choice,
    metas: Groups<Meta>,
) -> Result<Vec<Group<Destination>>> {
    let kernel = choice.kernel;
    let of_output = |(output, metas): (usize, Group<Meta>)| {
        let Some(input) = call.op.reused_input(output) else {
            return Ok(metas.map(Destination::new));
        };
        let reuse = Reuse {
            input,
            form: kernel.outputs[output].form,
            kind: kernel.outputs[output].kind,
            shares_memory: call.op.view_source(output).is_some() || call.in_place,
            keeps_meta: !matches!(call.op.rule, Rule::Custom(_))
                || call.op.shapes.is_some()
                || kernel.is_elementwise(),
            prepared_dtype: call.op.requirement(kernel, input).and_then(|it| it.dtype),
        };
        let destinations = reuse.each(call, metas).map_err(call.blame(input))?;
        // An `InOut` output starts as a copy of an input, so check that this input may be moved to the kernel's place.
        for start in destinations.items().iter().filter_map(|it| it.start) {
            let found = call.at(start).known_holder().place();
            place_for(found, Site::Own, call.inputs[input].flag, choice)
                .map_err(call.blame(input))?;
        }
        Ok(destinations)
    };
    zip(0.., metas).map(of_output).collect()
}

impl Destination {
    fn new(meta: Meta) -> Self {
        Self { meta, alias: OutputAlias::None, start: None }
    }
}

/// An output that the spec pairs with an input, under `inplace` or `view`.
struct Reuse {
    input: usize,
    form: Form,
    kind: Kind,
    /// Whether the output is to use the input's memory: always under `view`, and under `inplace` in an in-place call.
    shares_memory: bool,
    /// Whether an in-place call must keep the input's dims and dtype. It need not if the op has its own shape rule and
    /// a general kernel, as `reshape_` and `cast_` do.
    keeps_meta: bool,
    /// The dtype that the kernel takes the input in, if it names one. A result of that dtype is not a cast by the op,
    /// so an in-place call converts it back to the input's dtype.
    prepared_dtype: Option<DType>,
}

impl Reuse {
    fn each(&self, call: &Call<'_>, metas: Group<Meta>) -> Result<Group<Destination>> {
        let sources = &call.inputs[self.input].tensors;
        let (found, expected) = (sources.items().len(), metas.items().len());
        let uses_sources = self.shares_memory || self.form.is_updated();
        if matches!(sources, Group::Absent) && (self.form.is_updated() || self.form == Form::NoData)
        {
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
        let mut sources = zip(0.., sources.items()).filter(|_| uses_sources);
        metas.try_map(|meta| match sources.next() {
            Some((item, source)) => self.one(source, Position { input: self.input, item }, meta),
            None => Ok(Destination::new(meta)),
        })
    }

    fn one(&self, source: &Tensor, position: Position, meta: Meta) -> Result<Destination> {
        if self.kind != Kind::Dense {
            check_sparse_target(source, &meta, self.kind)?;
            return Ok(Destination { meta, alias: OutputAlias::CopiedInto(position), start: None });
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
            return Ok(Destination { meta, alias: OutputAlias::View(position), start: None });
        }
        let start = self.form.is_updated().then_some(position);
        start.map_or(Ok(()), |_| check_start(source, &meta))?;
        let is_written = self.shares_memory && self.can_hold(source, &meta)?;
        let alias = if is_written { OutputAlias::CopiedInto(position) } else { OutputAlias::None };
        Ok(Destination { meta, alias, start })
    }

    /// Whether an in-place call stores its result, of `meta`, in the input `source`, or else returns a new tensor. It
    /// returns one if the op itself casts, or reshapes as no view of `source` can. Any other misfit is an error.
    fn can_hold(&self, source: &Tensor, meta: &Meta) -> Result<bool> {
        let reshapes =
            !self.keeps_meta && meta.dims() != source.dims() && meta.numel() == source.numel();
        let casts = !self.keeps_meta
            && !self.form.is_updated()
            && meta.dtype() != self.prepared_dtype.unwrap_or(source.dtype())
            && meta.dtype() != source.dtype();
        let target = match (casts, reshapes) {
            (true, _) => None,
            (false, true) => source.reshaped_view(meta.dims())?,
            (false, false) => Some(source.clone()),
        };
        target.map_or(Ok(false), |target| check_target(&target, meta).map(|()| true))
    }
}

fn check_start(source: &Tensor, meta: &Meta) -> Result<()> {
    source.readable()?;
    if source.dims() != meta.dims() || source.dtype().family() > meta.dtype().family() {
        return Err(Error::invalid(format!(
            "the kernel updates {meta:?}, which cannot start as {:?}",
            source.meta()
        )));
    }
    Ok(())
}

/// Checks that a sparse result can be written into `target`. Their indices are compared later, after the kernel has
/// run.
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
