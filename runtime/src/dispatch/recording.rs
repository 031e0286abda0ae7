//! The hook through which whatever captures a graph sees calls.
//!
//! A recorded call is checked and planned as one that runs, so its results have the strides that they
//! would have had. That matters, since strides decide whether `reshape` or `contiguous` gives a view.

use std::cell::Cell;
use std::iter::zip;

use super::call::Call;
use super::choose::Choice;
use super::destination::{Destination, OutputAlias};
use super::inputs::{Inputs, Prepared, each};
use super::op::Op;
use super::outputs::strides_for;
use crate::error::{Error, Result};
use crate::kernel::erased::{Attr, Form, Group, Groups, Requirement};
use crate::random::{self, Generator};
use crate::tensor::recording::Recorder;
use crate::tensor::{Kind, Tensor};

/// A call with its kernel, but without its tensors.
#[derive(Clone)]
pub(crate) struct Chosen {
    pub(crate) op: &'static Op,
    pub(crate) attrs: Vec<Attr<'static>>,
    pub(crate) choice: Choice,
    pub(crate) has_work: bool,
    /// What it draws in every run, if the function itself has set a seed.
    pub(crate) generator: Option<Generator>,
}

/// It gets the op's inputs, unprepared, and what the kernel writes. Of a tensor whose elements the
/// kernel does not touch, it gets only the meta.
type Hook = fn(Chosen, Groups<Tensor>, Groups<Tensor>) -> Result<()>;

thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

/// Runs `body` with its primitives going to `recorder`, and its calls to `hook`.
pub(crate) fn with_recorder<R>(
    recorder: &'static Recorder,
    hook: Hook,
    body: impl FnOnce() -> R,
) -> R {
    recorder.scope(|| crate::scope::with(&HOOK, hook, body))
}

pub(super) fn record(
    recorder: &Recorder,
    call: &Call<'_>,
    choice: &Choice,
    has_work: bool,
    inputs: &Inputs<'_>,
    destinations: &[Group<Destination>],
) -> Result<Groups<Tensor>> {
    let slot = |index: usize, need: Requirement, destination: &Destination| {
        let Destination { meta, landing, start } = destination;
        let is_read = |target: &Tensor| {
            each(inputs).filter_map(Prepared::claim).any(|it| it == target.known_holder())
        };
        let is_written_once = |target: &Tensor| {
            let targets =
                destinations.iter().flat_map(Group::items).filter_map(Destination::target);
            targets.filter(|other| other.is_shared_with(target)).count() == 1
        };
        match landing {
            _ if need.form == Form::Unsized => {
                Err(size_unknown(call.op.output_name(index), need.kind))
            }
            OutputAlias::Alias(_) => Ok(Tensor::without_data(meta.clone())),
            OutputAlias::Into(target)
                if need.form == Form::Updated
                    && (target.location(), target.dtype())
                        == (Some(choice.workplace()), meta.dtype())
                    && target.is_contiguous()
                    && !is_read(target)
                    && is_written_once(target) =>
            {
                Ok(target.clone())
            }
            _ => {
                let fresh = (recorder.placeholder)(
                    choice.workplace(),
                    meta.clone(),
                    strides_for(need, inputs, meta.dims()),
                );
                start
                    .iter()
                    .try_for_each(|start| (recorder.copy)(&[(start, &fresh)]))
                    .map(|()| fresh)
            }
        }
    };
    let slots = zip(choice.kernel.outputs, destinations).enumerate();
    let slots =
        slots.map(|(index, (&need, group))| group.as_ref().try_map(|it| slot(index, need, it)));
    let slots = slots.collect::<Result<Groups<_>>>()?;

    let taken = call.inputs.iter().enumerate().map(|(index, input)| {
        let has_data =
            call.op.need(choice.kernel, index).is_some_and(|need| need.form != Form::NoData);
        input
            .tensors
            .as_ref()
            .map(|&it| if has_data { it.clone() } else { Tensor::without_data(it.meta().clone()) })
    });
    let attrs = call.attrs.iter().map(Attr::to_static).collect();
    let hook = HOOK.get().expect("it is set along with the recorder");
    let generator = (call.op.is_random && has_work).then(random::draw_scoped).flatten();
    hook(
        Chosen { op: call.op, attrs, choice: *choice, has_work, generator },
        taken.collect(),
        slots.clone(),
    )?;
    deliver(recorder, choice, slots, destinations)
}

fn deliver(
    recorder: &Recorder,
    choice: &Choice,
    slots: Groups<Tensor>,
    destinations: &[Group<Destination>],
) -> Result<Groups<Tensor>> {
    let mut writes = Vec::new();
    let results = zip(&slots, destinations).map(|(slots, destinations)| {
        let mut slots = slots.items().iter();
        destinations.as_ref().try_map(|destination| {
            let slot = slots.next().expect("each destination has a slot");
            match &destination.landing {
                OutputAlias::New => slot.moved(choice.home),
                OutputAlias::Alias(view) => Ok(view.clone()),
                OutputAlias::Into(target) => {
                    writes.extend((!slot.is_shared_with(target)).then_some((slot, target)));
                    Ok(target.clone())
                }
            }
        })
    });
    let results = results.collect::<Result<_>>()?;
    (recorder.copy)(&writes).map(|()| results)
}

fn size_unknown(output: &str, kind: Kind) -> Error {
    let why = if kind == Kind::Dense { "" } else { ", as that of any sparse tensor does" };
    Error::unsupported(format!(
        "a graph cannot capture this op: the size of `{output}` depends on the data{why}"
    ))
}
