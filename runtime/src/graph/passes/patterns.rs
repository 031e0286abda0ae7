//! Finds the nested calls that an op's `fuses` entry in the spec describes, so that one call of it can replace them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::zip;

use super::rewrites::{Replacement, Site};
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
    /// Matches an inner call, whose result is also the fused op's output of this number. So later calls may read it.
    Output(usize, &'static Pattern),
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
    /// Each output that an inner call gives, and that call.
    outputs: Vec<(usize, Site<'a>)>,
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
    pub(super) fn replace<'a>(&self, site: Site<'a>) -> Option<Replacement<'a>> {
        let (inputs, attrs) = (vec![None; self.counts.0], vec![None; self.counts.1]);
        let found = self.pattern.matches(site, Bindings { inputs, attrs, outputs: Vec::new() });
        found.into_iter().find_map(|Bindings { inputs, attrs, outputs }| {
            let inputs = inputs.into_iter().map(|group| group.cloned().unwrap_or_default());
            let attrs: Vec<_> = attrs.into_iter().flatten().collect();
            let groups = (self.call)(Arguments::new(&Vec::from_iter(inputs), &attrs)).ok()?;
            let mut replacement = Replacement::default();
            for (output, group) in groups.into_iter().enumerate() {
                match outputs.iter().find(|it| it.0 == output) {
                    Some(&(_, call)) => replacement.inner.push((group.into_items().pop()?, call)),
                    None => replacement.results.extend(group.into_items()),
                }
            }
            // An output that the pattern does not have is dropped.
            replacement.results.truncate(site.node.writes().count());
            Some(replacement)
        })
    }

    /// Computes what the fused op should give, by making the pattern's calls one by one on that op's arguments. Outputs
    /// at the end that the pattern does not have are left out.
    pub fn evaluate(
        &self,
        inputs: &[Group<Tensor>],
        attrs: &[Attr<'static>],
    ) -> Result<Groups<Tensor>> {
        let (mut results, mut inner) = (self.pattern.evaluate(inputs, attrs)?, BTreeMap::new());
        self.pattern.find_outputs(&mut inner);
        for (output, call) in inner {
            results.insert(output, call.evaluate(inputs, attrs)?.swap_remove(0));
        }
        Ok(results)
    }
}

impl Pattern {
    fn calls(&self) -> usize {
        match self {
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::calls).sum::<usize>(),
            Self::Output(_, call) => call.calls(),
            _ => 0,
        }
    }

    fn find_outputs(&self, found: &mut BTreeMap<usize, &'static Self>) {
        match *self {
            Self::Call(_, arguments) => arguments.iter().for_each(|it| it.find_outputs(found)),
            Self::Output(output, call) => {
                found.insert(output, call);
                call.find_outputs(found);
            }
            _ => {}
        }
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
            Self::Output(output, call @ Self::Call(op, _)) => {
                let Some(inner) = site.shared_producer(index, op) else { return Vec::new() };
                match bindings.outputs.iter().find(|it| it.0 == output) {
                    Some((_, known)) => std::ptr::eq(known.node, inner.node),
                    None => {
                        bindings.outputs.push((output, inner));
                        return call.matches(inner, bindings);
                    }
                }
            }
            Self::Input(input) => {
                let (earlier, items) =
                    (bindings.inputs[input].get_or_insert(group).items(), group.items());
                earlier.len() == items.len()
                    && zip(earlier, items).all(|(a, b)| std::ptr::eq(a, b) || a.is_same(b))
            }
            Self::Nothing => group.items().is_empty(),
            Self::Output(..) | Self::Attr(_) | Self::Literal(_) => false,
        };
        is_match.then_some(bindings).into_iter().collect()
    }

    fn binds<'a>(&self, attr: &'a Attr<'static>, bindings: &mut Bindings<'a>) -> bool {
        match *self {
            Self::Attr(index) => *bindings.attrs[index].get_or_insert(attr) == attr,
            _ => self.literal_like(attr).is_some_and(|it| it == *attr),
        }
    }

    fn evaluate(
        &self,
        inputs: &[Group<Tensor>],
        attrs: &[Attr<'static>],
    ) -> Result<Groups<Tensor>> {
        let Self::Call(op, arguments) = self else {
            return Err(Error::invalid("the pattern is not a call"));
        };
        let (tensors, others) = arguments.split_at(op.input_count().min(arguments.len()));
        let tensor = |index: usize| match tensors.get(index) {
            Some(inner @ Self::Call(..) | &Self::Output(_, inner)) => {
                Ok(inner.evaluate(inputs, attrs)?.swap_remove(0))
            }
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
            Self::Call(..) | Self::Output(..) | Self::Input(_) | Self::Attr(_) => None,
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
