//! The verifier, which checks a graph's invariants after each pass. It shares no logic with the passes.

use std::iter::zip;

use super::ir::{Graph, Home, Mark, Node, Operand};
use crate::error::{Error, Result};
use crate::kernel::erased::{Form, Requirement, Site};
use crate::tensor::Tensor;

/// How far the passes have come, which decides the invariants to check. Each stage includes those of earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Captured,
    /// Every input has the dtype, layout and place that its kernel needs.
    Prepared,
    /// No node that needs the same addresses in every run, such as a cuBLAS call, uses the caller's inputs or outputs.
    Addressed,
}

type Outcome = Result<(), String>;

pub(super) fn verify(graph: &Graph, stage: Stage, pass: &str) -> Result<()> {
    check(graph, stage).map_err(|fault| {
        Error::faulty(format!("the graph is broken after the pass `{pass}`: {fault}"))
    })
}

/// Checks each node's operands, that each value is written before it is read, and that branches and loops nest.
fn check(graph: &Graph, stage: Stage) -> Outcome {
    let starts_with_value = |home: &Home| !matches!(home, Home::Arena | Home::Output(_));
    let mut has_value: Vec<_> =
        graph.buffers.0.iter().map(|it| starts_with_value(&it.home)).collect();
    let is_defined =
        |has_value: &[bool], operand: &Tensor| operand.numel() == 0 || has_value[operand.buffer()];
    let mut marks = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let reads_values = || node.reads().all(|operand| is_defined(&has_value, operand));
        check_node(graph, node, stage)
            .and_then(|()| require(reads_values(), "reads what nothing has written"))
            .map_err(|fault| format!("node {index}, `{}`, {fault}", node.name()))?;
        node.writes().for_each(|operand| has_value[operand.buffer()] = true);
        marks.extend(node.as_mark());
    }
    marks_nest(marks)?;
    let are_written = graph.outputs.iter().all(|operand| is_defined(&has_value, operand));
    require(are_written, "nothing writes an output")
}

fn require(holds: bool, fault: &str) -> Outcome {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

fn check_node(graph: &Graph, node: &Node, stage: Stage) -> Outcome {
    for (operand, is_written) in node.accesses() {
        let buffer = graph.buffers.with_placeholder(operand.known_holder());
        let home = &buffer.ok_or("uses a buffer of another graph")?.home;
        require(operand.window().0.end <= operand.capacity(), "goes outside a buffer")?;
        require(!is_written || !matches!(home, Home::Folded(_)), "writes a constant")?;
        let may_move = stage < Stage::Addressed || !node.is_fixed() || operand.numel() == 0;
        require(may_move || !home.moves(), "needs fixed addresses, but has the caller's memory")?;
    }
    for output in node.writes().filter(|output| output.numel() > 0) {
        let is_safe = |input: &Tensor| {
            !input.is_shared_with(output) || node.is_elementwise() && input.is_same(output)
        };
        require(node.reads().all(is_safe), "reads the buffer that it writes")?;
    }
    let Some(call) = node.call() else { return Ok(()) };
    let meets = |need: &Requirement, tensor: &Tensor| {
        let is_there = |part: &Tensor| {
            need.site != Site::Own
                || part.site() == call.choice.workplace()
                || call.choice.device.is_none() && part.site().is_host()
        };
        let lies_right =
            |part: &Tensor| need.layout().is_none_or(|layout| part.is_contiguous_in(layout));
        let has_dtype =
            need.form == Form::Widened || need.dtype_for(tensor.dtype()) == tensor.dtype();
        need.form == Form::NoData
            || has_dtype
                && tensor.dense_parts().iter().all(|part| is_there(part) && lies_right(part))
    };
    let mut outputs = zip(call.choice.kernel.outputs, &node.outputs);
    let are_met = outputs.all(|(need, group)| match (&call.epilogue, need.form) {
        (None, _) => group.items().iter().all(|it| meets(need, it)),
        (Some(_), Form::Tiled(layout)) => node.writes().all(|it| it.is_contiguous_in(layout)),
        (Some(_), _) => false,
    });
    require(are_met, "has an output that its kernel cannot write")?;
    let mut inputs = zip(call.choice.kernel.inputs, call.op.kernel_inputs());
    let are_met = stage < Stage::Prepared
        || inputs.all(|(need, index)| node.inputs[index].items().iter().all(|it| meets(need, it)));
    require(are_met, "has an input that is not prepared")
}

fn marks_nest(marks: Vec<Mark>) -> Outcome {
    let mut open = Vec::new();
    for mark in marks {
        let (closes, opens) = match mark {
            Mark::Start | Mark::If | Mark::Loop => (None, true),
            Mark::Else => (Some(Mark::If), true),
            Mark::While => (Some(Mark::Loop), true),
            Mark::EndIf => (Some(Mark::Else), false),
            Mark::Repeat => (Some(Mark::While), false),
            Mark::End => (Some(Mark::Start), false),
        };
        require(closes.is_none() || open.pop() == closes, "its branches and loops do not nest")?;
        open.extend(opens.then_some(mark));
    }
    require(open.is_empty(), "a branch or a loop does not end")
}
