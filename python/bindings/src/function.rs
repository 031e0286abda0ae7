//! An op as a callable that takes all of its arguments by position. The generated Python gives it names and defaults.

use std::iter::zip;

use opwright_runtime::dispatch::{Flag, Input, Op};
use opwright_runtime::kernel::erased::{Arguments, Attr, FunctionBody, Group, Groups};
use opwright_runtime::{Cause, Meta, Place, Tensor, graph};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{Attribute, Parameter, Value};
use crate::dlpack::address_range;
use crate::error::{Failure, Result, in_op};
use crate::gil;
use crate::tensor::{PyTensor, tensor};

/// One form of an op.
#[derive(Debug)]
pub struct Function {
    /// The op's name, for errors.
    pub name: &'static str,
    /// If it has a kernel.
    pub op: Option<&'static Op>,
    /// The first arguments.
    pub inputs: &'static [Parameter],
    /// The others.
    pub attrs: &'static [Attribute],
    /// The typed call, behind erased arguments.
    pub call: FunctionBody,
}

#[pyclass(frozen, name = "_Function", module = "opwright")]
pub(crate) struct PyFunction(pub(crate) &'static Function);

#[pymethods]
impl PyFunction {
    #[pyo3(signature = (*arguments))]
    fn __call__(&self, arguments: &Bound<'_, PyTuple>) -> Result<Py<PyAny>> {
        let (function, py) = (self.0, arguments.py());
        in_op(function.name, || {
            let mut inputs = Groups::new();
            let attrs = function.read(arguments, tensor, &mut inputs)?;
            let is_quick = attrs.is_empty() && gil::are_small(inputs.iter().flat_map(Group::items));
            let mut results = gil::release_unless(is_quick, py, || {
                function.separate(&mut inputs)?;
                function.run(&inputs, &attrs).map_err(Failure::from)
            })?;
            Ok(to_python(py, results.drain(..), PyTensor)?)
        })
    }

    /// Takes `(shape, dtype)` for each tensor, and gives `(shape, dtype, place)`. A dim that depends on the data is None.
    #[pyo3(signature = (*arguments))]
    fn infer(&self, arguments: &Bound<'_, PyTuple>) -> Result<Py<PyAny>> {
        let meta = |pair: &Bound<'_, PyAny>| {
            Ok(Meta::new(&Vec::of(&pair.get_item(0)?)?, Value::of(&pair.get_item(1)?)?)?)
        };
        let results = in_op(self.0.name, || {
            let mut inputs = Groups::new();
            let attrs = self.0.read(arguments, meta, &mut inputs)?;
            Ok(self.0.infer(&inputs, &attrs)?)
        })?;
        let describe = |(meta, place): (Meta, Place)| {
            let dims = (0..)
                .zip(meta.dims())
                .map(|(axis, &dim)| (Some(axis) != meta.unknown_axis()).then_some(dim));
            (dims.collect::<Vec<_>>(), meta.dtype().name(), place.to_string())
        };
        Ok(to_python(arguments.py(), results.into_iter(), describe)?)
    }

    /// Calls `body`, in which a call of this op is recorded for its gradient alone.
    fn only_for_gradients(&self, body: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let body = || body.call0().map(Bound::unbind);
        self.0.op.map_or_else(body, |op| op.only_for_gradients(body))
    }
}

impl Function {
    /// Gives the attributes. The inputs are not returned with them, since moving those costs a small call much of its time.
    fn read<T>(
        &self,
        arguments: &Bound<'_, PyTuple>,
        item: fn(&Bound<'_, PyAny>) -> Result<T>,
        inputs: &mut Groups<T>,
    ) -> Result<Vec<Attr<'static>>> {
        let (expected, found) = (self.inputs.len() + self.attrs.len(), arguments.len());
        if expected != found {
            return Err(Failure::invalid(format!("expected {expected} arguments, found {found}")));
        }
        let mut values = arguments.iter_borrowed();
        for (input, value) in zip(self.inputs, &mut values) {
            inputs.push(input.read(&value, item)?);
        }
        zip(self.attrs, values).map(|(attr, value)| attr.read(&value)).collect()
    }

    fn run(
        &self,
        inputs: &[Group<Tensor>],
        attrs: &[Attr<'_>],
    ) -> opwright_runtime::Result<Groups<Tensor>> {
        (self.call)(Arguments::new(inputs, &attrs.iter().collect::<Vec<_>>()))
    }

    /// The runtime takes two holders for different memory, but two imports may cover the same bytes. So an input
    /// that a write would reach that way is copied first.
    fn separate(&self, inputs: &mut [Group<Tensor>]) -> Result<()> {
        if !self.inputs.iter().any(|input| input.is_written) {
            return Ok(());
        }
        let written = zip(self.inputs, &*inputs).filter(|(input, _)| input.is_written);
        let written: Vec<_> = written
            .flat_map(|(_, group)| group.items())
            .filter_map(|it| Some((it.clone(), address_range(it)?)))
            .collect();
        for (input, tensor) in zip(self.inputs, inputs)
            .flat_map(|(input, group)| group.items_mut().iter_mut().map(move |it| (input, it)))
        {
            let Some(own) = address_range(tensor) else { continue };
            if !written.iter().any(|(target, range)| {
                !target.is_shared_with(tensor) && range.start < own.end && own.start < range.end
            }) {
                continue;
            }
            if input.is_written {
                return Err(Failure::invalid("it may overlap another tensor that the call writes")
                    .in_argument(input.name));
            }
            *tensor = tensor.copy()?;
        }
        Ok(())
    }

    fn infer(
        &self,
        metas: &[Group<Meta>],
        attrs: &[Attr<'_>],
    ) -> opwright_runtime::Result<Groups<(Meta, Place)>> {
        let all: Vec<_> = metas.iter().flat_map(Group::items).cloned().collect();
        let mut results = graph::dry_run(&all, |tensors| {
            let mut tensors = tensors.into_iter();
            let inputs: Vec<_> = metas
                .iter()
                .map(|group| group.as_ref().map(|_| tensors.next().expect("there is one for each")))
                .collect();
            self.run(&inputs, attrs)?
                .into_iter()
                .map(|group| group.try_map(|it| Ok((it.meta().clone(), it.place()?))))
                .collect()
        });
        // A dry run cannot go on from a size that depends on the data, but a shape rule can say which that is.
        if let (Err(error), Some(op)) = (&results, self.op)
            && matches!(error.cause(), Cause::Unsupported(_))
        {
            let tensors: Vec<_> =
                metas.iter().map(|group| group.clone().map(Tensor::without_data)).collect();
            let inputs: Vec<_> = tensors
                .iter()
                .map(|group| Input::prepare(group.as_ref(), Flag::SupportTransDtype))
                .collect();
            let outputs = op.call(&inputs, attrs).output_metas();
            results = outputs.map(|all| {
                all.into_iter().map(|group| group.map(|meta| (meta, Place::Cpu))).collect()
            });
        }
        results
    }
}

/// One output as itself, and several as a tuple.
fn to_python<'py, T, P: IntoPyObject<'py>>(
    py: Python<'py>,
    mut groups: impl ExactSizeIterator<Item = Group<T>>,
    wrap: impl Fn(T) -> P,
) -> PyResult<Py<PyAny>> {
    let convert = |group| match group {
        Group::Absent => Ok(py.None()),
        Group::One(item) => wrap(item).into_py_any(py),
        Group::List(items) => items.into_iter().map(&wrap).collect::<Vec<_>>().into_py_any(py),
    };
    match groups.len() {
        1 => convert(groups.next().expect("there is one")),
        _ => PyTuple::new(py, groups.map(convert).collect::<PyResult<Vec<_>>>()?)?.into_py_any(py),
    }
}
