//! An op as a callable that takes all of its arguments by position. The generated Python gives it names and defaults.

use std::iter::zip;

use opwright_runtime as runtime;
use opwright_runtime::dispatch::{Backward, Input, Op, number_as_input};
use opwright_runtime::kernel::erased::{Arguments, Attr, FunctionBody, Group, Groups};
use opwright_runtime::{DType, Scalar, Tensor};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use crate::arguments::{Attribute, Parameter, list_of, number};
use crate::call::{call, in_op};
use crate::dlpack::Intent;
use crate::error::{Failure, Result};
use crate::gil;
use crate::pytorch::{self, Key, Lookup, Memos, watch};
use crate::tensor::{PyTensor, tensor};

/// One form of an op.
#[derive(Debug)]
pub struct Function {
    /// The op's name, for errors.
    pub name: &'static str,
    /// If it has a kernel.
    pub op: Option<&'static Op>,
    /// The `backward` of an op without a kernel.
    pub backward: Option<&'static Backward>,
    /// The names of `inputs`.
    pub input_names: &'static [&'static str],
    /// The first arguments.
    pub inputs: &'static [Parameter],
    /// The others.
    pub attrs: &'static [Attribute],
    /// The typed call, behind erased arguments.
    pub call: FunctionBody,
}

#[pyclass(frozen, name = "_Function", module = "opwright")]
pub(crate) struct PyFunction {
    pub(crate) function: &'static Function,
    memos: Memos,
    /// Whether the op has only element-wise and row kernels, whose work no attribute makes larger than their inputs.
    is_generated: bool,
}

impl PyFunction {
    pub(crate) fn new(function: &'static Function) -> Self {
        let is_generated = function.op.is_some_and(|op| {
            op.kernel_names()
                .all(|it| it.kernels(None).is_ok_and(|all| all.iter().all(|it| it.is_generated())))
        });
        Self { function, memos: Memos::default(), is_generated }
    }

    /// Makes a call through the runtime's dispatch, and leaves a memo under `new_key`.
    fn call(&self, arguments: &Bound<'_, PyTuple>, new_key: Option<&Key>) -> Result<Py<PyAny>> {
        let (function, py) = (self.function, arguments.py());
        let (mut inputs, mut numbers, mut recipe) = (Groups::new(), Vec::new(), None);
        let attrs = function.read(arguments, &mut inputs, &mut numbers)?;
        if !numbers.is_empty() {
            function.insert_numbers(&numbers, &mut inputs)?;
        }
        let tensors = inputs.iter().flat_map(Group::items);
        let is_quick = self.is_generated && gil::fit_a_small_first(tensors.clone())
            || attrs.is_empty() && gil::are_small(tensors);
        // A number has become an input, for which the key has no address.
        let is_watched = new_key.is_some() && numbers.is_empty();
        let mut results = call(py, function.inputs, &mut inputs, is_quick, |inputs| {
            watch(is_watched, inputs, &mut recipe, || function.run(inputs, &attrs))
        })?;
        if let Some(key) = new_key {
            self.memos.learn(py, key, recipe)?;
        }
        Ok(to_python(py, results.drain(..), PyTensor)?)
    }
}

#[pymethods]
impl PyFunction {
    #[pyo3(signature = (*arguments))]
    fn __call__(&self, arguments: &Bound<'_, PyTuple>) -> Result<Py<PyAny>> {
        in_op(self.function.name, || {
            if !pytorch::may_have_memo(arguments)? {
                return self.call(arguments, None);
            }
            match pytorch::look_up(&self.memos, arguments, &mut Key::default())? {
                Lookup::Known(repeat) => repeat.run(arguments.py()),
                Lookup::New(key) => self.call(arguments, Some(key)),
                Lookup::Unfit => self.call(arguments, None),
            }
        })
    }
}

impl Function {
    /// Gives the attributes. The inputs are not returned with them, since moving those costs a small call much of its time.
    fn read(
        &self,
        arguments: &Bound<'_, PyTuple>,
        inputs: &mut Groups<Tensor>,
        numbers: &mut Vec<(usize, Scalar)>,
    ) -> Result<Vec<Attr<'static>>> {
        let (expected, found) = (self.inputs.len() + self.attrs.len(), arguments.len());
        if expected != found {
            return Err(Failure::invalid(format!("expected {expected} arguments, found {found}")));
        }
        let mut values = arguments.iter_borrowed();
        for (position, value) in zip(0..self.inputs.len(), &mut values) {
            inputs.push(self.read_tensors(position, &value, numbers)?);
        }
        let mut attrs = Vec::with_capacity(self.attrs.len());
        for (attr, value) in zip(self.attrs, values) {
            attrs.push(attr.read(&value)?);
        }
        Ok(attrs)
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
            (false, None) => Intent::View,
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

    pub(crate) fn run(
        &self,
        inputs: &[Group<Tensor>],
        attrs: &[Attr<'_>],
    ) -> runtime::Result<Groups<Tensor>> {
        (self.call)(Arguments::new(inputs, &attrs.iter().collect::<SmallVec<[_; 8]>>()))
    }

    /// Where the gradient comes from, unless that is the calls that the op makes, or nowhere.
    pub(crate) fn gradient(&self) -> Option<&'static Backward> {
        self.op.and_then(Op::gradient).or(self.backward)
    }

    /// The inputs of a call of the op's kernel.
    pub(crate) fn kernel_inputs<'a>(&self, inputs: &'a [Group<Tensor>]) -> Vec<Input<'a>> {
        zip(self.inputs, inputs)
            .map(|(it, group)| Input::prepare(group.as_ref(), it.flag))
            .collect()
    }
}

/// One output as itself, and several as a tuple.
pub(crate) fn to_python<'py, T, P: IntoPyObject<'py>>(
    py: Python<'py>,
    mut groups: impl ExactSizeIterator<Item = Group<T>>,
    mut wrap: impl FnMut(T) -> P,
) -> PyResult<Py<PyAny>> {
    let mut convert = |group| match group {
        Group::Absent => Ok(py.None()),
        Group::One(item) => wrap(item).into_py_any(py),
        Group::List(items) => list_of(py, items.into_iter().map(&mut wrap))?.into_py_any(py),
    };
    match groups.len() {
        1 => convert(groups.next().expect("there is one")),
        _ => PyTuple::new(py, groups.map(convert).collect::<PyResult<Vec<_>>>()?)?.into_py_any(py),
    }
}
