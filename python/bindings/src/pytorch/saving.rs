//! Which tensors of a call PyTorch saves for the backward pass, and which gradient that will ask for.

use std::iter::{repeat_n, zip};
use std::sync::Arc;

use opwright_runtime::dispatch::{Backward, SavedArgument};
use opwright_runtime::kernel::erased::Group;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::api::Torch;
use super::gradient::{ABSENT, len_of};
use super::key::{Few, Key};
use super::recent::Recent;
use super::task::Signature;

/// A call that has been made, apart from its tensors.
pub(super) struct Form<'a, 'py> {
    pub(super) arguments: &'a Bound<'py, PyTuple>,
    /// The count of each input, and then of each output.
    pub(super) counts: &'a [i64],
    /// Whether each input tensor requires a gradient.
    pub(super) wanted: &'a [bool],
}

/// What a node does for every call of one form.
pub(super) struct Plan {
    /// What becomes of each input tensor, and then of each output tensor that the gradient op takes.
    pub(super) fates: Few<Fate>,
    pub(super) wanted: Few<bool>,
    /// The arguments of the gradient op that follow its tensors.
    pub(super) rest: Vec<Py<PyAny>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Saved,
    /// The gradient needs only its shape, dtype and device.
    Described,
    /// It is the only output, so it has a seed, which tells all that is needed.
    LikeSeed,
}

/// The plans of one op.
#[derive(Default)]
pub(super) struct Plans(Recent<Arc<Plan>>);

impl Plans {
    #[inline]
    pub(super) fn of(&self, signature: &Signature, form: &Form<'_, '_>) -> PyResult<Arc<Plan>> {
        let (torch, mut key) = (Torch::get(form.arguments.py())?, Key::default());
        form.counts.iter().for_each(|&count| key.words.push(count as u64));
        form.wanted.iter().for_each(|&is_wanted| key.words.push(is_wanted.into()));
        for position in signature.input_positions().end..form.arguments.len() {
            // An attribute may be a symbol.
            if !key.add(torch, &*form.arguments.get_borrowed_item(position)?, |_, _| Ok(false))? {
                return Plan::new(signature, form, false);
            }
        }
        if let Some(plan) = self.0.get(&key) {
            return Ok(plan);
        }
        Plan::new(signature, form, true).inspect(|plan| self.0.insert(&key, plan.clone()))
    }
}

impl Plan {
    #[cold]
    fn new(
        signature: &Signature,
        form: &Form<'_, '_>,
        has_known_attrs: bool,
    ) -> PyResult<Arc<Self>> {
        let Form { arguments, counts, wanted } = *form;
        let (py, mut rest) =
            (arguments.py(), arguments.iter().skip(signature.input_positions().end));
        let (fates, counts, mut orders) = if signature.is_gradient {
            let [counts, orders] =
                [rest.next(), rest.next()].map(|it| it.expect("the kernel has read it"));
            (repeat_n(Fate::Saved, wanted.len()).collect(), counts, orders.extract()?)
        } else {
            (
                fates(signature, form, has_known_attrs),
                PyList::new(py, counts)?.into_any(),
                Vec::<bool>::new(),
            )
        };
        orders.extend(wanted);
        let rest = [counts, PyList::new(py, orders)?.into_any()].into_iter().chain(rest);
        Ok(Arc::new(Self { fates, wanted: wanted.into(), rest: rest.map(Bound::unbind).collect() }))
    }
}

fn fates(signature: &Signature, form: &Form<'_, '_>, has_known_attrs: bool) -> Few<Fate> {
    let function = signature.function;
    let (inputs, outputs) = form.counts.split_at(function.inputs.len());
    let derived = has_known_attrs.then(|| derived_reads(signature, form)).flatten();
    let is_read = |tensor| match (function.gradient(), &derived, tensor) {
        (_, Some(is_read), SavedArgument::Input(index)) => is_read[index],
        (Some(backward), ..) => backward.reads(function.op, tensor),
        // Without a `backward` or a kernel, the op runs again.
        (None, ..) => function.op.is_none() && matches!(tensor, SavedArgument::Input(_)),
    };
    let fate = |tensor| match tensor {
        _ if is_read(tensor) => Fate::Saved,
        SavedArgument::Output(_) if owners(outputs).count() == 1 => Fate::LikeSeed,
        _ => Fate::Described,
    };
    owners(inputs)
        .map(SavedArgument::Input)
        .chain(owners(outputs).map(SavedArgument::Output))
        .map(fate)
        .collect()
}

/// For each input of an op with a derived gradient, whether this call's reads it. If the call has no gradient, this is
/// `None`, and the backward pass says why.
fn derived_reads(signature: &Signature, form: &Form<'_, '_>) -> Option<Vec<bool>> {
    let op = signature.function.op.filter(|op| matches!(op.gradient(), Some(Backward::Derive)))?;
    // The inputs of such an op are no lists.
    let mut flags = form.wanted.iter();
    let group = |&count: &i64| {
        if count == ABSENT { Group::Absent } else { Group::One(flags.next() == Some(&true)) }
    };
    let wanted: Vec<_> = form.counts[..signature.function.inputs.len()].iter().map(group).collect();
    let attrs = form.arguments.iter().skip(signature.input_positions().end);
    op.derived_reads(&wanted, &signature.read_attrs(form.arguments.py(), attrs).ok()?).ok()
}

/// The index of the group that each item is in.
fn owners(counts: &[i64]) -> impl Iterator<Item = usize> {
    zip(0.., counts).flat_map(|(group, &count)| repeat_n(group, len_of(count)))
}
