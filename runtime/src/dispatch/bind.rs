//! Runs a resolved call on its tensors: it allocates the outputs, locks, converts the inputs, runs or queues the
//! kernel, and delivers the results.

use std::iter::zip;
use std::{mem, slice};

use super::call::Call;
use super::conversion::is_same_side;
use super::destination::OutputAlias;
use super::executable::{Few, OperandLists, Operands};
use super::inputs::Preparation;
use super::outputs::OutputPlan;
use super::resolve::{MOST_PLAIN_INPUTS, Resolved};
use crate::error::{Error, Result};
use crate::kernel::erased::Unallocated;
use crate::memory::{
    Access, Holder, Locks, PinnedBytes, ReadLock, UniqueHolder, WriteLock, external_allocator,
};
use crate::meta::Meta;
use crate::place::Place;
use crate::profile::{self, Conversion};
use crate::tensor::{NewTensor, Source, Tensor, transfer, write_all};
use crate::transform::keeping_in_cache;

const CHECKED: &str = "the tensor was found to fit its holder";

/// The memory of one output tensor.
pub(super) enum Output<'a> {
    New(Box<NewTensor>),
    Unallocated(Box<Unallocated>),
    /// The caller's tensor, which the kernel writes directly.
    Direct(&'a Tensor),
    /// A finished output: a view of an input, or a result that has been delivered.
    Done(Box<Tensor>),
}

/// The memory that the kernel reads an input from, if that took a conversion, or a wait for pinned memory.
enum Staged<'a> {
    Copy(NewTensor),
    /// The bytes of an input in pinned memory, after the host has waited for the streams that write them.
    Pinned(PinnedBytes<'a>),
}

/// The fast path of [`bind`], for a [CPU call that converts nothing](Resolved::plain_output). It uses fixed arrays, since
/// building lists would take a third of a small op's time. If a tensor does not fit its holder or is locked by a
/// writer, it returns `None`, and `bind` then reports the error or waits. It never waits for a lock, so it cannot
/// deadlock, whatever order it locks in.
#[inline(always)]
pub(super) fn bind_plain(resolved: &Resolved, call: &Call<'_>) -> Option<Result<Tensor>> {
    let geometry = resolved.plain_output.as_ref().filter(|_| external_allocator().is_none())?;
    let (mut locks, mut reads) =
        ([const { None }; MOST_PLAIN_INPUTS], [&[][..]; MOST_PLAIN_INPUTS]);
    for (input, (lock, bytes)) in zip(&resolved.reads, zip(&mut locks, &mut reads)) {
        let (holder, window) = input.geometry.window_of(input.tensor(call))?;
        *bytes = &lock.insert(ReadLock::try_acquire(holder)?).bytes()[window];
    }
    let output = UniqueHolder::new(geometry.byte_size()).and_then(|mut output| {
        let (reads, writes) = (&reads[..resolved.reads.len()], &mut [output.bytes_mut()]);
        resolved.executable.run(
            Operands { reads, writes, ..Operands::default() },
            call.attrs,
            None,
        )?;
        Ok(output)
    });
    drop(locks);
    Some(output.map(|output| geometry.tensor_in(output.share())))
}

/// Runs `call`, and leaves an item in `outputs` for each of `resolved.outputs`.
pub(super) fn bind<'a>(
    resolved: &Resolved,
    call: &Call<'a>,
    outputs: &mut Few<Output<'a>>,
) -> Result<()> {
    let mut claims = Few::new();
    for input in &resolved.reads {
        claims.push(input.claim(call)?);
    }
    for plan in &resolved.outputs {
        outputs.push(output_memory(plan, resolved, call, &mut claims)?);
    }
    resolved.report();

    let mut locks = Locks::of_claims(&mut claims);
    let mut staged = Vec::new();
    if resolved.stages_operands {
        stage(resolved, call, &locks, &mut staged, outputs)?;
    }
    let mut direct = Few::new();
    for output in outputs.iter() {
        if let Output::Direct(target) = output {
            direct.push(locks.take_for_writing(target.known_holder()));
        }
    }

    let (mut operands, mut direct_locks) = (OperandLists::default(), direct.iter_mut());
    for (output, plan) in zip(outputs.iter_mut(), &resolved.outputs) {
        output.lend(plan, &mut direct_locks, &mut operands);
    }
    let mut staged_inputs = staged.iter_mut();
    for input in &resolved.reads {
        let tensor = input.tensor(call);
        match input.preparation {
            Preparation::BorrowCpu | Preparation::ByValue(_) => {
                let (holder, window) = input.geometry.window_of(tensor).expect(CHECKED);
                operands.reads.push(&locks.read(holder)[window]);
            }
            Preparation::Borrow(Place::Device(..)) => operands.tracked_reads.push(tensor),
            _ => operands.read(staged_inputs.next().expect("it was staged").source(tensor)),
        }
    }
    resolved.executable.run(operands.operands(), call.attrs, None)?;

    // Delivery may write into an input in pinned memory, so the host's read access to the inputs must end first.
    drop(operands);
    drop(staged);
    if resolved.delivers_outputs { deliver(resolved, call, outputs, &mut locks) } else { Ok(()) }
}

/// Allocates one output, unless it is in an input's memory or the kernel sizes it. If the output overwrites a tensor of
/// the caller's, or takes its initial values from one, this checks that tensor and adds it to `claims`, to be locked.
fn output_memory<'a>(
    plan: &OutputPlan,
    resolved: &Resolved,
    call: &Call<'a>,
    claims: &mut Few<(&'a Holder, Access)>,
) -> Result<Output<'a>> {
    claims.extend(plan.claim(call)?);
    let (geometry, place) = (&plan.geometry, resolved.choice().workplace());
    Ok(match (plan.alias, plan.sized_by_kernel) {
        (OutputAlias::Direct(position), _) => Output::Direct(call.at(position)),
        (OutputAlias::View(position), _) => Output::Done(plan.seen_in(call, position)?.into()),
        (_, Some(kind)) => {
            Output::Unallocated(Unallocated::new(geometry.meta.clone(), kind, place).into())
        }
        (_, None) => {
            let (meta, strides) = (geometry.meta.clone(), geometry.strides.clone());
            Output::New(NewTensor::new(place, meta, strides)?.into())
        }
    })
}

/// Readies the operands before the kernel runs: copies the inputs that need converting, waits for streams that still
/// write pinned inputs, and fills each new `InOut` output with the values of the input that it starts from.
fn stage<'a>(
    resolved: &Resolved,
    call: &Call<'a>,
    locks: &Locks<'_>,
    staged: &mut Vec<Staged<'a>>,
    outputs: &mut [Output<'_>],
) -> Result<()> {
    for input in &resolved.reads {
        let tensor = input.tensor(call);
        let memory = match input.preparation {
            Preparation::Convert(to) => {
                to.apply(tensor, &tensor.source_in(locks)).map(Staged::Copy)
            }
            Preparation::Borrow(Place::Pinned) => tensor.block().read_pinned().map(Staged::Pinned),
            _ => continue,
        };
        staged.push(memory.map_err(call.blame(input.position.input))?);
    }
    for (output, plan) in zip(outputs, &resolved.outputs) {
        let (Output::New(output), Some(position)) = (output, plan.start) else { continue };
        let start = call.at(position);
        let (from, to) = (start.known_holder().place(), output.place());
        let is_through_host = from == to && start.lacks_strided_copy() && !output.lies_like(start);
        let argument = Argument::Input(position.input);
        note_move(resolved, call, argument, &plan.geometry.meta, (from, to), is_through_host);
        keeping_in_cache(|| transfer(&start.source_in(locks), output.target()))
            .map_err(call.blame(position.input))?;
    }
    Ok(())
}

impl Staged<'_> {
    fn source<'s>(&'s mut self, input: &'s Tensor) -> Source<'s> {
        match self {
            Self::Copy(copy) => copy.source(),
            Self::Pinned(bytes) => Source::Cpu(input.view_of(bytes)),
        }
    }
}

impl<'a> Output<'a> {
    /// Adds the output's memory to `operands`. `locks` has a write lock for each `Direct` output, in their order.
    #[inline(always)]
    fn lend<'o>(
        &'o mut self,
        plan: &OutputPlan,
        locks: &mut slice::IterMut<'o, WriteLock<'a>>,
        operands: &mut OperandLists<'o>,
    ) {
        match self {
            Self::New(output) => operands.write(output.target()),
            Self::Unallocated(output) => operands.unallocated.push(output),
            Self::Direct(target) => {
                let (holder, window) = plan.geometry.window_of(target).expect(CHECKED);
                let lock = locks.next().expect("each direct output has its lock");
                if holder.is_on_cpu() {
                    operands.writes.push(&mut lock.bytes_mut()[window]);
                } else {
                    operands.tracked_writes.push(target);
                }
            }
            Self::Done(_) => {}
        }
    }

    /// The tensor to return to the caller, once the kernel has run and the output has been delivered.
    #[inline(always)]
    pub(super) fn into_tensor(self) -> Tensor {
        match self {
            Self::New(output) => output.into_tensor(),
            Self::Direct(target) => target.clone(),
            Self::Done(result) => *result,
            Self::Unallocated(_) => unreachable!("such an output has been delivered"),
        }
    }
}

/// Copies each result that the kernel could not write at its destination: to the call's place, or into the target of an
/// in-place call. Targets are written last, all or none.
fn deliver(
    resolved: &Resolved,
    call: &Call<'_>,
    outputs: &mut Few<Output<'_>>,
    locks: &mut Locks<'_>,
) -> Result<()> {
    let choice = resolved.choice();
    let mut writes = Vec::new();
    for (output, plan) in zip(mem::take(outputs), &resolved.outputs) {
        let position = if let OutputAlias::CopiedInto(it) = plan.alias { Some(it) } else { None };
        let target = position.map(|position| plan.seen_in(call, position)).transpose()?;
        let note = |meta: &Meta, is_through_host: bool| {
            let to = target.as_ref().and_then(Tensor::location).unwrap_or(choice.home);
            let places = (choice.workplace(), to);
            note_move(resolved, call, Argument::Output(plan.index), meta, places, is_through_host);
        };
        let result = match output {
            Output::New(output) => {
                let is_reordered = |it: &Tensor| it.lacks_strided_copy() && !output.lies_like(it);
                let is_through_host =
                    choice.device.is_some() && target.as_ref().is_some_and(is_reordered);
                note(&plan.geometry.meta, is_through_host);
                match target {
                    Some(target) => writes.push_mut((*output, target)).1.clone(),
                    None => output.moved(choice.home)?.into_tensor(),
                }
            }
            Output::Unallocated(output) => {
                let result = output.finish(choice.kernel.origin)?;
                result.dense_parts().iter().for_each(|part| note(part.meta(), false));
                match target.zip(position) {
                    Some((target, position)) => {
                        let values =
                            values_for(&target, &result).map_err(call.blame(position.input))?;
                        writes.push((values, target.value_part().clone()));
                        target
                    }
                    None => result.moved(choice.home)?,
                }
            }
            other => other.into_tensor(),
        };
        outputs.push(Output::Done(Box::new(result)));
    }
    write_all(locks, &mut writes)
}

/// For an in-place call on a sparse tensor, returns a CPU copy of the values of `result`, which will replace those of
/// `target`. Only values are written in place, so it fails if the two tensors' indices differ.
fn values_for(target: &Tensor, result: &Tensor) -> Result<NewTensor> {
    if !result.has_indices_of(target)? {
        return Err(Error::invalid(
            "the result has other indices, so it cannot be written in place; `coalesce` the tensor first, or use the op's plain form",
        ));
    }
    let values = result.value_part();
    let strides = values.strides_without_gaps();
    values.read(|view| {
        NewTensor::copy_of(&Source::Cpu(view.clone()), Place::Cpu, values.dtype(), strides)
    })
}

#[derive(Clone, Copy)]
enum Argument {
    Input(usize),
    Output(usize),
}

/// Tells the profiler of a copy into or out of an output's memory, if it changes device or passes through the host.
fn note_move(
    resolved: &Resolved,
    call: &Call<'_>,
    argument: Argument,
    meta: &Meta,
    (from, to): (Place, Place),
    is_through_host: bool,
) {
    if !is_same_side(from, to) || is_through_host {
        profile::note(|| Conversion {
            op: call.op.name,
            argument: match argument {
                Argument::Input(index) => call.op.input_name(index),
                Argument::Output(index) => call.op.output_name(index),
            },
            dims: meta.dims().to_vec(),
            bytes: meta.byte_size(),
            place: (!is_same_side(from, to)).then_some((from, to)),
            is_through_host,
            dtype: None,
            layout: None,
            made_contiguous: false,
            is_output: matches!(argument, Argument::Output(_)),
            for_fallback: resolved.choice().falls_back(),
        });
    }
}
