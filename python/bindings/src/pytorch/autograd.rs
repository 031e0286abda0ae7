//! The kernel for PyTorch's autograd keys, and the node that it puts into PyTorch's graph.
//!
//! A call is *plain* if no mode, subclass, transform or lazy view has a part in it. It then goes from here straight to
//! the op, and so does its gradient. Any other takes the detours of `registration/autograd.py`, through the dispatcher.

use std::iter::zip;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::{PyList, PySequence, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use super::api::Torch;
use super::gradient::{ABSENT, ONE, len_of};
use super::kernel::Kernel;
use super::key::Few;
use super::saving::{Fate, Form, Plan, Plans};
use crate::error::{Error, Result};

type Object<'py> = Bound<'py, PyAny>;

/// How one op of PyTorch's is differentiated. It is that op's kernel for the autograd keys.
#[pyclass(frozen, module = "opwright")]
pub(super) struct Rule {
    name: String,
    kernel: Py<Kernel>,
    /// The kernel of the gradient op, if there is one. A gradient op is its own gradient, with one more order.
    gradient: Option<Py<Kernel>>,
    detours: Py<PyAny>,
    /// What every call needs of the `detours`: their cached test of a set of keys, and the `apply` of the class of node.
    are_plain: Py<PyAny>,
    apply: Py<PyAny>,
    plans: Plans,
}

/// A call on its way into a node.
#[pyclass(frozen, module = "opwright")]
struct Pending {
    rule: Py<Rule>,
    /// The dispatch keys, unless the call is plain.
    keys: Option<Py<PyAny>>,
    arguments: Py<PyTuple>,
    wanted: Few<bool>,
    input_counts: Few<i64>,
    output_counts: OnceLock<Few<i64>>,
}

/// What a node keeps of a call, besides the tensors that PyTorch saves for it.
#[pyclass(frozen, module = "opwright")]
struct Record {
    rule: Py<Rule>,
    plan: Arc<Plan>,
    is_plain: bool,
    /// The seed of a random op. Elsewhere here, a *seed* is the gradient of an output.
    random_seed: Option<Py<PyAny>>,
    /// The shape, dtype and device of each tensor that is [`Fate::Described`].
    descriptions: Vec<Py<PyTuple>>,
}

#[pymethods]
impl Rule {
    #[new]
    fn new(
        name: String,
        kernel: Py<Kernel>,
        gradient: Option<Py<Kernel>>,
        detours: Object<'_>,
    ) -> PyResult<Self> {
        let [are_plain, apply] = ["are_plain", "apply"].map(|it| detours.getattr(it));
        let (are_plain, apply, plans) = (are_plain?.unbind(), apply?.unbind(), Plans::default());
        Ok(Self { name, kernel, gradient, detours: detours.unbind(), are_plain, apply, plans })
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
        let keys = (!rule.are_plain(keys)?).then(|| keys.clone().unbind());
        let (mut inputs, mut input_counts, mut wanted) = (Few::new(), Few::new(), Few::new());
        for position in signature.input_positions() {
            // The dispatcher leaves out the last inputs if they are None.
            let group =
                (position < arguments.len()).then(|| arguments.get_item(position)).transpose()?;
            input_counts.push(group.map_or(ABSENT, |group| flatten(group, &mut inputs)));
        }
        for input in &inputs {
            wanted.push(
                !input.is_none() && input.getattr(intern!(py, "requires_grad"))?.is_truthy()?,
            );
        }
        if !(wanted.contains(&true) && torch.is_grad_enabled(py)?) {
            return match keys {
                None => rule.kernel.get().run(arguments, false),
                Some(keys) => Ok(rule.detours.call_method1(py, "redispatch", (keys, arguments))?),
            };
        }
        if signature.parameters().iter().any(|parameter| parameter.is_written) {
            return Err(rule.error("an input requires a gradient, but an in-place op has none; use the form that is not in place, or `torch.no_grad`").into());
        }
        let (rule, arguments) = (this.clone().unbind(), arguments.clone().unbind());
        let pending =
            Pending { rule, keys, arguments, wanted, input_counts, output_counts: OnceLock::new() };
        Ok(apply(&Bound::new(py, pending)?, inputs)?)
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
        let (signature, arguments) = (rule.kernel.get().signature(), pending.arguments.bind(py));
        let result = match &pending.keys {
            None => rule.kernel.get().run(arguments, false)?,
            Some(keys) => rule.detours.call_method1(py, "redispatch_in_node", (keys, arguments))?,
        };
        let (mut outputs, mut counts, result) =
            (Few::new(), pending.input_counts.clone(), result.into_bound(py));
        match result.cast_exact::<PyTuple>() {
            Ok(groups) => counts.extend(groups.iter().map(|group| flatten(group, &mut outputs))),
            Err(_) => counts.push(flatten(result, &mut outputs)),
        }
        pending
            .output_counts
            .get_or_init(|| Few::from_slice(&counts[pending.input_counts.len()..]));

        let plan = rule
            .plans
            .of(signature, &Form { arguments, counts: &counts, wanted: &pending.wanted })?;
        let (mut saved, mut descriptions) = (Few::new(), Vec::new());
        for (fate, tensor) in zip(&plan.fates, inputs.iter().chain(outputs.iter().cloned())) {
            match fate {
                Fate::Saved => saved.push(tensor),
                Fate::Described => descriptions.push(description(&tensor)?.unbind()),
                Fate::LikeSeed => {}
            }
        }
        let random_seed =
            signature.is_random.then(|| arguments.get_item(0).map(Bound::unbind)).transpose()?;
        let (rule, is_plain) = (pending.rule.clone_ref(py), pending.keys.is_none());
        context.setattr(
            intern!(py, "record"),
            Record { rule, plan, is_plain, random_seed, descriptions },
        )?;
        context.setattr(intern!(py, "to_save"), PyTuple::new(py, &saved)?)?;
        if outputs.len() > 1 {
            context.setattr(intern!(py, "materialize_grads"), false)?;
        }
        Ok(PyTuple::new(py, &outputs)?)
    }

    /// The `backward` of a node.
    #[staticmethod]
    #[pyo3(signature = (context, *seeds))]
    fn backward<'py>(
        context: &Object<'py>,
        seeds: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyTuple>> {
        let (py, torch) = (context.py(), Torch::get(context.py())?);
        let record = context.getattr(intern!(py, "record"))?;
        let record = record.cast_exact::<Record>().map_err(PyErr::from)?.get();
        let (rule, plan) = (record.rule.get(), &record.plan);
        let Some(gradient) = &rule.gradient else {
            return Err(rule.error("an input needs a gradient, but the op has no `backward`; add one to the spec, or `detach` the tensor").into());
        };

        // Under compiled autograd, this is a list.
        let saved = context.getattr(intern!(py, "saved_tensors"))?;
        let saved = &saved.cast::<PySequence>().map_err(PyErr::from)?.to_tuple()?;
        let is_plain = record.is_plain && stays_plain(torch, saved, seeds)?;
        let (mut tensors, mut saved, mut descriptions) =
            (Few::new(), saved.iter(), record.descriptions.iter());
        for fate in &plan.fates {
            tensors.push(match fate {
                Fate::Saved => saved.next(),
                Fate::Described => descriptions
                    .next()
                    .map(|it| rule.placeholder(it.bind(py), is_plain))
                    .transpose()?,
                Fate::LikeSeed => None,
            });
        }
        seeds.iter().for_each(|seed| tensors.push(Some(seed)));
        let (tensors, mut arguments) = (PyList::new(py, &tensors)?, Few::new());
        record.random_seed.iter().for_each(|seed| arguments.push(seed.bind(py)));
        arguments.push(tensors.as_any());
        plan.rest.iter().for_each(|argument| arguments.push(argument.bind(py)));
        let arguments = PyTuple::new(py, arguments)?;
        // A gradient is often a view of its seed. Only autograd itself may be given one.
        let found = match is_plain {
            true => gradient.get().run(&arguments, true)?,
            false => rule.detours.call_method1(py, "differentiate", arguments)?,
        };
        // The first input of the node is the pending call.
        let (mut found, mut all) =
            (found.bind(py).cast::<PyList>().map_err(PyErr::from)?.iter(), Few::from_iter([None]));
        plan.wanted
            .iter()
            .for_each(|&is_wanted| all.push(if is_wanted { found.next() } else { None }));
        Ok(PyTuple::new(py, &all)?)
    }
}

impl Rule {
    /// Whether a call with these dispatch keys is plain.
    #[inline]
    fn are_plain(&self, keys: &Object<'_>) -> PyResult<bool> {
        let bits = keys.call_method0(intern!(keys.py(), "raw_repr"))?;
        self.are_plain.bind(keys.py()).call1((bits,))?.is_truthy()
    }

    /// A tensor that stands for one that was not saved.
    fn placeholder<'py>(
        &self,
        description: &Bound<'py, PyTuple>,
        is_plain: bool,
    ) -> PyResult<Object<'py>> {
        let py = description.py();
        if is_plain {
            return Torch::get(py)?.placeholder(description);
        }
        self.detours.bind(py).call_method1("placeholder", description)
    }

    #[cold]
    fn error(&self, cause: &str) -> PyErr {
        Error::new_err(format!("{}: {cause}", self.name))
    }
}

/// Makes a call inside a new node, and gives its result.
#[inline(never)]
fn apply<'py>(pending: &Bound<'py, Pending>, mut inputs: Few<Object<'py>>) -> PyResult<Py<PyAny>> {
    let (py, Pending { rule, keys, output_counts, .. }) = (pending.py(), pending.get());
    inputs.insert(0, pending.clone().into_any());
    let inputs = PyTuple::new(py, &inputs)?;
    let outputs = match keys {
        None => rule.get().apply.call1(py, inputs)?,
        Some(_) => rule.get().detours.call_method1(py, "apply_under_transforms", inputs)?,
    };
    let mut outputs = outputs.bind(py).cast_exact::<PyTuple>()?.iter();
    let mut group = |&count: &i64| match count {
        ABSENT => Ok(py.None()),
        ONE => outputs.next().into_py_any(py),
        _ => Vec::from_iter(outputs.by_ref().take(len_of(count))).into_py_any(py),
    };
    match output_counts.get().map_or(&[][..], Few::as_slice) {
        [only] => group(only),
        several => PyTuple::new(py, several.iter().map(group).collect::<PyResult<Vec<_>>>()?)?
            .into_py_any(py),
    }
}

/// Whether the gradient of a plain call is plain too, and needs no node of its own. Asking for each tensor's dispatch
/// keys would take longer than a small gradient does.
fn stays_plain(
    torch: &Torch,
    saved: &Bound<'_, PyTuple>,
    seeds: &Bound<'_, PyTuple>,
) -> PyResult<bool> {
    let py = seeds.py();
    if torch.is_grad_enabled(py)?
        || torch.has_forward_mode(py)?
        || torch.native(py).call_method0(intern!(py, "_len_torch_dispatch_stack"))?.is_truthy()?
        || torch.has_transforms(py)?
    {
        return Ok(false);
    }
    // A hook may have unpacked any kind of tensor.
    for tensor in seeds.iter_borrowed().chain(saved.iter_borrowed()).filter(|it| !it.is_none()) {
        if !torch.is_ordinary_tensor(&tensor)
            || tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?
        {
            return Ok(false);
        }
    }
    // A batch of seeds has no memory of its own, and nor has a sparse tensor or a lazy one of zeros.
    let has_memory =
        |seed: &Object<'_>| torch.describe(seed, |it, _, _| !it.data.is_null()).unwrap_or(false);
    Ok(seeds.iter_borrowed().all(|seed| seed.is_none() || has_memory(&seed)))
}

fn description<'py>(tensor: &Object<'py>) -> PyResult<Bound<'py, PyTuple>> {
    let py = tensor.py();
    let names = [intern!(py, "shape"), intern!(py, "dtype"), intern!(py, "device")];
    let [shape, dtype, device] = names.map(|name| tensor.getattr(name));
    PyTuple::new(py, [shape?, dtype?, device?])
}

/// Appends the items of `group` to `items`, and gives its count.
#[inline]
fn flatten<'py>(group: Object<'py>, items: &mut Few<Object<'py>>) -> i64 {
    match group.cast::<PyList>() {
        Ok(list) => {
            items.extend(list);
            list.len() as i64
        }
        Err(_) if group.is_none() => ABSENT,
        Err(_) => {
            items.push(group);
            ONE
        }
    }
}
