//! A graph: a flat list of nodes that read and write views of numbered buffers.
//!
//! An *operand* is a [`Tensor`] whose holder is a buffer's *placeholder*, a holder with no memory. Most buffers are
//! *pure*: one node writes all of it, and nothing changes it after that. Passes move only the nodes that write pure
//! buffers. Branches and loops are *marks* in the list, and the nodes between two marks are a basic block.

use std::sync::Arc;

use crate::dispatch::{Choice, Op};
use crate::dtype::DType;
use crate::kernel::Tier;
use crate::kernel::erased::{Attr, Group, Groups};
use crate::kernel::program::Program;
use crate::memory::Holder;
use crate::meta::Meta;
use crate::place::Place;
use crate::random::Generator;
use crate::ranks::{self, Collective};
use crate::shape::{Layout, Strides};
use crate::tensor::Tensor;

#[derive(Default)]
pub(super) struct Graph {
    pub(super) buffers: Buffers,
    pub(super) nodes: Vec<Node>,
    pub(super) inputs: Vec<Tensor>,
    pub(super) outputs: Vec<Tensor>,
    /// The holders that folded constants were computed from, each with its version then, to detect later writes.
    pub(super) baked: Vec<(Holder, u64)>,
}

#[derive(Default)]
pub(super) struct Buffers(pub(super) Vec<Buffer>);

pub(super) struct Buffer {
    pub(super) placeholder: Holder,
    pub(super) home: Home,
    /// Whether a rewrite has added the buffer, as it does for a packed weight.
    pub(super) is_from_rewrite: bool,
}

/// Where a buffer's bytes are while the graph runs.
pub(super) enum Home {
    Arena,
    /// The caller's input at this index. The buffer spans from the input's lowest byte in memory to its highest.
    Input(usize),
    Output(usize),
    /// All of a holder that the captured function used without getting it as an argument, such as a weight.
    Captured(Holder, Origin),
    /// A constant that was computed at compile time, and that several plans may share.
    Folded(Arc<Holder>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The captured function made the tensor from host values, so folding identifies it by its bytes, not its holder.
    Literal,
    /// The tensor existed before the capture, and counts as constant unless the graph writes it.
    Weight,
    /// The tensor has been seen to change between runs, so it is never folded.
    Variable,
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) action: Action,
    /// What the node reads: for a call, the op's inputs in order. An input without a holder provides only its meta.
    pub(super) inputs: Groups<Tensor>,
    pub(super) outputs: Groups<Tensor>,
}

/// An op call in a graph, without its operands, which passes change: the op, its attributes and its chosen kernel.
#[derive(Clone)]
pub(super) struct CapturedCall {
    pub(super) op: &'static Op,
    pub(super) attrs: Vec<Attr<'static>>,
    pub(super) choice: Choice,
    /// Whether the kernel is called. One with only empty outputs is not.
    pub(super) has_work: bool,
    /// The generator that a random op uses in every run, if the captured function calls the op inside `with_seed`.
    pub(super) generator: Option<Generator>,
    pub(super) epilogue: Option<NodeEpilogue>,
}

/// An element-wise node that has been fused onto a call, whose node then has its outputs, and its inputs after the op's.
#[derive(Clone)]
pub(super) struct NodeEpilogue {
    /// The program, whose first input is the kernel's result in its compute type.
    pub(super) program: Program,
    pub(super) links: Vec<&'static str>,
    /// The meta of the kernel's result.
    pub(super) result: Meta,
}

/// Calls of generated kernels, and casts between them, joined into one kernel.
pub(super) struct Fused {
    pub(super) program: Arc<Program>,
    /// The names of the joined nodes, in order.
    pub(super) links: Vec<&'static str>,
    /// What dispatch chose for a call among them, such as its device. If one has a row kernel, it is such a call.
    pub(super) choice: Choice,
}

#[derive(Clone)]
pub(super) enum Action {
    Call(Arc<CapturedCall>),
    Fused(Arc<Fused>),
    /// A copy of the input into the output, which may differ in strides, dtype and place.
    Copy,
    /// A byte copy between the arena and a caller's tensor. It looks up the tensor's address anew in each run.
    AddressCopy,
    Collective(Collective, ranks::Group),
    Mark(Mark),
}

/// A node of control flow. Marks nest as `If a Else b EndIf` and `Loop a While b Repeat`, and `Start` and `End` enclose
/// a whole plan. `If` and `While` read a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Start,
    If,
    Else,
    EndIf,
    Loop,
    While,
    Repeat,
    End,
}

/// The tag on a placeholder, the holder without memory that stands for a buffer: that buffer's index in [`Buffers`].
struct BufferNumber(usize);

impl Holder {
    /// If this holder is a placeholder, which has no memory and stands for a graph's buffer, returns its number.
    pub(super) fn buffer_number(&self) -> Option<usize> {
        self.placeholder_tag()?.downcast_ref().map(|&BufferNumber(number)| number)
    }
}

impl Buffers {
    pub(super) fn add(&mut self, place: Place, bytes: usize, home: Home) -> &Holder {
        let placeholder = Holder::placeholder(place, bytes, BufferNumber(self.0.len()));
        &self.0.push_mut(Buffer { placeholder, home, is_from_rewrite: false }).placeholder
    }

    /// Adds a buffer with the place and the size of `holder`.
    pub(super) fn add_like(&mut self, holder: &Holder, home: Home) -> &Holder {
        self.add(holder.place(), holder.size(), home)
    }

    /// Adds a buffer to the arena, and returns an operand that covers it. `strides` must leave no gaps.
    pub(super) fn operand(&mut self, place: Place, meta: Meta, strides: Strides) -> Tensor {
        Tensor::packed_in(self.add(place, meta.byte_size(), Home::Arena).clone(), meta, strides)
    }

    /// Adds a buffer to the arena, and returns a row-major operand that covers it.
    pub(super) fn row_major(&mut self, place: Place, meta: Meta) -> Tensor {
        let strides = Layout::RowMajor.strides(meta.dims());
        self.operand(place, meta, strides)
    }

    /// Adds a buffer to the arena for a gapless copy of `model`, with the axes in the same order in memory.
    pub(super) fn operand_like(&mut self, place: Place, model: &Tensor) -> Tensor {
        self.operand(place, model.meta().clone(), model.strides_without_gaps())
    }

    /// Returns the buffer whose placeholder is `holder`, or `None` if that is no placeholder of this graph.
    pub(super) fn with_placeholder(&self, holder: &Holder) -> Option<&Buffer> {
        self.0.get(holder.buffer_number()?).filter(|buffer| buffer.placeholder == *holder)
    }

    pub(super) fn home(&self, operand: &Tensor) -> &Home {
        &self.0[operand.buffer()].home
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Home {
    /// Whether the buffer is the caller's memory, whose address may differ in each run.
    pub(super) fn moves(&self) -> bool {
        matches!(self, Self::Input(_) | Self::Output(_))
    }
}

/// Queries on a dense tensor that is a node's input or output, and so a view of one of the graph's buffers.
pub(super) trait Operand {
    fn buffer(&self) -> usize;
    fn site(&self) -> Place;
    /// Whether this operand and `other` have the same dims, dtype and strides.
    fn lies_like(&self, other: &Self) -> bool;
    /// Whether this operand and `other` are the same view of the same buffer.
    fn is_same(&self, other: &Self) -> bool;
}

impl Operand for Tensor {
    fn buffer(&self) -> usize {
        self.known_holder().buffer_number().expect("an operand has a placeholder")
    }

    fn site(&self) -> Place {
        self.known_holder().place()
    }

    fn lies_like(&self, other: &Self) -> bool {
        (self.dims(), self.dtype()) == (other.dims(), other.dtype())
            && self.has_strides(other.strides())
    }

    fn is_same(&self, other: &Self) -> bool {
        self.is_shared_with(other) && self.offset() == other.offset() && self.lies_like(other)
    }
}

impl Node {
    /// A node with one input and one output.
    pub(super) fn between(action: Action, source: Tensor, target: Tensor) -> Self {
        let [inputs, outputs] = [source, target].map(|it| Groups::from_iter([Group::One(it)]));
        Self { action, inputs, outputs }
    }

    pub(super) fn copy(source: Tensor, target: Tensor) -> Self {
        Self::between(Action::Copy, source, target)
    }

    pub(super) fn mark(mark: Mark, condition: Option<Tensor>) -> Self {
        let inputs = condition.into_iter().map(Group::One).collect();
        Self { action: Action::Mark(mark), inputs, outputs: Groups::new() }
    }

    pub(super) fn name(&self) -> &'static str {
        match &self.action {
            Action::Call(call) => call.op.name(),
            Action::Fused(_) => "fused",
            Action::Copy => "copy",
            Action::AddressCopy => "address copy",
            Action::Collective(collective, _) => collective.name(),
            Action::Mark(mark) => {
                ["start", "if", "else", "end if", "loop", "while", "repeat", "end"][*mark as usize]
            }
        }
    }

    /// The names of the nodes that this one stands for: those that were fused into it, or else its own.
    pub(super) fn links(&self) -> Vec<&'static str> {
        if let Action::Fused(fused) = &self.action {
            return fused.links.clone();
        }
        let epilogue = self.epilogue().into_iter().flat_map(|it| it.links.iter().copied());
        [self.name()].into_iter().chain(epilogue).collect()
    }

    pub(super) fn epilogue(&self) -> Option<&NodeEpilogue> {
        self.call()?.epilogue.as_ref()
    }

    pub(super) fn call(&self) -> Option<&CapturedCall> {
        if let Action::Call(call) = &self.action { Some(call) } else { None }
    }

    pub(super) fn as_mark(&self) -> Option<Mark> {
        if let Action::Mark(mark) = self.action { Some(mark) } else { None }
    }

    /// The source and the target, if the node is a strided copy.
    pub(super) fn as_copy(&self) -> Option<(&Tensor, &Tensor)> {
        matches!(self.action, Action::Copy).then(|| self.ends())
    }

    /// The input and the output of a node that has one of each.
    pub(super) fn ends(&self) -> (&Tensor, &Tensor) {
        (&self.inputs[0].items()[0], &self.outputs[0].items()[0])
    }

    pub(super) fn is_elementwise(&self) -> bool {
        matches!(&self.action, Action::Fused(fused) if fused.program.row_axes.is_none())
            || self.call().is_some_and(|call| call.choice.kernel.is_elementwise())
    }

    pub(super) fn is_collective(&self) -> bool {
        matches!(self.action, Action::Collective(..))
            || self.call().is_some_and(|call| call.op.is_collective)
    }

    /// Whether the node does more than compute its outputs, so that no pass may drop, merge, fold or fuse it.
    pub(super) fn has_effects(&self) -> bool {
        self.is_collective()
            || self.as_mark().is_some()
            || self.call().is_some_and(|call| call.op.is_random || call.op.has_side_effect)
    }

    pub(super) fn calls_library(&self) -> bool {
        self.call().is_some_and(|call| call.choice.kernel.tier == Tier::Vendor)
    }

    /// Whether the node's operands must keep their addresses from run to run, and so cannot be the caller's memory.
    pub(super) fn is_fixed(&self) -> bool {
        self.is_collective()
            || self.calls_library()
            || self.as_mark().is_some()
            || self.call().is_some_and(|call| call.op.has_fixed_addresses)
    }

    /// Whether the node's kernel updates some output in place, and so reads that output's old contents.
    pub(super) fn updates(&self) -> bool {
        let mut needs = self.call().into_iter().flat_map(|call| call.choice.kernel.outputs);
        needs.any(|need| need.form.is_updated())
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = &Tensor> + Clone {
        operands(&self.inputs)
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = &Tensor> + Clone {
        operands(&self.outputs)
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Tensor> {
        self.reads().chain(self.writes())
    }

    /// Each of the node's inputs and outputs that has a buffer, with whether the node writes it.
    pub(super) fn accesses(&self) -> impl Iterator<Item = (&Tensor, bool)> + Clone {
        self.reads().map(|it| (it, false)).chain(self.writes().map(|it| (it, true)))
    }

    /// Replaces each input operand for which `change` returns another.
    pub(super) fn change_reads(&mut self, change: impl FnMut(&Tensor) -> Option<Tensor>) {
        change_operands(self.inputs.iter_mut().flat_map(Group::items_mut), change);
    }

    /// Replaces each operand, input or output, for which `change` returns another.
    pub(super) fn change_all(&mut self, change: impl FnMut(&Tensor) -> Option<Tensor>) {
        let groups = self.inputs.iter_mut().chain(&mut self.outputs);
        change_operands(groups.flat_map(Group::items_mut), change);
    }
}

/// Returns all of `holder` as a vector of bytes.
pub(super) fn bytes_of(holder: &Holder) -> Tensor {
    let meta = Meta::new(&[holder.size()], DType::U8).expect("a holder's size fits");
    Tensor::packed_in(holder.clone(), meta, [1].into_iter().collect())
}

fn operands(groups: &[Group<Tensor>]) -> impl Iterator<Item = &Tensor> + Clone {
    let parts = groups.iter().flat_map(Group::items).flat_map(Tensor::dense_parts);
    parts.filter(|part| part.is_initialized())
}

pub(super) fn change_operands<'a>(
    tensors: impl Iterator<Item = &'a mut Tensor>,
    mut change: impl FnMut(&Tensor) -> Option<Tensor>,
) {
    for tensor in tensors.filter(|tensor| tensor.is_initialized()) {
        if tensor.holder().is_none() {
            let changed = tensor.map_parts(|part| Ok(change(part).unwrap_or_else(|| part.clone())));
            *tensor = changed.expect("no change fails");
        } else if let Some(changed) = change(tensor) {
            *tensor = changed;
        }
    }
}

/// For each buffer that a pass has eliminated, the operand that holds the same value.
pub(super) struct Substitutes(Vec<Option<Tensor>>);

impl Substitutes {
    pub(super) fn new(buffers: &Buffers) -> Self {
        Self(vec![None; buffers.len()])
    }

    /// Notes that readers of `old` must read `new` instead. `old` fills its buffer, and has `new`'s dims and strides.
    pub(super) fn insert(&mut self, old: &Tensor, new: &Tensor) {
        self.0[old.buffer()] = Some(new.clone());
    }

    /// If a pass has replaced the buffer of `operand` by another, returns the same view of that other buffer.
    pub(super) fn of(&self, operand: &Tensor) -> Option<Tensor> {
        let substitute = self.0.get(operand.buffer())?.as_ref()?;
        Some(operand.rebased(substitute.known_holder(), substitute.offset() as isize))
    }
}

/// For each node that is a mark of control flow, returns the index of the mark that it jumps to, as an `If` does to its
/// `Else`. A `Loop` never jumps, and gets the index of its `Repeat`.
pub(super) fn jumps(nodes: &[Node]) -> Vec<usize> {
    let (mut jumps, mut open) = (vec![0; nodes.len()], Vec::new());
    for (index, node) in nodes.iter().enumerate() {
        let mut close =
            || open.pop().inspect(|&opener| jumps[opener] = index).expect("the marks are balanced");
        match node.as_mark() {
            Some(Mark::If | Mark::Loop | Mark::While) => open.push(index),
            Some(Mark::Else) => {
                close();
                open.push(index);
            }
            Some(Mark::EndIf) => _ = close(),
            Some(Mark::Repeat) => jumps[index] = [close(), close()][1],
            Some(Mark::Start | Mark::End) | None => {}
        }
    }
    jumps
}
