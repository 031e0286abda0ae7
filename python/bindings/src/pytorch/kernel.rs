//! The callable that PyTorch's dispatcher runs for an op, on PyTorch's memory, streams and threads.

use std::cell::RefCell;
use std::iter::zip;
use std::sync::Arc;

use opwright_cuda::Cuda;
use opwright_runtime as runtime;
use opwright_runtime::cpu::parallel::on_pool;
use opwright_runtime::device::{self, Device};
use opwright_runtime::dispatch::SavedArgument;
use opwright_runtime::kernel::erased::{Attr, FromAttr, Group, Groups, Kernel as OpKernel};
use opwright_runtime::memory::allocating_from;
use opwright_runtime::{Place, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::allocator::{CallMemory, Lent};
use super::api::Torch;
use super::layout::{self, Described};
use super::task::Signature;
use crate::call::call;
use crate::dlpack::{gpu_of, increment_version};
use crate::error::{Error, Failure, Result, naming};
use crate::function::{PyFunction, to_python};
use crate::gil;

#[pyclass(frozen, module = "opwright")]
pub(super) struct Kernel(Signature);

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
        Self(Signature {
            function: function.0,
            defaults,
            is_random,
            is_gradient,
            has_intermediates,
        })
    }

    #[pyo3(signature = (*arguments))]
    fn __call__(&self, arguments: &Bound<'_, PyTuple>) -> Result<Py<PyAny>> {
        self.run(arguments.py(), &Vec::from_iter(arguments), false)
    }

    /// As a call, but a result may be a view of an input or of another result, which no schema allows.
    #[pyo3(signature = (*arguments))]
    fn giving_views(&self, arguments: &Bound<'_, PyTuple>) -> Result<Py<PyAny>> {
        self.run(arguments.py(), &Vec::from_iter(arguments), true)
    }

    /// As a call, but it takes a description of each tensor, and gives a [`Layout`](layout::Layout) for each output.
    #[pyo3(signature = (*arguments))]
    fn infer(&self, arguments: &Bound<'_, PyTuple>) -> Result<Vec<Py<PyAny>>> {
        let (function, py) = (self.0.function, arguments.py());
        naming(function.name, || {
            let mut inputs = Groups::new();
            let task = self.0.read(py, &Vec::from_iter(arguments), &mut inputs, Described::of)?;
            let layouts = layout::infer(function, &task, &inputs)?.into_iter();
            layouts.map(|group| Ok(to_python(py, [group].into_iter(), |it| it)?)).collect()
        })
    }

    /// Whether the gradient reads the elements of input `index`. Without a `backward`, the op runs again on them all.
    fn saves_input(&self, index: usize) -> bool {
        let function = self.0.function;
        function.gradient().is_none_or(|it| it.reads(function.op, SavedArgument::Input(index)))
    }

    /// Whether the gradient reads the elements of output `index`.
    fn saves_output(&self, index: usize) -> bool {
        let function = self.0.function;
        function.gradient().is_some_and(|it| it.reads(function.op, SavedArgument::Output(index)))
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
        let dense = self.0.function.op.and_then(|op| op.kernel_names().next());
        dense
            .and_then(|name| name.kernels(None).ok())
            .is_some_and(|all| all.iter().copied().any(is_such))
    }

    pub(super) fn run<'py>(
        &self,
        py: Python<'py>,
        arguments: &[Bound<'py, PyAny>],
        gives_views: bool,
    ) -> Result<Py<PyAny>> {
        naming(self.0.function.name, || {
            let (torch, parameters) = (Torch::get(py)?, self.0.parameters());
            let (mut inputs, lent) = (Groups::new(), RefCell::new(Vec::<Lent>::new()));
            let task = self.0.read(py, arguments, &mut inputs, |source| {
                let tensor = torch.borrow(source)?;
                lent.borrow_mut()
                    .extend(gives_views.then(|| (tensor.clone(), source.clone().unbind())));
                Ok(tensor)
            })?;
            let lent = lent.into_inner();
            let viewable = gives_views.then_some(&lent[..]);

            let memory = Arc::new(CallMemory::new(torch, gpus(&inputs, &task.attrs)));
            let is_in_place = parameters.iter().any(|parameter| parameter.is_written);
            let compute = |inputs: &[Group<Tensor>]| -> runtime::Result<Groups<_>> {
                let outputs = task.run(inputs)?.into_iter().filter(|_| !is_in_place);
                outputs.map(|group| group.try_map(|it| memory.deliver(it, viewable))).collect()
            };
            let is_quick =
                task.attrs.is_empty() && gil::are_small(inputs.iter().flat_map(Group::items));
            let outputs = self.on_streams(py, memory.gpus(), &mut || {
                allocating_from(memory.clone(), || {
                    let mut run = || call(py, parameters, &mut inputs, is_quick, compute);
                    if let Some(pool) = torch.pool() { on_pool(pool, run) } else { run() }
                })
            });
            let outputs = outputs.map_err(|failure| memory.blame(failure))?;
            if is_in_place {
                return self.raise_versions(py, arguments).map(|()| py.None());
            }
            let mut tensors = Groups::new();
            for group in outputs {
                tensors.push(try_map(group, |it| memory.tensor(py, it))?);
            }
            Ok(to_python(py, tensors.into_iter(), |it| it)?)
        })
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
            if self.0.is_random && !self.0.is_gradient && stream.native::<Cuda>().expect("it is a GPU's").is_captured_by_owner()? {
                let cause = "its seed is drawn on the host, so each replay of a CUDA graph would repeat the same numbers";
                return Err(Failure::invalid(cause));
            }
            stream.scope_once(|| self.on_streams(py, others, body))?
        })?
    }

    /// Tells PyTorch's autograd of the writes of an in-place op.
    fn raise_versions(&self, py: Python<'_>, arguments: &[Bound<'_, PyAny>]) -> Result<()> {
        let inputs = zip(self.0.parameters(), &arguments[self.0.is_random.into()..]);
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

fn try_map<T, U>(group: Group<T>, mut change: impl FnMut(T) -> Result<U>) -> Result<Group<U>> {
    Ok(match group {
        Group::Absent => Group::Absent,
        Group::One(item) => Group::One(change(item)?),
        Group::List(items) => Group::List(items.into_iter().map(change).collect::<Result<_>>()?),
    })
}
