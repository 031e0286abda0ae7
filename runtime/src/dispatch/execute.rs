//! Locks a call's tensors, prepares its inputs, runs the kernel and delivers the outputs.
//!
//! A kernel never sees an output that overlaps an input. In place, it writes the caller's memory
//! directly only where nothing else in the call touches that holder. Otherwise it writes new
//! memory that is then copied back, so the result is always as if the inputs were copied first.

use std::borrow::Cow;
use std::iter::zip;

use smallvec::SmallVec;

use super::call::Call;
use super::choose::choose;
use super::destination::{Destination, Landing, destinations};
use super::infer::infer;
use super::policy::Policy;
use super::prepare::Change;
use crate::error::Result;
use crate::kernel::elementwise::{self, Operand};
use crate::kernel::erased::{Arguments, Body, Form, Frame, Group, Groups, Kernel, Need};
use crate::memory::{Access, Holder, Loans, Locks};
use crate::meta::Meta;
use crate::profile;
use crate::shape::{Layout, Strides, is_packed, memory_order};
use crate::tensor::{Buffer, Tensor};
use crate::transform::{View, ViewMut};

pub(super) fn execute(call: &Call<'_>) -> Result<Groups<Tensor>> {
    let policy = Policy::current();
    let kernel = choose(call, policy)?;
    let destinations = destinations(call, kernel, infer(call, kernel)?)?;
    let mut inputs = plan_inputs(call, kernel, policy)?;

    let mut locks = Locks::acquire(claims(&inputs, &destinations));
    for input in inputs.iter_mut().flat_map(Group::items_mut) {
        input.convert(&locks)?;
    }
    let mut outputs = allocate(kernel, &mut inputs, &destinations, &locks)?;
    if destinations.iter().flat_map(Group::items).any(|destination| destination.meta.numel() > 0) {
        run(call, kernel, &mut inputs, &mut outputs, locks.lend())?;
    }
    outputs.into_iter().map(|group| group.try_map(|output| output.deliver(&mut locks))).collect()
}

/// One tensor that the kernel takes.
enum Prepared<'a> {
    MetaOnly(&'a Meta),
    Borrowed(&'a Tensor, &'a Holder),
    ToConvert(&'a Tensor, &'a Holder, Change),
    Converted(Buffer),
    /// The very elements of the output, which an element-wise kernel overwrites as it goes.
    Overwritten,
}

fn plan_inputs<'a>(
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
    fn convert(&mut self, locks: &Locks<'_>) -> Result<()> {
        if let Self::ToConvert(tensor, holder, change) = *self {
            *self = Self::Converted(change.apply(tensor, &tensor.view_of(locks.read(holder)))?);
        }
        Ok(())
    }

    fn view<'v>(&'v mut self, loans: &mut Loans<'v>) -> Option<View<'v>> {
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

    fn is_alias_of(&self, other: &Tensor) -> bool {
        matches!(self, Self::Borrowed(tensor, _) if tensor.has_elements_of(other))
    }

    fn geometry(&self) -> Option<(&[usize], &[isize])> {
        match self {
            Self::Borrowed(tensor, _) => Some((tensor.dims(), tensor.strides())),
            Self::Converted(buffer) => Some(buffer.geometry()),
            _ => None,
        }
    }
}

fn holder_of(tensor: &Tensor) -> &Holder {
    tensor.holder().expect("a destination's tensors were found readable")
}

fn claims<'a>(
    inputs: &[Group<Prepared<'a>>],
    destinations: &'a [Group<Destination>],
) -> impl Iterator<Item = (&'a Holder, Access)> {
    let reads = inputs.iter().flat_map(Group::items).filter_map(|input| match *input {
        Prepared::Borrowed(_, holder) | Prepared::ToConvert(_, holder, _) => {
            Some((holder, Access::Read))
        }
        _ => None,
    });
    let reuses =
        destinations.iter().flat_map(Group::items).filter_map(|destination| match destination {
            // A target shares its holder with the start, so one claim serves both.
            Destination { landing: Landing::Into(target), .. } => {
                Some((holder_of(target), Access::Write))
            }
            Destination { start, .. } => Some((holder_of(start.as_ref()?), Access::Read)),
        });
    reads.chain(reuses)
}

/// The memory of one output while the kernel runs.
enum Output<'a> {
    New(Buffer),
    Direct(&'a Tensor),
    /// Copied into the tensor afterwards.
    Staged(Buffer, &'a Tensor),
    Alias(&'a Tensor),
}

fn allocate<'a>(
    kernel: &Kernel,
    inputs: &mut [Group<Prepared<'_>>],
    destinations: &'a [Group<Destination>],
    locks: &Locks<'_>,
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
            Landing::New => None,
        };
        let strides = need.layout().map_or_else(
            || strides_like(inputs, meta.dims()),
            |layout| layout.strides(meta.dims()),
        );
        let mut buffer = Buffer::with_strides(meta.clone(), strides)?;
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
    if let Some((_, strides)) = peers.clone().find(|&(peer_dims, strides)| {
        peer_dims == dims && !crate::shape::is_expanded(dims, strides)
    }) {
        return crate::shape::strides_without_gaps(dims, strides);
    }
    peers.next().map_or(Layout::RowMajor, |(dims, strides)| Layout::of(dims, strides)).strides(dims)
}

impl Output<'_> {
    fn view<'v>(&'v mut self, loans: &mut Loans<'v>) -> Option<ViewMut<'v>> {
        match self {
            Self::New(buffer) | Self::Staged(buffer, _) => Some(buffer.view_mut()),
            Self::Direct(target) => Some(target.view_mut_of(loans.write(holder_of(target)))),
            Self::Alias(_) => None,
        }
    }

    fn deliver(self, locks: &mut Locks<'_>) -> Result<Tensor> {
        match self {
            Self::New(buffer) => Ok(buffer.into_tensor()),
            Self::Direct(tensor) | Self::Alias(tensor) => Ok(tensor.clone()),
            Self::Staged(mut buffer, target) => {
                target.view_mut_of(locks.write(holder_of(target))).copy_from(&buffer.view())?;
                Ok(target.clone())
            }
        }
    }
}

fn run<'v>(
    call: &Call<'_>,
    kernel: &Kernel,
    inputs: &'v mut [Group<Prepared<'_>>],
    outputs: &'v mut [Group<Output<'_>>],
    mut loans: Loans<'v>,
) -> Result<()> {
    let attrs = call.op.kernel_params.attrs(call.attrs);
    let mut outputs: Groups<_> = outputs
        .iter_mut()
        .map(|group| group.as_mut().map(|output| output.view(&mut loans)))
        .collect();
    match kernel.body {
        Body::General(body) => {
            let mut view = |input: &'v mut Prepared<'_>| {
                input.view(&mut loans).expect("only element-wise kernels overwrite")
            };
            let inputs: Groups<_> =
                inputs.iter_mut().map(|group| group.as_mut().map(&mut view)).collect();
            body(Frame::new(Arguments::new(&inputs, &attrs), &mut outputs))
        }
        Body::Elementwise(body) => {
            let operands =
                inputs.iter_mut().flat_map(Group::items_mut).map(|input| input.view(&mut loans));
            let operands: SmallVec<[_; 3]> =
                operands.map(|view| view.map_or(Operand::Output, Operand::View)).collect();
            let mut outputs: SmallVec<[_; 2]> =
                outputs.iter_mut().flat_map(Group::items_mut).flatten().collect();
            elementwise::run(body, &operands, &attrs, &mut outputs)
        }
    }
}
