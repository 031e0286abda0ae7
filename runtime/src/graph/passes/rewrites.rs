//! Applies the registered rewrites: each replaces a call by other ops, or a `fuses` pattern by the op that declares it.

use std::collections::HashMap;
use std::iter::zip;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use linkme::distributed_slice;

use super::patterns::Fusion;
use super::{dce, growth};
use crate::dispatch::Op;
use crate::error::{Error, Result};
use crate::graph::capture;
use crate::graph::ir::{Buffers, CapturedCall, Graph, Home, Node, Operand};
use crate::graph::uses::Uses;
use crate::kernel::erased::{FromAttr, Group};
use crate::tensor::Tensor;

/// Every graph rewrite that any crate of the program has registered, as the linker gathers them.
#[distributed_slice]
pub static REWRITES: [Rewrite];

/// Makes a [`Rewrite`](crate::graph::Rewrite) known to the program.
#[macro_export]
macro_rules! register_rewrite {
    ($rewrite:expr) => {
        const _: () = {
            #[$crate::generated::linkme::distributed_slice($crate::graph::REWRITES)]
            #[linkme(crate = $crate::generated::linkme)]
            static REWRITE: $crate::graph::Rewrite = $rewrite;
        };
    };
}

/// A rule by which a graph may replace the calls of one op. Name it in [`register_rewrite!`](crate::register_rewrite).
///
/// The rule's function sees one call, and computes the same result with other ops, or gives `None` to leave the call.
/// The result is not used if it has another shape, dtype or place, or would fall back to the CPU.
#[derive(Debug)]
pub struct Rewrite {
    op: &'static Op,
    phase: Phase,
    rule: Rule,
}

type Function = fn(Site<'_>) -> Result<Option<Tensor>>;

#[derive(Debug)]
enum Rule {
    Function(Function),
    Fusion(&'static Fusion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    BeforeFusion,
    Fusion,
    AfterFusion,
}

impl Rewrite {
    /// Makes a rewrite of the calls of `op` that runs before `fuses` patterns are matched, so they see its result.
    pub const fn before_fusion(op: &'static Op, function: Function) -> Self {
        Self { op, phase: Phase::BeforeFusion, rule: Rule::Function(function) }
    }

    /// Makes a rewrite of the calls of `op` that no `fuses` pattern has absorbed, for example to pack their weights.
    pub const fn after_fusion(op: &'static Op, function: Function) -> Self {
        Self { op, phase: Phase::AfterFusion, rule: Rule::Function(function) }
    }

    #[doc(hidden)]
    pub const fn fusion(fusion: &'static Fusion) -> Self {
        Self { op: fusion.root(), phase: Phase::Fusion, rule: Rule::Fusion(fusion) }
    }

    fn attempt<'a>(&self, site: Site<'a>) -> Result<Option<Replacement<'a>>> {
        let found = match self.rule {
            Rule::Function(function) => {
                let result = function(site).map_err(|error| error.in_op(self.op.name()))?;
                result.map(|it| Replacement { results: vec![it], inner: Vec::new() })
            }
            Rule::Fusion(fusion) => fusion.replace(site),
        };
        let Some(mut found) = found else { return Ok(None) };
        for result in found.results.iter_mut().chain(found.inner.iter_mut().map(|it| &mut it.0)) {
            *result = capture::operand(result)?;
        }
        Ok(Some(found))
    }
}

/// What a rewrite has computed in place of a call.
#[derive(Default)]
pub(super) struct Replacement<'a> {
    /// The call's first outputs.
    pub(super) results: Vec<Tensor>,
    /// The only output of each earlier call that is replaced along with it.
    pub(super) inner: Vec<(Tensor, Site<'a>)>,
}

impl<'a> Replacement<'a> {
    /// Each new tensor, beside the output that it stands for.
    fn pairs(&self, site: Site<'a>) -> Vec<(Tensor, &'a Tensor)> {
        let inner = self.inner.iter().flat_map(|(result, call)| zip([result], call.node.writes()));
        let pairs = zip(&self.results, site.node.writes()).chain(inner);
        pairs.map(|(result, output)| (result.clone(), output)).collect()
    }
}

/// A call in a graph, as a [`Rewrite`] sees it.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    nodes: &'a [Node],
    uses: &'a Uses,
    /// The index of the node that is being replaced. `node` is that one, or an earlier one that `producer` has reached.
    /// The replacement runs at this index, so an earlier node can be absorbed only if it could move here.
    root: usize,
    /// The index of `node`.
    position: usize,
    pub(super) node: &'a Node,
    pub(super) call: &'a CapturedCall,
}

impl<'a> Site<'a> {
    /// The op's input of this number, to call other ops on. It is an error if the input is absent or a list.
    pub fn input(&self, index: usize) -> Result<&'a Tensor> {
        self.optional_input(index).ok_or_else(|| {
            Error::faulty(format!("a rewrite asks for input {index}, which is not one tensor"))
        })
    }

    /// The op's input of this number, or `None` if that is absent or a list.
    pub fn optional_input(&self, index: usize) -> Option<&'a Tensor> {
        if let Group::One(tensor) = self.node.inputs.get(index)? { Some(tensor) } else { None }
    }

    /// The op's attribute of this number, in the type that a general kernel takes it in.
    pub fn attr<T: FromAttr<'a>>(&self, index: usize) -> Result<T> {
        self.call.attrs.get(index).and_then(T::from_attr).ok_or_else(|| {
            let name = std::any::type_name::<T>();
            Error::faulty(format!("a rewrite asks for attribute {index}, which is no {name}"))
        })
    }

    /// The call that produces this call's input `index`, if that is a call of `op` whose results nothing else reads.
    pub fn producer(&self, index: usize, op: &Op) -> Option<Self> {
        let operand = self.optional_input(index)?;
        let (position, node) = self.uses.producer(self.nodes, operand)?;
        let call = node.call().filter(|call| ptr::eq(call.op, op))?;
        let reads: usize = node.writes().map(|output| self.uses.users(output).reads()).sum();
        let is_first = node.writes().next().is_some_and(|first| first.is_same(operand));
        let is_free = reads == 1 && is_first && self.uses.can_move(node, position, self.root);
        is_free.then_some(Self { position, node, call, ..*self })
    }

    /// Whether this is a call of `op`.
    pub fn is(&self, op: &Op) -> bool {
        ptr::eq(self.call.op, op)
    }

    /// As [`Site::producer`], whatever else reads the result. If something does, that call stays in the graph, so its
    /// work is done twice.
    pub fn source(&self, index: usize, op: &Op) -> Option<Self> {
        let (position, node) = self.uses.producer(self.nodes, self.optional_input(index)?)?;
        let call = node.call().filter(|call| ptr::eq(call.op, op) && node.writes().count() == 1)?;
        self.uses.can_move(node, position, self.root).then_some(Self {
            position,
            node,
            call,
            ..*self
        })
    }

    /// The calls that read this call's input `index` as their own input of that number, with this one among them, in
    /// order. It lists only those that could all run where the first does, since their inputs never change and are there by
    /// then. So if a rewrite replaces each by one call that computes all their results, those calls merge.
    pub fn siblings(&self, index: usize) -> Vec<Self> {
        let Some(shared) = self.optional_input(index) else { return Vec::new() };
        let mut positions = self.uses.users(shared).readers.to_vec();
        positions.dedup();
        let is_ready = |operand: &Tensor| {
            let producer = self.uses.users(operand).producer;
            self.uses.is_stable(operand) && producer.is_none_or(|it| it < positions[0])
        };
        let sibling = |&position: &usize| {
            let node = &self.nodes[position];
            let site = Self { position, node, call: node.call()?, ..*self };
            let fits = site.optional_input(index).is_some_and(|it| it.is_same(shared))
                && self.uses.are_in_one_block(position, self.root)
                && self.uses.is_pure(node)
                && node.reads().all(is_ready);
            fits.then_some(site)
        };
        positions.iter().filter_map(sibling).collect()
    }

    /// Whether the call's result is read only by one call of `op`.
    pub fn feeds(&self, op: &Op) -> bool {
        let mut users = self.node.writes().map(|output| self.uses.users(output));
        let is_of_op =
            |&reader: &usize| self.nodes[reader].call().is_some_and(|it| ptr::eq(it.op, op));
        users.all(|users| users.reads() == 1 && users.readers.iter().any(is_of_op))
    }

    /// As [`Site::producer`], for a call with one output, which the nodes after the replaced one may read too.
    pub(super) fn shared_producer(&self, index: usize, op: &Op) -> Option<Self> {
        let operand = self.optional_input(index)?;
        let (position, node) = self.uses.producer(self.nodes, operand)?;
        let call = node.call().filter(|call| ptr::eq(call.op, op) && node.writes().count() == 1)?;
        let mut readers = self.uses.users(operand).readers.iter();
        let is_free = readers.all(|&reader| reader == self.position || reader > self.root)
            && self.uses.can_move(node, position, self.root);
        is_free.then_some(Self { position, node, call, ..*self })
    }
}

impl PartialEq for Site<'_> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.node, other.node)
    }
}

impl fmt::Debug for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} with {:?}", self.node.name(), self.node.inputs, self.call.attrs)
    }
}

pub(super) fn apply(graph: &mut Graph, phase: Phase) -> Result<()> {
    let mut rewrites: HashMap<_, Vec<_>> = HashMap::new();
    for rewrite in REWRITES.iter().filter(|it| it.phase == phase) {
        rewrites.entry(ptr::from_ref(rewrite.op)).or_default().push(rewrite);
    }
    for candidates in rewrites.values_mut() {
        candidates.sort_by_key(|it| {
            if let Rule::Fusion(fusion) = it.rule { Some(fusion.precedence()) } else { None }
        });
    }
    let uses = Uses::of(graph);
    let oversized = growth::oversized(graph, &uses).into_iter().enumerate();
    let constants: Arc<[_]> = oversized
        .map(|(number, is_oversized)| uses.buffer(number).is_constant && !is_oversized)
        .collect();

    // A replaced call may also be absorbed by a later call's pattern. Its replacement is then dead, and DCE drops it.
    let (nodes, mut replacements) = (&graph.nodes, HashMap::new());
    for (root, node) in nodes.iter().enumerate() {
        let Some(call) = node.call() else { continue };
        let candidates = rewrites.get(&ptr::from_ref(call.op)).filter(|_| uses.is_pure(node));
        for rewrite in candidates.into_iter().flatten() {
            let (site, first_new) = (
                Site { nodes, uses: &uses, root, position: root, node, call },
                graph.buffers.len(),
            );
            let (mut added, results) = capture::addition(&mut graph.buffers, &constants, || {
                call.choice.policy.scope(|| rewrite.attempt(site))
            });
            if let Some(found) = results?.filter(|found| can_stand_in(site, &added, found)) {
                graph.buffers.0[first_new..].iter_mut().for_each(|it| it.is_from_rewrite = true);
                deliver(&graph.buffers, first_new, &mut added, found.pairs(site));
                replacements.insert(root, added);
                replacements
                    .extend(found.inner.iter().map(|(_, call)| (call.position, Vec::new())));
                break;
            }
        }
    }
    if replacements.is_empty() {
        return Ok(());
    }
    let room = Vec::with_capacity(nodes.len() + replacements.values().map(Vec::len).sum::<usize>());
    for (index, node) in mem::replace(&mut graph.nodes, room).into_iter().enumerate() {
        match replacements.remove(&index) {
            Some(added) => graph.nodes.extend(added),
            None => graph.nodes.push(node),
        }
    }
    dce::eliminate(graph);
    Ok(())
}

fn can_stand_in<'a>(site: Site<'a>, added: &[Node], found: &Replacement<'a>) -> bool {
    let falls_back = |node: &Node| node.call().is_some_and(|call| call.choice.falls_back());
    let mut others = site.node.writes().skip(found.results.len());
    found.pairs(site).iter().all(|(new, old)| (new.meta(), new.site()) == (old.meta(), old.site()))
        && others.all(|output| site.uses.users(output).reads() == 0)
        && !added.iter().any(falls_back)
}

/// Makes a rewrite's new nodes, `added`, write each result to the replaced call's output, through a copy if need be.
fn deliver(
    buffers: &Buffers,
    first_new: usize,
    added: &mut Vec<Node>,
    mut pairs: Vec<(Tensor, &Tensor)>,
) {
    while let Some((result, output)) = pairs.pop() {
        let is_own = result.buffer() >= first_new
            && matches!(buffers.home(&result), Home::Arena)
            && pairs.iter().all(|other| !other.0.is_shared_with(&result));
        if is_own && result.is_whole() && result.lies_like(output) {
            let redirect = |operand: &Tensor| {
                operand.is_shared_with(&result).then(|| operand.rebased(output.known_holder(), 0))
            };
            added.iter_mut().for_each(|node| node.change_all(redirect));
        } else {
            added.push(Node::copy(result, output.clone()));
        }
    }
}
