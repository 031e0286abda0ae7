//! The callable that PyTorch's dispatcher runs for an op, on PyTorch's memory, streams and threads.

use std::cell::RefCell;
use std::iter::zip;
use std::sync::Arc;

use opwright_cuda::Cuda;
use opwright_runtime as runtime;
use opwright_runtime::device::{self, Device};
use opwright_runtime::kernel::erased::{Attr, FromAttr, Group, Groups, Kernel as OpKernel};
use opwright_runtime::memory::allocating_from;
use opwright_runtime::{Place, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::allocator::CallMemory;
use super::api::Torch;
use super::delivery::Lent;
use super::key::Key;
use super::layout::{self, Described};
use super::memo::{Lookup, Memos, watch};
use super::task::Signature;
use crate::call::call;
use crate::dlpack::{gpu_of, increment_version};
use crate::error::{Error, Failure, Result, naming};
use crate::function::{PyFunction, to_python};
use crate::gil;

#[pyclass(frozen, module = "opwright")]
pub(super) struct Kernel {
    signature: Signature,
    memos: Memos,
}

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (function, defaults, *, is_random, is_gradient, has_intermediates))]
    fn new(
        function: &PyFunction,
        defaults: Py<PyTuple>,
        is_random: bool,
        is_gradient: bool,
        has_intermediates: bool,
    ) -> Self {
        let function = function.function;
        let signature = Signature { function, defaults, is_random, is_gradient, has_intermediates };
        Self { signature, memos: Memos::default() }
    }

    #[pyo3(signature = (*arguments))]
    fn __call__(&self, arguments: &Bound<'_, PyTuple>) -> Result<Py<PyAny>> {
        self.run(arguments, false)
    }

    /// As a call, but it takes a description of each tensor, and gives a [`Layout`](layout::Layout) for each output.
    #[pyo3(signature = (*arguments))]
    fn infer(&self, arguments: &Bound<'_, PyTuple>) -> Result<Vec<Py<PyAny>>> {
        let (function, py) = (self.signature.function, arguments.py());
        naming(function.name, || {
            let mut inputs = Groups::new();
            let task = self.signature.read(arguments, &mut inputs, Described::of)?;
            let layouts = layout::infer(function, &task, &inputs)?.into_iter();
            layouts.map(|group| Ok(to_python(py, [group].into_iter(), |it| it)?)).collect()
        })
    }

    /// Whether the op's maths is an element-wise kernel.
    #[getter]
    fn is_elementwise(&self) -> bool {
        self.has_kernel(OpKernel::is_elementwise)
    }

    /// Whether the op's maths is a row kernel.
    #[getter]
    fn has_rows(&self) -> bool {
        self.has_kernel(OpKernel::has_rows)
    }
}

impl Kernel {
    fn has_kernel(&self, is_such: fn(&OpKernel) -> bool) -> bool {
        let dense = self.signature.function.op.and_then(|op| op.kernel_names().next());
        dense
            .and_then(|name| name.kernels(None).ok())
            .is_some_and(|all| all.iter().copied().any(is_such))
    }

    pub(super) fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Makes a call. If it `gives_views`, a result may be a view of an input or of another result, which no schema allows.
    pub(super) fn run(
        &self,
        arguments: &Bound<'_, PyTuple>,
        gives_views: bool,
    ) -> Result<Py<PyAny>> {
        naming(self.signature.function.name, || {
            let (py, mut key) = (arguments.py(), Key::default());
            let torch = Torch::get(py)?;
            // The dispatcher has applied any lazy sign. A seed is a tensor whose value counts.
            let lookup = match self.signature.is_random {
                true => Lookup::Unfit,
                false => self.memos.look_up(torch, arguments, |_, _| Ok(true), &mut key)?,
            };
            match lookup {
                Lookup::Known(repeat) => repeat.run_for_pytorch(py, torch),
                Lookup::New(key) => self.run_in_full(arguments, gives_views, Some(key)),
                Lookup::Unfit => self.run_in_full(arguments, gives_views, None),
            }
        })
    }

    /// Makes a call through the runtime's dispatch, and leaves a memo under `new_key`.
    #[inline(never)]
    fn run_in_full(
        &self,
        arguments: &Bound<'_, PyTuple>,
        gives_views: bool,
        new_key: Option<&Key>,
    ) -> Result<Py<PyAny>> {
        let (py, parameters) = (arguments.py(), self.signature.parameters());
        let (torch, mut inputs, lent) =
            (Torch::get(py)?, Groups::new(), RefCell::new(Vec::<Lent>::new()));
        let task = self.signature.read(arguments, &mut inputs, |source| {
            let tensor = torch.borrow(source)?;
            lent.borrow_mut()
                .extend(gives_views.then(|| (tensor.clone(), source.clone().unbind())));
            Ok(tensor)
        })?;
        let lent = lent.into_inner();
        let (viewable, is_new) = (gives_views.then_some(&lent[..]), new_key.is_some());

        let memory = Arc::new(CallMemory::new(torch, gpus(&inputs, &task.attrs)));
        let is_in_place = parameters.iter().any(|parameter| parameter.is_written);
        let is_quick =
            task.attrs.is_empty() && gil::are_small(inputs.iter().flat_map(Group::items));
        let mut recipe = None;
        let mut compute = |inputs: &[Group<Tensor>]| -> runtime::Result<Groups<_>> {
            let outputs = watch(is_new, inputs, &mut recipe, || task.run(inputs))?;
            let outputs = outputs.into_iter().filter(|_| !is_in_place);
            outputs.map(|group| group.try_map(|it| memory.deliver(it, viewable))).collect()
        };
        let outputs = self.on_streams(py, memory.gpus(), &mut || {
            let run = || call(py, parameters, &mut inputs, is_quick, &mut compute);
            allocating_from(memory.clone(), || torch.on_its_threads(run))
        });
        let outputs = outputs.map_err(|failure| memory.blame(failure))?;
        if let Some(key) = new_key {
            self.memos.learn(py, key, recipe)?;
        }
        if is_in_place {
            return self.raise_versions(arguments).map(|()| py.None());
        }
        let mut tensors = Groups::new();
        for group in outputs {
            tensors.push(group.try_map(|it| memory.tensor(py, it))?);
        }
        Ok(to_python(py, tensors.into_iter(), |it| it)?)
    }

    /// Runs `body` on PyTorch's current stream of each of `gpus`.
    fn on_streams<T>(
        &self,
        py: Python<'_>,
        gpus: &[Place],
        body: &mut dyn FnMut() -> Result<T>,
    ) -> Result<T> {
        let Some((&place, others)) = gpus.split_first() else { return body() };
        let index = gpu_of(place)?.expect("it is a GPU");
        let gpu = device::get::<Cuda>(index)?;
        // The error names its own op, and this one has no part in it.
        let earlier = |error| {
            Failure::Python(Error::new_err(format!(
                "an earlier call has failed on {place}: {error}"
            )))
        };
        gpu.check_external_work().map_err(earlier)?;
        let stream = Torch::get(py)?.current_stream(py, index)?;
        gpu.in_context(|| {
            if self.signature.is_random && !self.signature.is_gradient && stream.native::<Cuda>().expect("it is a GPU's").is_captured_by_owner()? {
                let cause = "its seed is drawn on the host, so each replay of a CUDA graph would repeat the same numbers";
                return Err(Failure::invalid(cause));
            }
            stream.scope_once(|| self.on_streams(py, others, body))?
        })?
    }

    /// Tells PyTorch's autograd of the writes of an in-place op.
    fn raise_versions(&self, arguments: &Bound<'_, PyTuple>) -> Result<()> {
        let (py, first) = (arguments.py(), self.signature.input_positions().start);
        let inputs = zip(self.signature.parameters(), arguments.iter().skip(first));
        for (_, written) in
            inputs.filter(|(parameter, value)| parameter.is_written && !value.is_none())
        {
            increment_version(py)?.call1((written,))?;
        }
        Ok(())
    }
}

/// Each GPU that an input is on, or that an attribute names.
fn gpus(inputs: &[Group<Tensor>], attrs: &[Attr<'_>]) -> Vec<Place> {
    let places = inputs.iter().flat_map(Group::items).flat_map(Tensor::place);
    let mut gpus = Vec::new();
    for place in places.chain(attrs.iter().filter_map(Place::from_attr)) {
        if !place.is_host() && place.kind() == Cuda::KIND && !gpus.contains(&place) {
            gpus.push(place);
        }
    }
    gpus
}
