//! Fusion of generated kernels: joins element-wise calls, casts and row kernels over the same rows, the *links*, into
//! one kernel, which stores only the values that something else reads.

use std::collections::HashMap;
use std::iter::zip;
use std::mem;
use std::sync::Arc;

use crate::dispatch::rows::element_dims;
use crate::dtype::DType;
use crate::graph::ir::{Action, Fused, Graph, Node, Operand};
use crate::graph::uses::Uses;
use crate::kernel::erased::{Group, Port};
use crate::kernel::interpreter;
use crate::kernel::program::Program;
use crate::math::formula::Builder;
use crate::math::{Operation, Role, Step};
use crate::shape::{Dims, RowAxes};
use crate::tensor::Tensor;

/// The most links and inputs of a fused kernel. With more, a GPU needs too many registers and parameters to gain much.
const MAX_LINKS: usize = 32;
const MAX_INPUTS: usize = 10;

/// A node that can be fused, as a program.
pub(super) struct Link<'a> {
    pub(super) node: &'a Node,
    pub(super) program: Program,
    /// The tensors of the program's inputs.
    pub(super) inputs: Vec<&'a Tensor>,
    /// The dims of all the elements that it computes.
    dims: Dims,
}

/// The links gathered so far for one kernel, from its last backwards.
#[derive(Default)]
struct Members {
    nodes: Vec<usize>,
    /// An upper bound on the number of inputs that the fused kernel would take, to keep that within `MAX_INPUTS`.
    inputs: usize,
    row_axes: Option<RowAxes>,
}

struct Grouping<'a> {
    uses: &'a Uses,
    links: Vec<Option<Link<'a>>>,
    /// For each link, the last node of its group.
    ends: Vec<Option<usize>>,
    groups: HashMap<usize, Members>,
}

pub(super) fn fuse_kernels(graph: &mut Graph) {
    let (uses, nodes) = (Uses::of(graph), mem::take(&mut graph.nodes));
    let (links, ends) = (nodes.iter().map(Link::of).collect(), vec![None; nodes.len()]);
    let mut grouping = Grouping { uses: &uses, links, ends, groups: HashMap::new() };
    (0..nodes.len()).rev().for_each(|index| grouping.place(index));
    for (index, node) in nodes.iter().enumerate() {
        let members = grouping.ends[index].map_or(&[][..], |last| &grouping.groups[&last].nodes);
        if members.len() < 2 || members.iter().all(|&member| nodes[member].call().is_none()) {
            graph.nodes.push(node.clone());
        } else if grouping.ends[index] == Some(index) {
            graph.nodes.push(grouping.fuse(index));
        }
    }
}

impl<'a> Link<'a> {
    pub(super) fn of(node: &'a Node) -> Option<Self> {
        if node.has_effects() || node.is_fixed() || node.reads().next().is_none() {
            return None;
        }
        let (program, inputs) = match (node.call(), node.as_copy()) {
            (Some(call), _) if call.has_work && call.choice.kernel.is_generated() => {
                let groups = call.op.kernel_inputs().into_iter().map(|input| &node.inputs[input]);
                let dims: Vec<_> = groups.clone().map(|it| it.as_ref().map(Tensor::dims)).collect();
                let program = call.op.program(call.choice.kernel, &call.attrs, &dims).ok()?;
                let is_fast =
                    call.choice.runs_as_formula() || interpreter::is_fast(&program.formula);
                is_fast.then(|| (program, groups.flat_map(Group::items).collect()))?
            }
            (_, Some((source, target))) if is_cast(source, target) => {
                (cast(source.dtype()), vec![source])
            }
            _ if let Action::Fused(fused) = &node.action => {
                (Program::clone(&fused.program), node.reads().collect())
            }
            _ => return None,
        };
        let reads = zip(&program.inputs, &inputs).map(|(input, tensor)| (input.0, tensor.dims()));
        let writes = zip(&program.outputs, node.writes()).map(|(&port, it)| (port, it.dims()));
        let dims = element_dims(reads.chain(writes), program.row_axes).ok()?;
        Some(Self { node, program, inputs, dims })
    }

    fn outputs(&self) -> impl Iterator<Item = (Port, &'a Tensor)> {
        zip(self.program.outputs.iter().copied(), self.node.writes())
    }

    /// Whether this link could take `output`, which another gives through `port`, without reading it from memory.
    fn can_take(&self, output: &Tensor, port: Port, row_axes: Option<RowAxes>) -> bool {
        let is_wired = |own: Port| match (port.role, own.role) {
            _ if own.parts != port.parts => false,
            (Role::Element, Role::Element) | (Role::Row, Role::Row) => true,
            (Role::Row, Role::Element) => row_axes.is_some_and(RowAxes::are_kept),
            _ => false,
        };
        zip(&self.program.inputs, &self.inputs).all(|(&(own, _), input)| {
            !input.is_shared_with(output) || input.is_same(output) && is_wired(own)
        })
    }
}

/// Whether a copy changes nothing but the dtype.
fn is_cast(source: &Tensor, target: &Tensor) -> bool {
    source.dtype() != target.dtype()
        && target.numel() > 0
        && target.is_whole()
        && !source.is_shared_with(target)
        && (source.dims(), source.site()) == (target.dims(), target.site())
        && source.has_strides(target.strides())
}

/// The program of a cast, which only reads its input. The store does the rest.
fn cast(from: DType) -> Program {
    let mut builder = Builder::default();
    let value = builder.push(Operation::Input(0), from.compute(), true);
    builder.output(value);
    let (inputs, outputs) = (vec![(Port::ELEMENT, "x")], vec![Port::ELEMENT]);
    Program { formula: builder.finish(), inputs, outputs, row_axes: None }
}

impl Grouping<'_> {
    fn link(&self, index: usize) -> &Link<'_> {
        self.links[index].as_ref().expect("a member is a link")
    }

    /// Adds node `index`, if it is a link, to the group of its first reader, or else starts a group with it.
    fn place(&mut self, index: usize) {
        let Some(link) = &self.links[index] else { return };
        let readers = link.node.writes().flat_map(|output| &self.uses.users(output).readers);
        let last = readers.min().and_then(|&reader| self.ends[reader]);
        let joined = last.filter(|&last| last > index && self.can_join(index, last));
        let members = self.groups.entry(*self.ends[index].insert(joined.unwrap_or(index)));
        let members = members.or_default();
        members.nodes.push(index);
        members.inputs += link.inputs.len() - usize::from(joined.is_some());
        members.row_axes = members.row_axes.or(link.program.row_axes);
    }

    fn can_join(&self, index: usize, last: usize) -> bool {
        let (link, end, members) = (self.link(index), self.link(last), &self.groups[&last]);
        let row_axes = members.row_axes.or(link.program.row_axes);
        let has_room =
            members.nodes.len() < MAX_LINKS && members.inputs + link.inputs.len() <= MAX_INPUTS + 1;
        // A link that was broadcast would compute each of its elements many times.
        let has_same_elements = link.dims == end.dims
            && link.node.writes().all(|it| end.node.writes().all(|own| own.site() == it.site()))
            && link.program.row_axes.is_none_or(|axes| row_axes == Some(axes));
        let is_delivered = link.outputs().all(|(port, output)| {
            let mut readers = self.uses.users(output).readers.iter();
            let is_in_time = readers.all(|&reader| match self.ends[reader] == Some(last) {
                true => self.link(reader).can_take(output, port, row_axes),
                false => reader > last,
            });
            // Element-wise kernels with one output each can overwrite their inputs, and run on streams of their own.
            is_in_time && (row_axes.is_some() || !self.is_stored(output, last))
        });
        // A row kernel reads its rows more than once, so it must not write over them.
        let overwrites = !self.uses.is_pure(end.node) && row_axes.is_some();
        has_room
            && has_same_elements
            && is_delivered
            && !overwrites
            && self.uses.can_move(link.node, index, last)
    }

    /// Whether something outside the group that ends at `last` reads `output`.
    fn is_stored(&self, output: &Tensor, last: usize) -> bool {
        let users = self.uses.users(output);
        users.is_output || users.readers.iter().any(|&reader| self.ends[reader] != Some(last))
    }

    /// Joins the group that ends at `last` into one node.
    fn fuse(&self, last: usize) -> Node {
        let Members { nodes, row_axes, .. } = &self.groups[&last];
        let mut builder = Builder::default();
        let (mut inputs, mut tensors) = (Vec::<(Port, &str)>::new(), Vec::<&Tensor>::new());
        let (mut outputs, mut stored) = (Vec::new(), Vec::new());
        // Each tensor that a link gives, with the steps of its parts.
        let mut computed: Vec<(&Tensor, Vec<usize>)> = Vec::new();
        for (index, link) in nodes.iter().rev().map(|&index| (index, self.link(index))) {
            let mut wires = Vec::new();
            for (&input, &tensor) in zip(&link.program.inputs, &link.inputs) {
                if let Some((_, parts)) = computed.iter().find(|it| it.0.is_shared_with(tensor)) {
                    wires.extend(parts.iter().map(|&step| Operation::Cast(tensor.dtype(), step)));
                    continue;
                }
                let is_it = |(own, known): (&(Port, _), &&Tensor)| {
                    own.0 == input.0 && known.is_same(tensor)
                };
                let at = zip(&inputs, &tensors).position(is_it).unwrap_or_else(|| {
                    inputs.push(input);
                    tensors.push(tensor);
                    inputs.len() - 1
                });
                let first: usize = inputs[..at].iter().map(|it| it.0.parts).sum();
                wires.extend((first..first + input.0.parts).map(Operation::Input));
            }
            // A value is rounded to its tensor's dtype, as it would be without fusion.
            let wire = |builder: &mut Builder, input: usize, step: Step| match wires[input] {
                Operation::Cast(dtype, value) => builder.cast(value, dtype, step.dtype),
                read => builder.push(read, step.dtype, step.varies),
            };
            let mut results = builder.splice(&link.program.formula, wire).into_iter();
            for (port, tensor) in link.outputs() {
                let parts: Vec<_> = results.by_ref().take(port.parts).collect();
                if index == last || self.is_stored(tensor, last) {
                    parts.iter().for_each(|&step| builder.output(step));
                    outputs.push(port);
                    stored.push(Group::One(tensor.clone()));
                }
                computed.push((tensor, parts));
            }
        }

        let members = || nodes.iter().rev().map(|&index| self.link(index).node);
        let choices = members().filter_map(Node::call).map(|call| call.choice);
        let choice =
            choices.max_by_key(|it| !it.kernel.is_elementwise()).expect("a link is a call");
        let program = Program { formula: builder.finish(), inputs, outputs, row_axes: *row_axes };
        let fused =
            Fused { program: program.into(), links: members().map(Node::name).collect(), choice };
        let inputs = tensors.into_iter().cloned().map(Group::One).collect();
        Node { action: Action::Fused(Arc::new(fused)), inputs, outputs: stored.into() }
    }
}
