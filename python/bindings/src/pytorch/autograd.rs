//! The kernel for PyTorch's autograd keys, and the node that it puts into PyTorch's graph.
//!
//! A call is *plain* if no mode, subclass, transform or lazy view has a part in it. It then goes from here straight to
//! the op, and so does its gradient. Any other takes the detours of `registration/autograd.py`, through the dispatcher.

use std::iter::{once, repeat_n, zip};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use opwright_runtime::dispatch::SavedArgument;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use super::api::Torch;
use super::gradient::{ABSENT, ONE};
use super::kernel::Kernel;
use super::saving::DerivedReads;
use crate::classes::TORCH_TENSOR;
use crate::error::{Error, Result};

type Object<'py> = Bound<'py, PyAny>;

/// How one op of PyTorch's is differentiated. It is that op's kernel for the autograd keys.
#[pyclass(frozen, module = "opwright")]
pub(super) struct Rule {
    name: String,
    kernel: Py<Kernel>,
    /// The kernel of the gradient op, if there is one. A gradient op is its own gradient, with one more order.
    gradient: Option<Py<Kernel>>,
    /// The op's `Detours`, which also have the `apply` of its node.
    detours: Py<PyAny>,
    derived_reads: DerivedReads,
}

/// A call on its way into a node.
#[pyclass(frozen, module = "opwright")]
struct Pending {
    rule: Py<Rule>,
    /// The dispatch keys, unless the call is plain.
    keys: Option<Py<PyAny>>,
    arguments: Py<PyTuple>,
    input_counts: Vec<i64>,
    output_counts: OnceLock<Vec<i64>>,
}

/// What a node keeps of a call, besides the tensors that PyTorch saves for it.
#[pyclass(frozen, module = "opwright")]
struct Record {
    rule: Py<Rule>,
    is_plain: bool,
    /// The arguments that the gradient op takes before and after its tensors and their plan.
    seed: Py<PyTuple>,
    attrs: Py<PyTuple>,
    /// The plan. The last `wanted` flags of `orders` are this node's, one for each input tensor.
    counts: Py<PyAny>,
    orders: Vec<bool>,
    wanted: usize,
    operands: Vec<Operand>,
}

/// An input or output tensor of a recorded call.
enum Operand {
    Saved,
    /// The gradient needs only its shape, dtype and device, which this tuple has.
    Described(Py<PyTuple>),
    /// It is the only output. A node runs only if that has a seed, which tells all that is needed.
    LikeSeed,
}

#[pymethods]
impl Rule {
    #[new]
    fn new(
        name: String,
        kernel: Py<Kernel>,
        gradient: Option<Py<Kernel>>,
        detours: Py<PyAny>,
    ) -> Self {
        Self { name, kernel, gradient, detours, derived_reads: DerivedReads::default() }
    }

    #[pyo3(signature = (keys, *arguments))]
    fn __call__(
        this: &Bound<'_, Self>,
        keys: &Object<'_>,
        arguments: &Bound<'_, PyTuple>,
    ) -> Result<Py<PyAny>> {
        let (py, rule) = (this.py(), this.get());
        let (torch, signature) = (Torch::get(py)?, rule.kernel.get().signature());
        if torch.has_forward_mode(py)? {
            rule.detours.call_method1(py, "refuse_tangents", (arguments,))?;
        }
        let keys = (!rule.are_plain(py, bits(keys)?)?).then(|| keys.clone().unbind());
        let mut inputs = arguments.iter_borrowed().take(signature.input_positions().end);
        if !(inputs.try_fold(false, |any, it| PyResult::Ok(any || requires_grad(torch, &it)?))?
            && torch.is_grad_enabled(py)?)
        {
            return rule.below_autograd(keys.as_ref(), arguments);
        }
        if signature.parameters().iter().any(|parameter| parameter.is_written) {
            return Err(rule.error("an input requires a gradient, but an in-place op has none; use the form that is not in place, or `torch.no_grad`").into());
        }
        Ok(Self::record(this, keys, arguments)?)
    }

    /// The `forward` of a node.
    #[staticmethod]
    #[pyo3(signature = (context, pending, *inputs))]
    fn forward<'py>(
        context: &Object<'py>,
        pending: &Pending,
        inputs: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyTuple>> {
        let (py, rule) = (context.py(), pending.rule.get());
        let arguments = pending.arguments.bind(py);
        let result = match &pending.keys {
            None => rule.kernel.get().run(arguments, false)?,
            Some(keys) => rule.detours.call_method1(py, "redispatch_in_node", (keys, arguments))?,
        };
        let (mut outputs, result) = (Vec::new(), result.into_bound(py));
        let counts = match result.cast::<PyTuple>() {
            Ok(groups) => flatten(groups, &mut outputs),
            Err(_) => flatten([result], &mut outputs),
        };
        pending.output_counts.get_or_init(|| counts);
        // The first input of the node is the pending call.
        let wanted: Vec<bool> = context.getattr(intern!(py, "needs_input_grad"))?.extract()?;
        let mut saved = Vec::new();
        let record = pending.record(&wanted[1..], inputs, &outputs, &mut saved)?;
        context.setattr(intern!(py, "record"), record)?;
        context.setattr(intern!(py, "materialize_grads"), false)?;
        context.setattr(intern!(py, "to_save"), PyTuple::new(py, saved)?)?;
        Ok(PyTuple::new(py, outputs)?)
    }

    /// The `backward` of a node.
    #[staticmethod]
    #[pyo3(signature = (context, *seeds))]
    fn backward<'py>(
        context: &Object<'py>,
        seeds: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyTuple>> {
        let (py, torch) = (context.py(), Torch::get(context.py())?);
        let record =
            context.getattr(intern!(py, "record"))?.extract::<Py<Record>>().map_err(PyErr::from)?;
        let (record, none) = (record.get(), py.None().into_bound(py));
        // The first input of the node is the pending call.
        let wanted = [&[false], &record.orders[record.orders.len() - record.wanted..]].concat();
        if seeds.iter_borrowed().all(|seed| seed.is_none()) {
            return Ok(PyTuple::new(py, wanted.iter().map(|_| &none))?);
        }
        let rule = record.rule.get();
        let Some(gradient) = &rule.gradient else {
            return Err(rule.error("an input needs a gradient, but the op has no `backward`; add one to the spec, or `detach` the tensor").into());
        };

        let saved = context
            .getattr(intern!(py, "saved_tensors"))?
            .cast_into::<PyTuple>()
            .map_err(PyErr::from)?;
        // A hook may have unpacked any kind of tensor.
        let is_plain = record.is_plain
            && saved.iter_borrowed().all(|it| it.is_none() || torch.is_ordinary_tensor(&it))
            && rule.may_skip_dispatcher(torch, seeds)?;
        let (tensors, mut saved) = (PyList::empty(py), saved.into_iter());
        for operand in &record.operands {
            tensors.append(match operand {
                Operand::Saved => saved.next(),
                Operand::Described(it) if is_plain => Some(torch.placeholder(it.bind(py))?),
                Operand::Described(it) => {
                    Some(rule.detours.bind(py).call_method1("placeholder", it)?)
                }
                Operand::LikeSeed => None,
            })?;
        }
        seeds.iter().try_for_each(|seed| tensors.append(seed))?;
        let orders = PyList::new(py, &record.orders)?;
        let plan = [tensors.into_any(), record.counts.bind(py).clone(), orders.into_any()];
        let arguments: Vec<_> =
            record.seed.bind(py).iter().chain(plan).chain(record.attrs.bind(py)).collect();
        let arguments = PyTuple::new(py, arguments)?;
        // A gradient is often a view of its seed. Only autograd itself may be given one.
        let found = match is_plain {
            true => gradient.get().run(&arguments, true)?,
            false => rule.detours.call_method1(py, "differentiate", arguments)?,
        };
        let mut found =
            found.into_bound(py).cast_into::<PyList>().map_err(PyErr::from)?.into_iter();
        Ok(PyTuple::new(
            py,
            wanted.iter().map(|is_wanted| is_wanted.then(|| found.next()).flatten()),
        )?)
    }
}

impl Rule {
    fn below_autograd(
        &self,
        keys: Option<&Py<PyAny>>,
        arguments: &Bound<'_, PyTuple>,
    ) -> Result<Py<PyAny>> {
        match keys {
            None => self.kernel.get().run(arguments, false),
            Some(keys) => {
                Ok(self.detours.call_method1(arguments.py(), "redispatch", (keys, arguments))?)
            }
        }
    }

    /// Makes the call inside a node, and gives its result.
    fn record(
        this: &Bound<'_, Self>,
        keys: Option<Py<PyAny>>,
        arguments: &Bound<'_, PyTuple>,
    ) -> PyResult<Py<PyAny>> {
        let (py, rule) = (this.py(), this.get());
        let apply = if keys.is_none() {
            intern!(py, "apply")
        } else {
            intern!(py, "apply_under_transforms")
        };
        // The dispatcher leaves out the last inputs if they are None.
        let given =
            |position| arguments.get_item(position).unwrap_or_else(|_| py.None().into_bound(py));
        let mut inputs = Vec::new();
        let input_counts =
            flatten(rule.kernel.get().signature().input_positions().map(given), &mut inputs);
        let (rule_handle, arguments) = (this.clone().unbind(), arguments.clone().unbind());
        let pending = Pending {
            rule: rule_handle,
            keys,
            arguments,
            input_counts,
            output_counts: OnceLock::new(),
        };
        let pending = Bound::new(py, pending)?;
        let given: Vec<_> = once(pending.clone().into_any()).chain(inputs).collect();
        let outputs = rule.detours.bind(py).call_method1(apply, PyTuple::new(py, given)?)?;

        let mut outputs = outputs.cast_into::<PyTuple>()?.into_iter();
        let group = |&count: &i64| match count {
            ABSENT | ONE => outputs.by_ref().take(len_of(count)).next().into_bound_py_any(py),
            _ => Vec::from_iter(outputs.by_ref().take(len_of(count))).into_bound_py_any(py),
        };
        let groups = pending.get().output_counts.get().into_iter().flatten().map(group);
        match <[_; 1]>::try_from(groups.collect::<PyResult<Vec<_>>>()?) {
            Ok([only]) => Ok(only.unbind()),
            Err(several) => Ok(PyTuple::new(py, several)?.into_any().unbind()),
        }
    }

    /// Whether a call with the dispatch keys that have these `bits` is plain.
    fn are_plain(&self, py: Python<'_>, bits: u64) -> PyResult<bool> {
        // A program has few plain sets, such as one for a forward pass and one for a backward pass on each device.
        static KNOWN: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];
        if KNOWN.iter().any(|known| known.load(Relaxed) == bits) && bits != 0 {
            return Ok(true);
        }
        let are_plain =
            self.detours.call_method1(py, intern!(py, "are_plain"), (bits,))?.is_truthy(py)?;
        if are_plain && let Some(free) = KNOWN.iter().find(|known| known.load(Relaxed) == 0) {
            free.store(bits, Relaxed);
        }
        Ok(are_plain)
    }

    /// Whether the gradient of a plain call is plain too, and needs no node of its own.
    fn may_skip_dispatcher(&self, torch: &Torch, seeds: &Bound<'_, PyTuple>) -> PyResult<bool> {
        let py = seeds.py();
        let native = torch.native(py);
        let has_modes =
            native.call_method0(intern!(py, "_len_torch_dispatch_stack"))?.is_truthy()?;
        if has_modes || torch.is_grad_enabled(py)? || torch.has_forward_mode(py)? {
            return Ok(false);
        }
        let mut all = 0;
        for seed in seeds.iter_borrowed().filter(|seed| !seed.is_none()) {
            all |= bits(&native.call_method1(intern!(py, "_dispatch_keys"), (seed,))?)?;
        }
        self.are_plain(py, all)
    }

    #[cold]
    fn error(&self, cause: &str) -> PyErr {
        Error::new_err(format!("{}: {cause}", self.name))
    }
}

impl Pending {
    /// Describes the finished call for its backward pass, and puts the tensors that this needs into `saved`.
    fn record<'py>(
        &self,
        wanted: &[bool],
        inputs: &Bound<'py, PyTuple>,
        outputs: &[Object<'py>],
        saved: &mut Vec<Object<'py>>,
    ) -> PyResult<Record> {
        let (py, rule) = (inputs.py(), self.rule.get());
        let (signature, arguments) = (rule.kernel.get().signature(), self.arguments.bind(py));
        let Range { start, end } = signature.input_positions();
        let attrs =
            arguments.get_slice(end + if signature.is_gradient { 2 } else { 0 }, arguments.len());

        let mut operands = Vec::new();
        let (counts, mut orders) = if signature.is_gradient {
            saved.extend(inputs);
            operands.resize_with(saved.len(), || Operand::Saved);
            (arguments.get_item(end)?, arguments.get_item(end + 1)?.extract()?)
        } else {
            let reads = rule.derived_reads.of(signature, &attrs, &self.input_counts, wanted)?;
            let output_counts = self.output_counts.get().map_or(&[][..], Vec::as_slice);
            let arguments = owners(&self.input_counts).map(SavedArgument::Input);
            let arguments = arguments.chain(owners(output_counts).map(SavedArgument::Output));
            for (tensor, argument) in zip(inputs.iter().chain(outputs.iter().cloned()), arguments) {
                operands.push(match argument {
                    _ if rule.gradient.is_some() && reads.contains(argument) => {
                        saved.push(tensor);
                        Operand::Saved
                    }
                    SavedArgument::Output(_) if outputs.len() == 1 => Operand::LikeSeed,
                    _ => Operand::Described(description(&tensor)?.unbind()),
                });
            }
            ([&self.input_counts, output_counts].concat().into_pyobject(py)?, Vec::new())
        };
        orders.extend(wanted);
        Ok(Record {
            rule: self.rule.clone_ref(py),
            is_plain: self.keys.is_none(),
            seed: arguments.get_slice(0, start).unbind(),
            attrs: attrs.unbind(),
            counts: counts.unbind(),
            wanted: wanted.len(),
            orders,
            operands,
        })
    }
}

fn bits(keys: &Object<'_>) -> PyResult<u64> {
    keys.call_method0(intern!(keys.py(), "raw_repr"))?.extract()
}

/// Whether a tensor, or any in a list, requires a gradient.
#[inline]
fn requires_grad(torch: &Torch, group: &Object<'_>) -> PyResult<bool> {
    if torch.is_ordinary_tensor(group) || TORCH_TENSOR.has_instance(group)? {
        return group.getattr(intern!(group.py(), "requires_grad"))?.is_truthy();
    }
    let items = group.cast::<PyList>().into_iter().flatten();
    items.into_iter().try_fold(false, |any, item| Ok(any || requires_grad(torch, &item)?))
}

fn description<'py>(tensor: &Object<'py>) -> PyResult<Bound<'py, PyTuple>> {
    let py = tensor.py();
    let [shape, dtype, device] =
        [intern!(py, "shape"), intern!(py, "dtype"), intern!(py, "device")]
            .map(|name| tensor.getattr(name));
    PyTuple::new(py, [shape?, dtype?, device?])
}

/// Appends the items of `groups` to `items`, and gives the count of each group.
fn flatten<'py>(
    groups: impl IntoIterator<Item = Object<'py>>,
    items: &mut Vec<Object<'py>>,
) -> Vec<i64> {
    let count = |group: Object<'py>| match group.cast::<PyList>() {
        Ok(list) => {
            items.extend(list);
            list.len() as i64
        }
        Err(_) if group.is_none() => ABSENT,
        Err(_) => {
            items.push(group);
            ONE
        }
    };
    groups.into_iter().map(count).collect()
}

/// The index of the group that each item is in.
fn owners(counts: &[i64]) -> impl Iterator<Item = usize> {
    zip(0.., counts).flat_map(|(group, &count)| repeat_n(group, len_of(count)))
}

/// How many items a group with this count has.
fn len_of(count: i64) -> usize {
    if count == ONE { 1 } else { count.max(0) as usize }
}
