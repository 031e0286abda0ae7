//! Repeats a call on PyTorch's CPU tensors without reading its arguments again.
//!
//! A small op costs less than making tensors of the runtime for it. So the first call with some dims, strides, dtypes and
//! attributes is watched. If it is one kernel on the inputs as they are, later ones give that kernel just the addresses.
#![expect(unsafe_code, reason = "PyTorch gives memory as addresses")]

use std::cell::RefCell;
use std::iter::zip;
use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use opwright_runtime as runtime;
use opwright_runtime::Tensor;
use opwright_runtime::dispatch::{Call, PreparedCall};
use opwright_runtime::intercept::{self, Function, Interceptor, Next, NextCall};
use opwright_runtime::kernel::erased::{Group, Groups};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::api::Torch;
use super::key::{Accepted, Few, Key};
use super::recent::Recent;
use crate::error::Result;
use crate::function::to_python;
use crate::gil;
use crate::tensor::PyTensor;

/// The memos of one op. A kind of call that cannot be repeated has `None`.
#[derive(Default)]
pub(crate) struct Memos(Recent<Option<Arc<Memo>>>);

pub(crate) enum Lookup<'a> {
    Known(Repeat<'a>),
    /// The call is the first of its kind, and should be [watched](watch).
    New(&'a Key),
    Unfit,
}

impl Memos {
    /// Describes `arguments` in `key`, and looks for an earlier call of that kind.
    pub(super) fn look_up<'a>(
        &self,
        torch: &Torch,
        arguments: &'a Bound<'_, PyTuple>,
        accepted: Accepted,
        key: &'a mut Key,
    ) -> PyResult<Lookup<'a>> {
        key.clear();
        for argument in arguments.iter_borrowed() {
            if !key.add(torch, &argument, accepted)? {
                return Ok(Lookup::Unfit);
            }
        }
        Ok(match self.0.get(key) {
            Some(Some(memo)) => Lookup::Known(Repeat { memo, addresses: &key.addresses }),
            Some(None) => Lookup::Unfit,
            None => Lookup::New(key),
        })
    }

    /// Remembers what [`watch`] has seen of the call that `key` describes.
    pub(crate) fn learn(&self, py: Python<'_>, key: &Key, recipe: Option<Recipe>) -> PyResult<()> {
        let memo = |recipe: Recipe| {
            let is_quick = recipe.call.elements().is_some_and(|count| count <= gil::QUICK_ELEMENTS);
            let outputs = recipe.call.outputs().map(|(meta, strides)| {
                Torch::get(py)?.request(py, meta, strides).map(Bound::unbind)
            });
            Ok::<_, PyErr>(Arc::new(Memo {
                requests: outputs.collect::<PyResult<_>>()?,
                recipe,
                is_quick,
            }))
        };
        // A tensor that was read as a number counts by its value, which the key lacks.
        let recipe = recipe.filter(|recipe| recipe.inputs == key.addresses.len());
        self.0.insert(key, recipe.map(memo).transpose()?);
        Ok(())
    }
}

/// A call that is one kernel.
pub(crate) struct Recipe {
    call: PreparedCall,
    /// How many input tensors the call has.
    inputs: usize,
    /// For each tensor that the kernel reads, its index among those of the arguments.
    reads: Vec<usize>,
    /// For each result, its index among the kernel's outputs. No index comes twice.
    results: Groups<usize>,
}

struct Memo {
    recipe: Recipe,
    /// What PyTorch is asked for each of the kernel's outputs.
    requests: Vec<Py<PyTuple>>,
    is_quick: bool,
}

/// A call that is of the kind that `memo` was made for. It borrows its arguments, whose tensors are at `addresses`.
pub(crate) struct Repeat<'a> {
    memo: Arc<Memo>,
    addresses: &'a [*const u8],
}

impl Repeat<'_> {
    /// Makes the call, with PyTorch's tensors as its results.
    pub(super) fn run_for_pytorch(&self, py: Python<'_>, torch: &Torch) -> Result<Py<PyAny>> {
        let Recipe { call, results, .. } = &self.memo.recipe;
        let (mut outputs, mut writes) = (Few::new(), Few::new());
        for (request, (meta, _)) in zip(&self.memo.requests, call.outputs()) {
            let output = torch.empty_on_cpu(request.bind(py))?;
            let start = torch
                .describe(&output, |it, _, _| it.data.wrapping_byte_add(it.byte_offset as usize))?;
            // SAFETY: the tensor is new, has this many bytes, and lives until the kernel is done.
            writes.push(unsafe { slice::from_raw_parts_mut(start.cast::<u8>(), meta.byte_size()) });
            outputs.push(output);
        }
        let reads = self.reads();
        if self.memo.is_quick {
            call.run(&reads, &mut writes)?;
        } else {
            gil::release_unless(false, py, || {
                torch.on_its_threads(|| call.run(&reads, &mut writes))
            })?;
        }
        Ok(to_python(py, results.iter().map(Group::as_ref), |&index| &outputs[index])?)
    }

    /// Makes the call, with the package's tensors as its results.
    pub(crate) fn run(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        let (Recipe { call, results, .. }, reads) = (&self.memo.recipe, self.reads());
        let mut outputs = Few::new();
        if self.memo.is_quick {
            call.run_allocating(&reads, |it| outputs.push(Bound::new(py, PyTensor(it))))?;
        } else {
            let mut found = Vec::new();
            gil::release_unless(false, py, || call.run_allocating(&reads, |it| found.push(it)))?;
            outputs.extend(found.into_iter().map(|it| Bound::new(py, PyTensor(it))));
        }
        let outputs = outputs.into_iter().collect::<PyResult<Few<_>>>()?;
        Ok(to_python(py, results.iter().map(Group::as_ref), |&index| &outputs[index])?)
    }

    #[inline]
    fn reads(&self) -> Few<&[u8]> {
        let (recipe, mut reads) = (&self.memo.recipe, Few::new());
        for (&index, span) in zip(&recipe.reads, recipe.call.spans()) {
            // SAFETY: the tensor has the dims, strides and dtype that this span was found for. PyTorch has no negative
            // strides, so the span starts at the address. The arguments keep the memory alive, and other threads are the
            // program's to keep apart.
            reads.push(unsafe { slice::from_raw_parts(self.addresses[index], span) });
        }
        reads
    }
}

/// Calls `body` on `inputs`. If the call `is_new`, it also sets the `recipe` for it, where there is one.
#[inline]
pub(crate) fn watch(
    is_new: bool,
    inputs: &[Group<Tensor>],
    recipe: &mut Option<Recipe>,
    mut body: impl FnMut() -> runtime::Result<Groups<Tensor>>,
) -> runtime::Result<Groups<Tensor>> {
    if !is_new {
        return body();
    }
    let results;
    (results, *recipe) = watched(inputs, &mut body)?;
    Ok(results)
}

#[cold]
fn watched(
    inputs: &[Group<Tensor>],
    body: &mut dyn FnMut() -> runtime::Result<Groups<Tensor>>,
) -> runtime::Result<(Groups<Tensor>, Option<Recipe>)> {
    let inputs = inputs.iter().flat_map(Group::items).cloned().collect();
    let watcher = Rc::new(Watcher { inputs, steps: RefCell::default() });
    let results = intercept::scope(watcher.clone(), body)?;
    let recipe = |[step]: [Option<Step>; 1]| {
        let Step { call, reads, outputs } = step?;
        let mut unused: Vec<_> = outputs.iter().flat_map(Group::items).map(Some).collect();
        let mut claim = |result: &Tensor| {
            let index =
                unused.iter().position(|it| it.is_some_and(|it| it.is_same_view(result)))?;
            unused[index].take().map(|_| index)
        };
        let found: Vec<_> = results.iter().map(|group| group.as_ref().map(&mut claim)).collect();
        let is_complete = found.iter().flat_map(Group::items).all(Option::is_some);
        let results = found.into_iter().map(|group| group.map(Option::unwrap_or_default)).collect();
        is_complete.then_some(Recipe { call, inputs: watcher.inputs.len(), reads, results })
    };
    let recipe = watcher.steps.take().try_into().ok().and_then(recipe);
    Ok((results, recipe))
}

struct Watcher {
    inputs: Vec<Tensor>,
    /// Each call of a kernel or a function, which is `None` if it cannot be repeated.
    steps: RefCell<Vec<Option<Step>>>,
}

struct Step {
    call: PreparedCall,
    reads: Vec<usize>,
    outputs: Groups<Tensor>,
}

impl Interceptor for Watcher {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> runtime::Result<Groups<Tensor>> {
        let outputs = next(call)?;
        let step = || {
            let (call, reads) = call.prepare()?;
            let index =
                |read: &Tensor| self.inputs.iter().position(|input| input.is_same_view(read));
            let reads = reads.into_iter().map(index).collect::<Option<_>>()?;
            // An empty tensor has no address.
            let has_addresses = call.outputs().all(|(meta, _)| meta.numel() > 0);
            has_addresses.then(|| Step { call, reads, outputs: outputs.clone() })
        };
        let is_first = self.steps.borrow().is_empty();
        self.steps.borrow_mut().push(is_first.then(step).flatten());
        Ok(outputs)
    }

    /// What a function does may depend on the values.
    fn function(
        &self,
        _: &Function<'_>,
        next: Next<'_, Groups<Tensor>>,
    ) -> runtime::Result<Groups<Tensor>> {
        self.steps.borrow_mut().push(None);
        next()
    }
}
