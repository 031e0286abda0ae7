//! An op as a callable that takes all of its arguments by position. The generated Python gives it names and defaults.

use std::iter::zip;

use opwright_runtime as runtime;
use opwright_runtime::dispatch::{Flag, Input, Op, number_as_input};
use opwright_runtime::kernel::erased::{Arguments, Attr, FunctionBody, Group, Groups};
use opwright_runtime::{Cause, DType, Meta, Place, Scalar, Tensor, graph};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{Attribute, Parameter, Value, list_of, number};
use crate::call::call;
use crate::dlpack::Intent;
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
            let (mut inputs, mut numbers) = (Groups::new(), Vec::new());
            let attrs = function.read(arguments, &mut inputs, |position, value| {
                function.read_tensors(position, value, &mut numbers)
            })?;
            if !numbers.is_empty() {
                function.insert_numbers(&numbers, &mut inputs)?;
            }
            let is_quick = attrs.is_empty() && gil::are_small(inputs.iter().flat_map(Group::items));
            let mut results = call(py, function.inputs, &mut inputs, is_quick, |inputs| {
                function.run(inputs, &attrs)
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
            let attrs = self.0.read(arguments, &mut inputs, |position, value| {
                self.0.inputs[position].read(value, meta)
            })?;
            Ok(self.0.infer(&inputs, &attrs)?)
        })?;
        let describe = |(meta, place): (Meta, Place)| {
            let known = |(axis, &dim)| (Some(axis) != meta.unknown_axis()).then_some(dim);
            let dims = zip(0.., meta.dims()).map(known);
            (dims.collect::<Vec<_>>(), meta.dtype().name(), place.to_string())
        };
        Ok(to_python(arguments.py(), results.into_iter(), describe)?)
    }
}

impl Function {
    /// Gives the attributes. The inputs are not returned with them, since moving those costs a small call much of its time.
    fn read<T>(
        &self,
        arguments: &Bound<'_, PyTuple>,
        inputs: &mut Groups<T>,
        mut input: impl FnMut(usize, &Bound<'_, PyAny>) -> Result<Group<T>>,
    ) -> Result<Vec<Attr<'static>>> {
        let (expected, found) = (self.inputs.len() + self.attrs.len(), arguments.len());
        if expected != found {
            return Err(Failure::invalid(format!("expected {expected} arguments, found {found}")));
        }
        let mut values = arguments.iter_borrowed();
        for (position, value) in zip(0..self.inputs.len(), &mut values) {
            inputs.push(input(position, &value)?);
        }
        zip(self.attrs, values).map(|(attr, value)| attr.read(&value)).collect()
    }

    /// A number goes into `numbers` and leaves its input absent, since its dtype depends on the other inputs.
    #[inline]
    fn read_tensors(
        &self,
        position: usize,
        value: &Bound<'_, PyAny>,
        numbers: &mut Vec<(usize, Scalar)>,
    ) -> Result<Group<Tensor>> {
        let parameter = &self.inputs[position];
        if parameter.is_operand
            && !parameter.is_written
            && let Some(number) = number(value).map_err(|it| it.in_argument(parameter.name))?
        {
            numbers.push((position, number));
            return Ok(Group::Absent);
        }
        let intent = match (parameter.is_written, self.op) {
            (true, _) => Intent::Write,
            // An op without a kernel may give a view of its input.
            (false, None) => Intent::Keep,
            (false, Some(_)) => Intent::Read,
        };
        parameter.read(value, |item| tensor(item, intent))
    }

    fn insert_numbers(
        &self,
        numbers: &[(usize, Scalar)],
        inputs: &mut [Group<Tensor>],
    ) -> Result<()> {
        let operands = zip(self.inputs, &*inputs).filter(|(parameter, _)| parameter.is_operand);
        let dtypes = operands.flat_map(|(_, group)| group.items()).map(Tensor::dtype);
        let dtype = dtypes.fold(DType::Bool, DType::promote);
        let mut places = inputs.iter().flat_map(Group::items).flat_map(Tensor::place);
        let place = places.find(|place| !place.is_host()).unwrap_or_default();
        for &(position, number) in numbers {
            let scalar = number_as_input(number, dtype, place);
            inputs[position] =
                Group::One(scalar.map_err(|it| it.in_argument(self.inputs[position].name))?);
        }
        Ok(())
    }

    fn run(&self, inputs: &[Group<Tensor>], attrs: &[Attr<'_>]) -> runtime::Result<Groups<Tensor>> {
        (self.call)(Arguments::new(inputs, &attrs.iter().collect::<Vec<_>>()))
    }

    fn infer(
        &self,
        metas: &[Group<Meta>],
        attrs: &[Attr<'_>],
    ) -> runtime::Result<Groups<(Meta, Place)>> {
        let all: Vec<_> = metas.iter().flat_map(Group::items).cloned().collect();
        let results = graph::dry_run(&all, |tensors| {
            let mut tensors = tensors.into_iter();
            let mut next = |_: &Meta| tensors.next().expect("there is one for each");
            let inputs: Vec<_> = metas.iter().map(|group| group.as_ref().map(&mut next)).collect();
            let describe = |it: Tensor| Ok((it.meta().clone(), it.place()?));
            self.run(&inputs, attrs)?.into_iter().map(|group| group.try_map(describe)).collect()
        });
        // A dry run cannot go on from a size that depends on the data, but a shape rule can say which that is.
        if let (Err(error), Some(op)) = (&results, self.op)
            && matches!(error.cause(), Cause::Unsupported(_))
        {
            let tensors: Vec<_> =
                metas.iter().map(|group| group.clone().map(Tensor::without_data)).collect();
            let inputs =
                tensors.iter().map(|it| Input::prepare(it.as_ref(), Flag::SupportTransDtype));
            let outputs = op.call(&inputs.collect::<Vec<_>>(), attrs).output_metas()?;
            return Ok(outputs.into_iter().map(|it| it.map(|meta| (meta, Place::Cpu))).collect());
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
        Group::List(items) => list_of(py, items.into_iter().map(&wrap))?.into_py_any(py),
    };
    match groups.len() {
        1 => convert(groups.next().expect("there is one")),
        _ => PyTuple::new(py, groups.map(convert).collect::<PyResult<Vec<_>>>()?)?.into_py_any(py),
    }
}
