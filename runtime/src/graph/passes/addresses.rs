//! Keeps the caller's memory, which moves from run to run, away from nodes that need fixed addresses.
//!
//! A library call's addresses cannot be patched, so it works in the arena. An *address copy* brings the caller's
//! tensors in and out, and looks their addresses up when it runs. All other nodes use the caller's memory directly.

use crate::graph::ir::{Action, Graph, Home, Mark, Node, Operand, bytes_of};
use crate::graph::uses::Uses;
use crate::memory::Holder;
use crate::place::Place;
use crate::tensor::Tensor;

pub(super) fn insert_copies(graph: &mut Graph) {
    let uses = Uses::of(graph);
    let mut has_fixed_user = vec![false; graph.buffers.len()];
    let fixed = graph.nodes.iter().filter(|node| node.is_fixed()).flat_map(Node::operands);
    fixed.filter(|it| it.numel() > 0).for_each(|it| has_fixed_user[it.buffer()] = true);

    copy_inputs(graph, &uses, &has_fixed_user);
    for index in 0..graph.outputs.len() {
        place_output(graph, index, &uses, &has_fixed_user);
    }
    for node in &mut graph.nodes {
        let is_plain = |(from, to): (&Tensor, &Tensor)| {
            from.lies_like(to)
                && to.is_whole()
                && from.site() == to.site()
                && [from, to].iter().any(|it| graph.buffers.home(it).moves())
        };
        if node.as_copy().is_some_and(is_plain) {
            node.action = Action::AddressCopy;
        }
    }
}

fn copy_inputs(graph: &mut Graph, uses: &Uses, has_fixed_user: &[bool]) {
    // For each input, its copy in the arena, once it has one. An input's index is also its buffer's number.
    let mut staging: Vec<Option<Holder>> = vec![None; graph.inputs.len()];
    let (mut copies_back, mut depth) = (Vec::new(), 0);
    // The nodes of an unfinished branch or loop are held back here, so that inputs are copied in before it starts.
    let mut open = Vec::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        let is_fixed = node.is_fixed();
        node.change_all(|operand| {
            let number = operand.buffer();
            let (staged, is_written) =
                (staging.get_mut(number)?, !uses.buffer(number).writers.is_empty());
            // Only an input that some node needs at a fixed address is copied to the arena, and such nodes use the
            // copy. The other nodes use it only if the graph writes the input, since all must then see the same memory.
            if !has_fixed_user[number] || !is_fixed && !is_written {
                return None;
            }
            let staged = staged.get_or_insert_with(|| {
                let own = operand.known_holder();
                let staged = graph.buffers.add_like(own, Home::Arena).clone();
                graph.nodes.push(address_copy(own, &staged));
                copies_back.extend(is_written.then(|| address_copy(&staged, own)));
                staged
            });
            Some(operand.rebased(staged, 0))
        });
        match node.as_mark() {
            Some(Mark::If | Mark::Loop) => depth += 1,
            Some(Mark::EndIf | Mark::Repeat) => depth -= 1,
            _ => {}
        }
        open.push(node);
        if depth == 0 {
            graph.nodes.append(&mut open);
        }
    }
    graph.nodes.append(&mut copies_back);
}

fn address_copy(from: &Holder, to: &Holder) -> Node {
    Node::between(Action::AddressCopy, bytes_of(from), bytes_of(to))
}

/// Has the producer of output `index` write straight to the caller's memory, or else adds a copy to there.
fn place_output(graph: &mut Graph, index: usize, uses: &Uses, has_fixed_user: &[bool]) {
    let value = graph.outputs[index].clone();
    let home = &mut graph.buffers.0[value.buffer()].home;
    let is_direct = matches!(home, Home::Arena)
        && uses.users(&value).producer.is_some()
        && !has_fixed_user[value.buffer()]
        && value.is_whole()
        && value.site() != Place::Pinned;
    if is_direct || matches!(*home, Home::Output(own) if own == index) {
        *home = Home::Output(index);
        return;
    }
    let copy = graph.buffers.operand_like(value.site(), &value);
    graph.buffers.0[copy.buffer()].home = Home::Output(index);
    graph.nodes.extend((copy.numel() > 0).then(|| Node::copy(value, copy.clone())));
    graph.outputs[index] = copy;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distributed::all_reduce;
    use crate::dtype::DType;
    use crate::graph::{capture, cond};

    #[test]
    fn a_second_run_adds_nothing() {
        let (x, holds) = (Tensor::zeros(&[2], DType::F32).unwrap(), Tensor::scalar(true).unwrap());
        let mut graph = capture::graph(&[&x, &holds], Default::default(), |inputs| {
            let chosen = cond(&inputs[1], || all_reduce(&inputs[0]), || inputs[0].flip(0))?;
            inputs[0].copy_from(&chosen)?;
            Ok(vec![inputs[0].clone(), all_reduce(&inputs[0])?])
        })
        .unwrap();
        let mut copies = || {
            insert_copies(&mut graph);
            graph.nodes.iter().filter(|node| matches!(node.action, Action::AddressCopy)).count()
        };
        // The five copies: both inputs into the arena, the written first input back, and both outputs out of it.
        assert_eq!([copies(), copies()], [5, 5]);
    }
}
