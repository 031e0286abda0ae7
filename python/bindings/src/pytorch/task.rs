//! One call from PyTorch's dispatcher: its arguments, and the outputs that they give.

use std::cell::RefCell;
use std::iter::zip;
use std::ops::Range;
use std::ptr;
use std::rc::Rc;

use opwright_runtime as runtime;
use opwright_runtime::dispatch::{Call, Op};
use opwright_runtime::intercept::{self, Interceptor, NextCall};
use opwright_runtime::kernel::erased::{Attr, Group, Groups};
use opwright_runtime::{Tensor, random};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::gradient::Gradient;
use crate::arguments::{Attribute, Parameter, Value, each};
use crate::error::{Failure, Result};
use crate::function::Function;

/// What a registered op of PyTorch's computes: a function of the package, or its gradient.
///
/// A function takes a seed if it is random, its inputs and its attributes. In place of the inputs, a gradient takes a
/// flat list of tensors and the two lists that [`Gradient::new`] reads.
pub(super) struct Signature {
    pub(super) function: &'static Function,
    /// The default of each attribute. The dispatcher leaves out the last arguments that have theirs, and passes None
    /// for one that its schema cannot spell.
    pub(super) defaults: Py<PyTuple>,
    pub(super) is_random: bool,
    pub(super) is_gradient: bool,
    pub(super) has_intermediates: bool,
}

/// The arguments of one call, but for its tensors.
pub(super) struct Task<'a> {
    signature: &'a Signature,
    pub(super) attrs: Vec<Attr<'static>>,
    pub(super) gradient: Option<Gradient>,
    seed: Option<u64>,
}

impl Signature {
    /// The parameters that have a say in what the call writes.
    pub(super) fn parameters(&self) -> &'static [Parameter] {
        if self.is_gradient { &[] } else { self.function.inputs }
    }

    /// The positions of the arguments that have tensors, but for the seed.
    pub(super) fn input_positions(&self) -> Range<usize> {
        let first = usize::from(self.is_random);
        first..first + if self.is_gradient { 1 } else { self.function.inputs.len() }
    }

    /// Reads each tensor into `inputs` with `read`.
    pub(super) fn read<T>(
        &self,
        arguments: &Bound<'_, PyTuple>,
        inputs: &mut Groups<T>,
        read: impl Fn(&Bound<'_, PyAny>) -> Result<T>,
    ) -> Result<Task<'_>> {
        let (py, mut values) = (arguments.py(), arguments.iter());
        let mut next = || values.next().ok_or_else(|| Failure::invalid("an argument is missing"));
        let seed = self.is_random.then(|| u64::of(&next()?)).transpose()?;
        let gradient = if self.is_gradient {
            let optional = |it: &Bound<'_, PyAny>| (!it.is_none()).then(|| read(it)).transpose();
            inputs.extend(
                each(&next()?, optional)?
                    .into_iter()
                    .map(|it| it.map_or(Group::Absent, Group::One)),
            );
            Some(Gradient::new(
                self.function,
                inputs.len(),
                &Vec::of(&next()?)?,
                &Vec::of(&next()?)?,
            )?)
        } else {
            for parameter in self.function.inputs {
                inputs.push(match next() {
                    Err(_) if parameter.is_optional => Group::Absent,
                    value => parameter.read(&value?, &read)?,
                });
            }
            None
        };
        Ok(Task { signature: self, attrs: self.read_attrs(py, values)?, gradient, seed })
    }

    pub(super) fn read_attrs<'py>(
        &self,
        py: Python<'py>,
        mut values: impl Iterator<Item = Bound<'py, PyAny>>,
    ) -> Result<Vec<Attr<'static>>> {
        let attr = |(attr, default): (&Attribute, _)| {
            attr.read(&values.next().filter(|it| !it.is_none()).unwrap_or(default))
        };
        zip(self.function.attrs, self.defaults.bind(py)).map(attr).collect()
    }
}

impl Task<'_> {
    /// Gives a function's outputs, the intermediate ones too, or a gradient's as one list.
    pub(super) fn run(&self, inputs: &[Group<Tensor>]) -> runtime::Result<Groups<Tensor>> {
        let function = self.signature.function;
        let run = || match (&self.gradient, function.op) {
            (Some(gradient), _) => {
                Ok(Groups::from_iter([Group::List(gradient.run(inputs, &self.attrs)?)]))
            }
            (None, Some(op)) if self.signature.has_intermediates => {
                all_outputs(op, || function.run(inputs, &self.attrs))
            }
            (None, _) => function.run(inputs, &self.attrs),
        };
        // PyTorch may merge or repeat the calls of an op that it gives no seed, and so does the backward pass.
        let undeclared =
            || runtime::Error::invalid("it calls a random op, so it needs `traits: random` too");
        match self.seed {
            Some(seed) => random::with_seed(seed, run),
            None => random::unless_drawn(run).ok_or_else(undeclared)?,
        }
    }
}

/// Runs `typed_call`, which hides the intermediate outputs of `op`, and gives them all.
fn all_outputs(
    op: &'static Op,
    typed_call: impl FnOnce() -> runtime::Result<Groups<Tensor>>,
) -> runtime::Result<Groups<Tensor>> {
    struct Observer(&'static Op, RefCell<Groups<Tensor>>);

    impl Interceptor for Observer {
        fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> runtime::Result<Groups<Tensor>> {
            let outputs = next(call)?;
            if ptr::eq(call.op(), self.0) {
                self.1.replace(outputs.clone());
            }
            Ok(outputs)
        }
    }

    let observer = Rc::new(Observer(op, RefCell::default()));
    intercept::scope(observer.clone(), typed_call).map(|_| observer.1.take())
}
