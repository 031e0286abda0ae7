//! Runs ordinary code on tensors without data, and builds a graph of what it does.
//!
//! Views need no node: an operand simply has the view's dims, strides and offset. When an in-place op overwrites all of
//! an intermediate value, the result gets a new buffer, and all views of the value then refer to it. So most buffers
//! are written once, and passes can move their nodes. A partial write, or one to a caller's tensor, stays in place.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::iter::zip;
use std::mem;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::capture_events::Capturing;
use super::ir::{Action, Buffers, CapturedCall, Graph, Home, Node, Operand, Origin};
use crate::error::{Error, Result};
use crate::intercept::{self, Role, check_not_capturing, isolated};
use crate::kernel::erased::{Group, Groups};
use crate::memory::Holder;
use crate::meta::Meta;
use crate::place::Place;
use crate::random;
use crate::tensor::{Tensor, escaped_capture};

#[derive(Default)]
pub(super) struct Capture {
    pub(super) buffers: Buffers,
    pub(super) nodes: Vec<Node>,
    /// Maps a holder's id to the number of the buffer that now holds its value. It lists holders from outside the
    /// capture, and any placeholder whose value an in-place write has moved from its own buffer to a new one.
    current: HashMap<usize, usize>,
    /// The ids of the holders written so far. A first write fills a holder's own buffer, and needs no new one.
    written: HashSet<usize>,
    /// The number of the first buffer made in the innermost open branch, loop or rewrite, or else 0. An in-place write
    /// to an older buffer never moves its value to a new one, since the code outside goes on reading the old buffer.
    first_local: usize,
    /// The buffers that were made in branches and loops which have ended, and that may no longer be used.
    hidden: HashSet<usize>,
    /// For `is_constant`: whether each buffer of the graph that a rewrite is changing holds the same values in every
    /// run. It is empty unless this capture is of a rewrite's new nodes.
    constants: Arc<[bool]>,
    /// The ids of outside holders, such as weights, that were seen to change between runs, and so must not be folded.
    variables: HashSet<usize>,
}

/// Whether this thread's ops are being captured into a graph, and not run.
pub fn is_capturing() -> bool {
    intercept::is_active(Role::Capture)
}

/// Whether `tensor` is the same in every run, so that ops on it alone are computed at compile time. It is true only for
/// an input of the calls that a [`Rewrite`](super::Rewrite), or a fused op through its `fuses` pattern, is replacing.
pub fn is_constant(tensor: &Tensor) -> bool {
    let number = tensor.holder().and_then(Holder::buffer_number);
    is_capturing()
        && number.is_some_and(|number| with(|capture| capture.constants.get(number) == Some(&true)))
}

/// Lends `body` this thread's capture. `body` must call no op, since that would borrow the capture a second time.
pub(super) fn with<R>(body: impl FnOnce(&mut Capture) -> R) -> R {
    let capturing = intercept::innermost::<Capturing>().expect("a graph is being captured");
    body(&mut capturing.0.borrow_mut())
}

/// Returns `tensor` as an operand of this thread's capture: the same view, but of the buffer that now holds its value.
pub(super) fn operand(tensor: &Tensor) -> Result<Tensor> {
    tensor.readable().and_then(|_| with(|capture| capture.operand(tensor)))
}

/// Captures the graph of `function`, by calling it on tensors that are laid out like `inputs` but have no data.
pub(super) fn graph(
    inputs: &[&Tensor],
    variables: HashSet<usize>,
    function: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<Graph> {
    let mut capture = Capture { variables, ..Capture::default() };
    let placeholder = |(index, input): (usize, &&Tensor)| {
        let window = input.window().0;
        let buffer = capture.buffers.add(input.site(), window.len(), Home::Input(index));
        input.rebased(buffer, -(window.start as isize))
    };
    let inputs: Vec<_> = inputs.iter().enumerate().map(placeholder).collect();
    let (capture, outputs) =
        capture.during(|| function(inputs.clone())?.iter().map(operand).collect::<Result<_>>());
    let outputs = outputs?;
    capture.check_literals()?;
    let Capture { buffers, nodes, .. } = capture;
    let graph = Graph { buffers, nodes, inputs, outputs, baked: Vec::new() };
    check_nothing_is_kept(&graph).map(|()| graph)
}

/// Refuses a captured function that keeps one of the capture's dataless tensors after it returns, since no run would
/// update that tensor. It is detected by a buffer's holder having more references than the graph's own.
fn check_nothing_is_kept(graph: &Graph) -> Result<()> {
    let of_nodes = || graph.nodes.iter().flat_map(Node::operands);
    let operands = || of_nodes().chain(&graph.inputs).chain(&graph.outputs);
    let mut own = vec![1; graph.buffers.len()];
    operands().for_each(|operand| own[operand.buffer()] += 1);
    let kept = zip(&graph.buffers.0, own).position(|(it, own)| it.placeholder.handles() > own);
    let Some(kept) = kept else { return Ok(()) };
    let meta = operands().find(|operand| operand.buffer() == kept).map(Tensor::meta);
    let meta = meta.map(|meta| format!(" ({meta:?})")).unwrap_or_default();
    Err(Error::invalid(format!(
        "a tensor of the capture outlived it{meta}, and has no data, so whatever it has replaced is gone. Return it from the function, or keep \
         state in a tensor from outside, and write that with `copy_from` or an in-place op"
    ))
    .in_op("graph"))
}

/// Calls `function` on tensors of these metas that have no data, and runs none of its ops. Those still check their
/// arguments, and give results with the metas and places that they would have.
pub fn dry_run<R>(inputs: &[Meta], function: impl FnOnce(Vec<Tensor>) -> Result<R>) -> Result<R> {
    check_not_capturing()?;
    let blanks =
        || inputs.iter().map(|meta| Tensor::blank(Place::Cpu, meta.clone())).collect::<Result<_>>();
    isolated(|| Capture::default().during(|| function(blanks()?)).1)
}

/// Captures `body` as extra nodes for an existing graph, whose `buffers` it uses and adds to. Returns the new nodes.
pub(super) fn addition<R>(
    buffers: &mut Buffers,
    constants: &Arc<[bool]>,
    body: impl FnOnce() -> R,
) -> (Vec<Node>, R) {
    let (first_local, constants) = (buffers.len(), Arc::clone(constants));
    let blank = Capture { first_local, constants, ..Capture::default() };
    let (capture, result) = Capture { buffers: mem::take(buffers), ..blank }.during(body);
    *buffers = capture.buffers;
    (capture.nodes, result)
}

/// Captures `body` as a branch, or as the inside of a loop. The tensors that it makes are refused after it ends.
pub(super) fn nested<R>(body: impl FnOnce() -> R) -> R {
    let (outer, first) = with(|capture| {
        (mem::replace(&mut capture.first_local, capture.buffers.len()), capture.first_local)
    });
    let result = body();
    with(|capture| capture.leave(outer, first..capture.buffers.len()));
    result
}

impl Capture {
    fn during<R>(self, body: impl FnOnce() -> R) -> (Self, R) {
        let capturing = Rc::new(Capturing(RefCell::new(self)));
        // A `with_seed` around the compiled call is for that run only, so it is suspended to keep it out of the graph.
        let result =
            intercept::scope_as(Role::Capture, capturing.clone(), || random::unscoped(body));
        (capturing.0.take(), result)
    }

    fn leave(&mut self, outer: usize, made: Range<usize>) {
        self.first_local = outer;
        let is_local = |&number: &usize| matches!(self.buffers.0[number].home, Home::Arena);
        self.hidden.extend(made.filter(is_local));
    }

    /// Turns a tensor of the captured function into an operand: the same view, of the buffer that has its present
    /// value.
    pub(super) fn operand(&mut self, tensor: &Tensor) -> Result<Tensor> {
        if !tensor.is_initialized() {
            return Ok(tensor.clone());
        }
        tensor.map_parts(|part| {
            let number = self.number(part.known_holder())?;
            Ok(part.rebased(&self.buffers.0[number].placeholder, 0))
        })
    }

    fn number(&mut self, holder: &Holder) -> Result<usize> {
        let number = match (self.current.get(&holder.id()), holder.buffer_number()) {
            (Some(&number), _) => number,
            (None, Some(number)) if self.buffers.with_placeholder(holder).is_some() => number,
            (None, Some(_)) => return Err(escaped_capture()),
            (None, None) => {
                let is_variable = self.variables.contains(&holder.id());
                let origin = if is_variable { Origin::Variable } else { Origin::Weight };
                self.current.insert(holder.id(), self.buffers.len());
                self.buffers.add_like(holder, Home::Captured(holder.clone(), origin));
                self.buffers.len() - 1
            }
        };
        if self.hidden.contains(&number) {
            return Err(Error::invalid(
                "the tensor was made inside a branch or a loop that has ended; return it from there",
            ));
        }
        Ok(number)
    }

    /// As [`Capture::operand`], for a tensor that is about to be overwritten. A whole intermediate value that was
    /// already written gets a new buffer, so that each buffer is written once.
    fn target(&mut self, tensor: &Tensor) -> Result<Tensor> {
        let (operand, id) = (self.operand(tensor)?, tensor.known_holder().id());
        let is_local = operand.buffer() >= self.first_local
            && matches!(self.buffers.home(&operand), Home::Arena);
        let is_blank = self.note_write(tensor.known_holder()) && !self.current.contains_key(&id);
        if is_blank || !is_local || !operand.is_whole() {
            return Ok(operand);
        }
        self.current.insert(id, self.buffers.len());
        Ok(operand.rebased(self.buffers.add_like(operand.known_holder(), Home::Arena), 0))
    }

    /// Notes that the captured function writes `holder`, and returns whether that is its first write. This raises the
    /// holder's version, which tells a tape that a value it has saved is gone.
    pub(super) fn note_write(&mut self, holder: &Holder) -> bool {
        holder.count_captured_write();
        self.written.insert(holder.id())
    }

    pub(super) fn copy(&mut self, pairs: &[(&Tensor, &Tensor)]) -> Result<()> {
        let sources = pairs.iter().map(|pair| self.operand(pair.0)).collect::<Result<Vec<_>>>()?;
        let targets = pairs.iter().map(|pair| self.target(pair.1)).collect::<Result<Vec<_>>>()?;
        self.copy_operands(sources, targets);
        Ok(())
    }

    /// Adds nodes that copy each source into its target, as if all sources were read before any target is written.
    pub(super) fn copy_operands(&mut self, sources: Vec<Tensor>, targets: Vec<Tensor>) {
        let mut pairs: Vec<_> = zip(sources, targets)
            .filter(|(source, target)| target.numel() > 0 && !source.is_same(target))
            .collect();
        let written: HashSet<_> = pairs.iter().map(|pair| pair.1.buffer()).collect();
        for (source, _) in pairs.iter_mut().filter(|pair| written.contains(&pair.0.buffer())) {
            let staged = self.buffers.operand_like(source.site(), source);
            self.nodes.push(Node::copy(mem::replace(source, staged.clone()), staged));
        }
        self.nodes.extend(pairs.into_iter().map(|(source, target)| Node::copy(source, target)));
    }

    /// Adds a buffer with `model`'s meta and place, for a branch's result or a loop variable. Each branch or iteration
    /// copies its value into this one buffer, so unlike most buffers it has several writers.
    pub(super) fn variable_like(&mut self, model: &Tensor) -> Tensor {
        let variable = self.buffers.row_major(model.site(), model.meta().clone());
        self.written.insert(variable.known_holder().id());
        variable
    }

    pub(super) fn literal(&mut self, tensor: &Tensor) {
        let holder = tensor.known_holder();
        let home = Home::Captured(holder.clone(), Origin::Literal);
        let values = tensor.rebased(self.buffers.add_like(holder, home), 0);
        let own = self.buffers.operand_like(values.site(), &values);
        self.current.insert(holder.id(), own.buffer());
        self.copy_operands(vec![values], vec![own]);
    }

    pub(super) fn call(
        &mut self,
        call: CapturedCall,
        inputs: Groups<Tensor>,
        outputs: Groups<Tensor>,
    ) -> Result<()> {
        if call.generator.is_some() && self.first_local > 0 {
            return Err(Error::unsupported(
                "in a graph, no branch or loop can draw from a seed that the function sets; put `with_seed` around the run",
            ));
        }
        for holder in outputs.iter().flat_map(|group| group.items()).filter_map(Tensor::holder) {
            self.note_write(holder);
        }
        let mut operands = |group: Group<Tensor>| group.try_map(|it| self.operand(&it));
        let inputs = inputs.into_iter().map(&mut operands).collect::<Result<_>>()?;
        let outputs = outputs.into_iter().map(&mut operands).collect::<Result<_>>()?;
        self.nodes.push(Node { action: Action::Call(Arc::new(call)), inputs, outputs });
        Ok(())
    }

    /// Refuses a tensor that the captured function creates from host values, writes, and keeps beyond the call, as
    /// lazily initialised state would be. Each run of the graph would reset that tensor to its initial values.
    fn check_literals(&self) -> Result<()> {
        let is_state = |home: &Home| matches!(home, Home::Captured(holder, Origin::Literal) if self.written.contains(&holder.id()) && !holder.is_unique());
        if self.buffers.0.iter().any(|buffer| is_state(&buffer.home)) {
            return Err(Error::invalid(
                "the function makes a tensor, writes it and keeps it; make such state before the first run",
            ));
        }
        Ok(())
    }
}
