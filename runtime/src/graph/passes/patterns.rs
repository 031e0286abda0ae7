//! Finds the nested calls that an op's `fuses` entry in the spec describes, so that one call of it can replace them.

use std::cmp::Reverse;
use std::iter::zip;

use super::rewrites::Site;
use crate::dispatch::{Flag, Input, Op};
use crate::error::{Error, Result};
use crate::graph::ir::Operand;
use crate::kernel::erased::{Absent, Arguments, Attr, Group, Groups};
use crate::math::{Function, Operation};
use crate::tensor::Tensor;

/// A fused op: one whose spec has `fuses`, a pattern of calls that a graph may replace by one call of this op.
#[derive(Debug)]
pub struct Fusion {
    /// The op's name.
    pub name: &'static str,
    /// The calls that the op replaces. The root is always a [`Pattern::Call`].
    pub pattern: Pattern,
    /// How many inputs and attributes the op has.
    pub counts: (usize, usize),
    /// Calls the fused op. It takes all of the op's inputs, but only the attributes that occur in the pattern.
    pub call: fn(Arguments<'_, Tensor>) -> Result<Groups<Tensor>>,
}

/// A node of the tree of calls that an op's `fuses` entry describes: a call, or one of a call's arguments.
#[derive(Debug)]
pub enum Pattern {
    /// A call of this op. Arguments that are left out at the end must be absent, or have their defaults.
    Call(&'static Op, &'static [Pattern]),
    /// Matches any tensor, which becomes the fused op's input of this number.
    Input(usize),
    /// Matches any value, which becomes the fused op's attribute of this number.
    Attr(usize),
    /// Matches only this value, converted to the attribute's type.
    Literal(fn() -> Attr<'static>),
    /// Matches an absent tensor, an unset attribute or an empty list.
    Nothing,
}

/// The tensors and attribute values that a pattern has matched, indexed as the fused op's inputs and attributes are.
#[derive(Clone)]
struct Bindings<'a> {
    inputs: Vec<Option<&'a Group<Tensor>>>,
    attrs: Vec<Option<&'a Attr<'static>>>,
}

impl Fusion {
    pub(super) const fn root(&self) -> &'static Op {
        let Pattern::Call(op, _) = self.pattern else { panic!("a pattern is a call") };
        op
    }

    /// The key to order fusions by: the pattern with most calls first, then by name, so that link order never matters.
    pub(super) fn precedence(&self) -> (Reverse<usize>, &'static str) {
        (Reverse(self.pattern.calls()), self.name)
    }

    /// Calls the fused op and returns its results, if the pattern matches `site` and the op accepts the matched
    /// arguments.
    pub(super) fn replace(&self, site: Site<'_>) -> Option<Vec<Tensor>> {
        let blank =
            Bindings { inputs: vec![None; self.counts.0], attrs: vec![None; self.counts.1] };
        self.pattern.matches(site, blank).into_iter().find_map(|Bindings { inputs, attrs }| {
            let inputs = inputs.into_iter().map(|group| group.cloned().unwrap_or_default());
            let attrs: Vec<_> = attrs.into_iter().flatten().collect();
            let results = (self.call)(Arguments::new(&Vec::from_iter(inputs), &attrs)).ok()?;
            Some(results.into_iter().flat_map(Group::into_items).collect())
        })
    }
}

impl Pattern {
    fn calls(&self) -> usize {
        let Self::Call(_, arguments) = self else { return 0 };
        1 + arguments.iter().map(Self::calls).sum::<usize>()
    }

    /// Returns the bindings of each way in which this pattern matches `site`. Both must be calls of one op.
    fn matches<'a>(&self, site: Site<'a>, mut bindings: Bindings<'a>) -> Vec<Bindings<'a>> {
        let Self::Call(op, arguments) = self else { return Vec::new() };
        let count = site.node.inputs.len();
        let (tensors, attrs) = arguments.split_at(count.min(arguments.len()));
        let Some((named, others)) = site.call.attrs.split_at_checked(attrs.len()) else {
            return Vec::new();
        };
        if !(op.blank_attrs)().ends_with(others)
            || !zip(attrs, named).all(|(pattern, attr)| pattern.binds(attr, &mut bindings))
        {
            return Vec::new();
        }
        let in_order = |is_swapped: bool| {
            (0..count).fold(vec![bindings.clone()], |found, index| {
                let pattern = tensors.get(index).unwrap_or(&Self::Nothing);
                let input = index ^ usize::from(is_swapped);
                found.into_iter().flat_map(|it| pattern.matches_input(site, input, it)).collect()
            })
        };
        [false].into_iter().chain(commutes(site).then_some(true)).flat_map(in_order).collect()
    }

    fn matches_input<'a>(
        &self,
        site: Site<'a>,
        index: usize,
        mut bindings: Bindings<'a>,
    ) -> Vec<Bindings<'a>> {
        let group = &site.node.inputs[index];
        let is_match = match *self {
            Self::Call(op, _) => {
                let Some(inner) = site.producer(index, op) else { return Vec::new() };
                return self.matches(inner, bindings);
            }
            Self::Input(input) => {
                let (earlier, items) =
                    (bindings.inputs[input].get_or_insert(group).items(), group.items());
                earlier.len() == items.len()
                    && zip(earlier, items).all(|(a, b)| std::ptr::eq(a, b) || a.is_same(b))
            }
            Self::Nothing => group.items().is_empty(),
            Self::Attr(_) | Self::Literal(_) => false,
        };
        is_match.then_some(bindings).into_iter().collect()
    }

    fn binds<'a>(&self, attr: &'a Attr<'static>, bindings: &mut Bindings<'a>) -> bool {
        match *self {
            Self::Attr(index) => *bindings.attrs[index].get_or_insert(attr) == attr,
            _ => self.literal_like(attr).is_some_and(|it| it == *attr),
        }
    }

    /// Computes what the fused op should give, by making the pattern's calls one by one on that op's arguments.
    pub fn evaluate(
        &self,
        inputs: &[Group<Tensor>],
        attrs: &[Attr<'static>],
    ) -> Result<Groups<Tensor>> {
        let Self::Call(op, arguments) = self else {
            return Err(Error::invalid("the pattern is not a call"));
        };
        let (tensors, others) = arguments.split_at(op.input_count().min(arguments.len()));
        let tensor = |index: usize| match tensors.get(index) {
            Some(inner @ Self::Call(..)) => Ok(inner.evaluate(inputs, attrs)?.swap_remove(0)),
            Some(&Self::Input(input)) => Ok(inputs[input].clone()),
            _ => Ok(Group::Absent),
        };
        let tensors = (0..op.input_count()).map(tensor).collect::<Result<Vec<_>>>()?;
        let tensors = tensors.iter().map(|it| Input::prepare(it.as_ref(), Flag::SupportTransDtype));

        let mut values = (op.blank_attrs)();
        for (value, pattern) in values.iter_mut().zip(others) {
            let given = match *pattern {
                Self::Attr(index) => Some(attrs[index].clone()),
                _ => pattern.literal_like(value),
            };
            let name = op.name();
            let cause =
                || format!("the pattern gives `{name}` a value of another type than {value:?}");
            *value = given.ok_or_else(|| Error::faulty(cause()))?;
        }
        Ok(op.call(&Vec::from_iter(tensors), &values).run()?.into_groups())
    }

    /// Returns the attribute value that a `Literal` or `Nothing` pattern stands for, in the same type as `model`.
    fn literal_like(&self, model: &Attr<'static>) -> Option<Attr<'static>> {
        match self {
            Self::Literal(value) => value().in_type_of(model),
            Self::Nothing => Attr::Scalars(Vec::new().into()).in_type_of(model),
            Self::Call(..) | Self::Input(_) | Self::Attr(_) => None,
        }
    }
}

/// Whether the call is nothing but the sum or the product of its two inputs.
fn commutes(site: Site<'_>) -> bool {
    let kernel = site.call.choice.kernel;
    let is_candidate =
        kernel.is_elementwise() && site.node.inputs.len() == 2 && site.call.attrs.is_empty();
    is_candidate
        && kernel.formula(&[], Absent::default()).is_ok_and(|formula| {
            use Operation::{Apply, Input};
            let operations: Vec<_> = formula.steps.iter().map(|step| step.operation).collect();
            matches!(operations[..], [Input(_), Input(_), Apply(Function::Add | Function::Mul, _)])
                && formula.outputs == [2]
        })
}
