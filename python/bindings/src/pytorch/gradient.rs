//! The gradient of a function of the package, of any order, as one op on a flat list of tensors.
//!
//! For the first order, that list has the function's inputs, its outputs, and a seed for each output. An output may be
//! absent if its seed is not. Each further order adds a seed for each result of the order before.

use std::iter::zip;

use opwright_runtime::autograd::{FinishedCall, Tape, dense};
use opwright_runtime::kernel::erased::{Attr, Group, Groups};
use opwright_runtime::shape::is_nested;
use opwright_runtime::{Error, Result, Tensor, ensure};

use crate::function::Function;

/// The counts of an input or output that is absent, and of one that is a tensor. A list's count is its length.
pub(super) const ABSENT: i64 = -1;
pub(super) const ONE: i64 = -2;

/// How many tensors an input or output with this count has.
pub(super) fn len_of(count: i64) -> usize {
    if count == ONE { 1 } else { count.max(0) as usize }
}

pub(super) struct Gradient {
    function: &'static Function,
    /// The form of each input, and of each output.
    inputs: Groups<()>,
    outputs: Groups<()>,
    /// For each order, whether the gradient of each tensor that the order before takes is wanted.
    orders: Vec<Vec<bool>>,
}

impl Gradient {
    /// Reads the `counts` of the function's inputs and outputs, and the flags of all orders, for a list of `len` tensors.
    pub(super) fn new(
        function: &'static Function,
        len: usize,
        counts: &[i64],
        mut flags: &[bool],
    ) -> Result<Self> {
        let misfit = || Error::invalid("the arguments of its gradient do not fit each other");
        let form = |&count: &i64| match count {
            ABSENT => Ok(Group::Absent),
            ONE => Ok(Group::One(())),
            _ => usize::try_from(count)
                .ok()
                .filter(|&it| it <= len)
                .map(|it| Group::List(vec![(); it]))
                .ok_or_else(misfit),
        };
        let (inputs, outputs) =
            counts.split_at_checked(function.inputs.len()).ok_or_else(misfit)?;
        let [inputs, outputs] =
            [inputs, outputs].map(|it| it.iter().map(form).collect::<Result<Groups<()>>>());
        let (inputs, outputs) = (inputs?, outputs?);

        let (mut taken, mut added) = (count(&inputs), 2 * count(&outputs));
        let mut orders = Vec::new();
        while orders.is_empty() || !flags.is_empty() {
            let wanted = flags.split_off(..taken).filter(|it| !it.is_empty()).ok_or_else(misfit)?;
            (taken, added) = (taken + added, wanted.iter().filter(|it| **it).count());
            orders.push(wanted.to_vec());
        }
        (taken == len).then_some(Self { function, inputs, outputs, orders }).ok_or_else(misfit)
    }

    /// The gradient of each tensor that the last order wants. Each of `tensors` is one, or absent.
    pub(super) fn run(&self, tensors: &[Group<Tensor>], attrs: &[Attr<'_>]) -> Result<Vec<Tensor>> {
        let tensors: Vec<_> = tensors.iter().map(|it| it.items().first().cloned()).collect();
        self.of_orders(&self.orders, &tensors, attrs)
    }

    /// The indices of the tensors whose gradients are the results.
    pub(super) fn wanted(&self) -> impl Iterator<Item = usize> {
        zip(0.., self.orders.last().into_iter().flatten()).filter(|it| *it.1).map(|it| it.0)
    }

    fn of_orders(
        &self,
        orders: &[Vec<bool>],
        tensors: &[Option<Tensor>],
        attrs: &[Attr<'_>],
    ) -> Result<Vec<Tensor>> {
        let (wanted, lower) = orders.split_last().expect("there is an order");
        let (taken, added) = tensors.split_at(wanted.len());
        if !lower.is_empty() {
            return on_tape(taken, wanted, added, |taken| self.of_orders(lower, taken, attrs));
        }
        let (function, (outputs, seeds)) = (self.function, added.split_at(added.len() / 2));
        let Some(backward) = function.gradient() else {
            return on_tape(taken, wanted, seeds, |taken| {
                let outputs = function
                    .run(&grouped(&self.inputs, taken.iter().map(Option::as_ref))?, attrs)?;
                Ok(outputs.into_iter().flat_map(Group::into_items).collect())
            });
        };
        let inputs = &grouped(&self.inputs, taken.iter().map(Option::as_ref))?;
        let outputs = zip(outputs, seeds).map(|(output, seed)| output.as_ref().or(seed.as_ref()));
        let kernel_inputs = function.kernel_inputs(inputs);
        let finished = FinishedCall {
            name: function.name,
            input_names: function.input_names,
            backward,
            call: function.op.map(|op| op.call(&kernel_inputs, attrs)),
            inputs,
            attrs,
            outputs: &grouped(&self.outputs, outputs)?,
        };
        finished.gradients(seeds, wanted)
    }
}

/// Calls `function` on a tape, and gives the gradient of each `wanted` tensor, for the `seeds` of its results.
fn on_tape(
    tensors: &[Option<Tensor>],
    wanted: &[bool],
    seeds: &[Option<Tensor>],
    function: impl FnOnce(&[Option<Tensor>]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let (mut tensors, mut parameters) = (tensors.to_vec(), Vec::new());
    for (tensor, _) in zip(&mut tensors, wanted).filter(|it| *it.1) {
        let tensor = tensor.as_mut().ok_or_else(missing)?;
        // A tape has one gradient for each address, and PyTorch one for each index.
        if !is_nested(tensor.dims(), tensor.strides()) {
            *tensor = tensor.copy()?;
        }
        parameters.push(tensor.clone());
    }
    let (results, tape) = Tape::record(&parameters, || function(&tensors))?;
    let (expected, found) = (results.len(), seeds.len());
    ensure!(expected == found, "seeds", "expected {expected} of them, found {found}");
    let seeded = zip(&results, seeds).filter_map(|(result, seed)| Some((result, seed.as_ref()?)));
    tape.backward(&seeded.collect::<Vec<_>>())?.iter().map(dense).collect()
}

fn count(forms: &[Group<()>]) -> usize {
    forms.iter().map(|form| form.items().len()).sum()
}

fn grouped<'a>(
    forms: &[Group<()>],
    mut tensors: impl Iterator<Item = Option<&'a Tensor>>,
) -> Result<Groups<Tensor>> {
    let mut next = |_| tensors.next().flatten().cloned().ok_or_else(missing);
    forms.iter().map(|form| form.as_ref().try_map(&mut next)).collect()
}

fn missing() -> Error {
    Error::invalid("a tensor that its gradient needs is None")
}
