//! The interceptor that writes a tape. It notes calls on the tensors that it *follows*, which depend on parameters.
//!
//! Nested tapes are separate interceptors. Each is suspended while it handles a call, so the copies that it saves for
//! its backward pass are seen only by the tapes outside it, which may differentiate that pass.

use std::cell::{Cell, RefCell};
use std::iter::zip;
use std::rc::Rc;

use smallvec::SmallVec;

use super::Tape;
use super::entry::{Called, Entry, Operand};
use super::other_threads::Followed;
use super::weak_view::{Versions, WeakView};
use crate::dispatch::{Call, Op, SavedArgument};
use crate::dtype::DType;
use crate::error::Result;
use crate::intercept::{self, Composite, Exchange, Interceptor, Next, NextCall, Role};
use crate::kernel::erased::{Attr, Group, Groups, Kernel};
use crate::place::Place;
use crate::ranks;
use crate::tensor::Tensor;

struct OpenTape {
    followed: Followed,
    entries: RefCell<Vec<Entry>>,
    /// Tests whether another library can write a tensor's memory unnoticed. [`Tape::copy_exposed_constants`] sets it.
    is_exposed: Cell<fn(&Tensor) -> bool>,
}

/// A call that is being noted on the tape. `composite` has its name, arguments and backward op. `kernel` is the op and
/// its chosen kernel, or `None` for a call without one, such as that of a `#[function]` op.
#[derive(Clone, Copy)]
struct Step<'a> {
    composite: &'a Composite<'a>,
    kernel: Option<(&'static Op, &'static Kernel)>,
}

impl Tape {
    /// Makes this thread's open tapes save a copy of an input for the backward pass, and not a reference, if the input
    /// depends on no parameter and `is_exposed` is true for it. Use this for memory that another library can write,
    /// since a tape does not notice such a write, and would compute a gradient from the changed values.
    pub fn copy_exposed_constants(is_exposed: fn(&Tensor) -> bool) {
        intercept::each::<OpenTape>().iter().for_each(|tape| tape.is_exposed.set(is_exposed));
    }

    /// Makes this thread's open tapes treat `parameter` as a result of the function being recorded, and not as a weight
    /// that threads share. [`Tensor::is_private_to_another_tape`] is then true for it on other threads.
    pub fn claim(parameter: &Tensor) {
        for tape in intercept::each::<OpenTape>() {
            tape.followed.extend(tape.view_if_followed(parameter).map(|view| view.holder));
        }
    }
}

/// Runs `body` on a new tape, and returns its entries: the calls that depend on `holders`, given by serial number.
pub(super) fn record<R>(
    holders: impl Iterator<Item = u64>,
    body: impl FnOnce() -> R,
) -> (R, Vec<Entry>) {
    let tape = Rc::new(OpenTape {
        followed: Followed::open(holders),
        entries: RefCell::default(),
        is_exposed: Cell::new(|_| false),
    });
    let result = intercept::scope_as(Role::Tape, tape.clone(), body);
    tape.push(None);
    (result, tape.entries.take())
}

/// Whether `tensor` is, or is computed from, a parameter of a tape that is open on this thread.
pub fn is_followed(tensor: &Tensor) -> bool {
    intercept::each::<OpenTape>().iter().any(|tape| tape.view_if_followed(tensor).is_some())
}

impl Interceptor for OpenTape {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        let (op, kernel) = (call.op, call.resolve()?.choice().kernel);
        let written: SmallVec<[_; 4]> = call.overwrites().iter().map(|pair| pair.0).collect();
        let composite = &Composite {
            name: op.name(),
            input_names: op.inputs,
            inputs: &call.inputs(),
            attrs: call.attrs,
            written: &written,
            backward: op.backward,
            exchange: op.is_collective.then_some(&Exchange::Collective(None)),
        };
        let step = Step { composite, kernel: Some((op, kernel)) };
        intercept::suspending(self, || self.note_step(step, &|| next(call)))
    }

    fn composite(
        &self,
        composite: &Composite<'_>,
        next: Next<'_, Groups<Tensor>>,
    ) -> Result<Groups<Tensor>> {
        intercept::suspending(self, || self.note_step(Step { composite, kernel: None }, next))
    }

    fn copy(
        &self,
        source: &Tensor,
        _: (Place, DType, &[isize]),
        next: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        next().inspect(|copy| self.note_copies(&[(source, copy)]))
    }

    fn write(&self, pairs: &[(&Tensor, &Tensor)], next: Next<'_, ()>) -> Result<()> {
        next().map(|()| self.note_copies(pairs))
    }

    fn on_replica(&self, local: &Tensor, group: &ranks::Group) {
        if let Some(view) = self.view_if_followed(local) {
            self.push(Some(Entry::Replica(view.holder, group.clone())));
        }
    }
}

impl OpenTape {
    fn view_if_followed(&self, tensor: &Tensor) -> Option<WeakView> {
        self.follows(tensor).then(|| WeakView::of(tensor))?
    }

    fn follows(&self, tensor: &Tensor) -> bool {
        tensor.differentiable_holder().is_some_and(|holder| self.followed.contains(holder))
    }

    /// Appends the calls that other threads have made on the tape's tensors, then `entry`, which may depend on them.
    fn push(&self, entry: Option<Entry>) {
        let foreign = self.followed.take_foreign_writes().into_iter().map(Entry::Foreign);
        self.entries.borrow_mut().extend(foreign.chain(entry));
    }

    fn note_copies(&self, pairs: &[(&Tensor, &Tensor)]) {
        let matters = |&(source, target): &(&Tensor, &Tensor)| {
            let source = self.view_if_followed(source);
            (source.is_some() || self.follows(target))
                .then(|| Some((source, WeakView::of(target)?)))?
        };
        let copies: Vec<_> = pairs.iter().filter_map(matters).collect();
        if !copies.is_empty() {
            self.followed.extend(copies.iter().map(|(_, target)| target.holder));
            self.push(Some(Entry::Copies(copies)));
        }
    }

    fn note_step(&self, step: Step<'_>, run: Next<'_, Groups<Tensor>>) -> Result<Groups<Tensor>> {
        let composite = step.composite;
        let tensors = || composite.inputs.iter().flat_map(Group::items).copied();
        let wanted: Vec<_> = tensors().map(|input| self.follows(input)).collect();
        if !wanted.contains(&true) {
            return run();
        }

        let inputs = zip(0.., composite.inputs)
            .map(|(index, group)| group.as_ref().try_map(|input| self.input(step, index, input)));
        let (inputs, versions) = (inputs.collect::<Result<_>>()?, Versions::of(tensors()));
        let mut results = run()?;
        let outputs = zip(0.., &mut results)
            .map(|(index, group)| group.as_mut().try_map(|it| step.output(&versions, index, it)));
        let called = Called {
            name: composite.name,
            input_names: composite.input_names,
            backward: composite.backward,
            op: step.kernel.map(|(op, kernel)| (op, kernel.dtype)),
            exchange: composite.exchange.cloned(),
            attrs: composite.attrs.iter().map(Attr::to_static).collect(),
            inputs,
            outputs: outputs.collect::<Result<_>>()?,
        };
        if called.written_holders().next().is_some() {
            self.followed.extend(called.written_holders());
            self.push(Some(Entry::Call(Box::new(called), wanted)));
        }
        Ok(results)
    }

    fn input(&self, step: Step<'_>, index: usize, input: &Tensor) -> Result<Operand> {
        let is_exposed_constant =
            || self.is_exposed.get()(input.value_part()) && !self.follows(input);
        let may_change = || step.overwrites(input) || is_exposed_constant();
        let save = || if may_change() { input.copy() } else { Ok(input.clone()) };
        let saved = step.saves(SavedArgument::Input(index)).then(save).transpose()?;
        let dtype = step.kernel.map(|(op, kernel)| op.needed_dtype(kernel, index, input.dtype()));
        Ok(Operand::new(input, dtype, saved))
    }
}

impl Step<'_> {
    /// Whether the backward op reads `tensor`, an input or output of this call, so that the tape must save it.
    fn saves(self, tensor: SavedArgument) -> bool {
        let op = self.kernel.map(|(op, _)| op);
        self.composite.backward.is_some_and(|backward| backward.reads(op, tensor))
    }

    fn overwrites(self, tensor: &Tensor) -> bool {
        let Composite { inputs, written, .. } = self.composite;
        let mut targets = written.iter().flat_map(|&index| inputs[index].items());
        targets.any(|target| target.value_part().is_shared_with(tensor.value_part()))
    }

    fn output(self, versions: &Versions, index: usize, result: &mut Tensor) -> Result<Operand> {
        // An op without a kernel may return a view of another tensor. Gradients are kept per holder, so such a result
        // is copied, or else this op's backward would also get the gradients from the viewed tensor's other uses.
        let is_shared = result.holder().is_some_and(|it| !it.is_unique() || !result.is_whole());
        if self.kernel.is_none() && is_shared && !self.overwrites(result) {
            *result = result.copy()?;
        }
        let dtype = self.kernel.and_then(|(_, kernel)| kernel.outputs[index].dtype);
        let saved = self.saves(SavedArgument::Output(index)).then(|| result.clone());
        let mut operand = Operand::new(result, dtype, saved);
        operand.view.take_if(|_| versions.is_only_viewed_by(result));
        Ok(operand)
    }
}
