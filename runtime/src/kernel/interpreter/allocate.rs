//! Gives each register its memory, and each loop its share of the prefetches.

use super::Operand;
use super::blocks::Blocks;
use super::code::{Action, Code, Prefetch};
use super::loops::LANES;
use super::lower::Scope;
use crate::memory::CacheLine;

/// Operands with fewer elements than this are likely to be in the cache.
const LEAST_PREFETCHED: usize = 128 << 10;

/// Places the registers after the accumulators. Those of the blocks' values share memory where their lives allow.
pub(super) fn registers(code: &mut Code, scopes: &[Scope], blocks: &Blocks) {
    let Code { stages, registers, .. } = code;
    let body = || {
        let stages = stages.iter().enumerate();
        stages.flat_map(|(index, stage)| stage.body.iter().map(move |it| (index, it))).enumerate()
    };
    let (mut born, mut last_use) = (vec![None; registers.len()], vec![0; registers.len()]);
    let mut is_shared: Vec<_> = scopes.iter().map(|scope| scope.is_in_body(blocks)).collect();
    for register in registers.iter_mut().filter(|register| register.bytes == 0) {
        let [rows, columns] = register.varies;
        let len = if rows { blocks.rows } else { 1 } * if columns { blocks.columns } else { 1 };
        register.bytes =
            ((len + LANES) * register.dtype.size()).next_multiple_of(size_of::<CacheLine>());
    }
    for (time, (stage, instruction)) in body() {
        born[instruction.result].get_or_insert(stage);
        for &argument in &instruction.arguments {
            last_use[argument] = time;
            if blocks.chunks != 1 && is_shared[argument] && born[argument] != Some(stage) {
                is_shared[argument] = false;
                registers[argument].chunk_step = registers[argument].bytes;
            }
        }
    }

    let mut end = code.identities.len();
    let mut grow = |bytes: usize| {
        end += bytes;
        end - bytes
    };
    for (index, register) in registers.iter_mut().enumerate() {
        if !is_shared[index] && !scopes[index].is_accumulator {
            register.offset = grow(register.bytes.max(register.chunk_step * blocks.chunks));
        }
    }
    // The register that was freed last is reused first, since it is the likeliest to be in the cache.
    let mut free: Vec<(usize, usize)> = Vec::new();
    for (time, (_, instruction)) in body() {
        let result = instruction.result;
        if is_shared[result] && !instruction.arguments.contains(&result) {
            let bytes = registers[result].bytes;
            // An input that is borrowed hardly ever uses its register, which so would only displace a warm one.
            let fitting = free.iter().rposition(|&(_, size)| size == bytes);
            let reused = fitting.filter(|_| registers[result].borrows.is_none());
            registers[result].offset = reused.map_or_else(|| grow(bytes), |at| free.remove(at).0);
        }
        for &argument in &instruction.arguments {
            let register = registers[argument];
            let slot = (register.offset, register.bytes);
            let dies = is_shared[argument] && last_use[argument] == time;
            if dies && register.borrows.is_none() && !free.contains(&slot) {
                free.push(slot);
            }
        }
    }
    code.bytes = end;
}

/// Divides the prefetching of each large operand's next block among the loops. A panel that stays in the cache is
/// fetched once, by the loops of all stages together, and a longer one by those of each stage.
pub(super) fn prefetches(code: &mut Code, blocks: &Blocks, operands: &[Operand]) {
    if blocks.panels.saturating_mul(blocks.panel_len()) < LEAST_PREFETCHED {
        return;
    }
    let is_large = |operand: &Operand| {
        let [line_step, step] = blocks.by_lines(blocks.strides(operand));
        let has_one_line = blocks.dims[..blocks.outer_axes] == [1];
        step == 1 && (line_step != 0 || has_one_line) && !operand.is_streamed
    };
    let large: Vec<_> = (0..operands.len()).filter(|&index| is_large(&operands[index])).collect();
    let together = if blocks.stays_in_cache() { code.stages.len() } else { 1 };
    for stages in code.stages.chunks_mut(together) {
        let touches = |operand: &usize| {
            let mut body = stages.iter().flat_map(|stage| &stage.body);
            body.any(
                |it| matches!(it.action, Action::Load(own) | Action::Store(own) if own == *operand),
            )
        };
        let touched: Vec<_> = large.iter().copied().filter(touches).collect();
        let body = stages.iter_mut().flat_map(|stage| &mut stage.body);
        let loops = body.filter(|it| match it.action {
            Action::Map(_) => code.registers[it.result].varies[1],
            action => matches!(action, Action::Fold(_) | Action::Total(..)),
        });
        let loops: Vec<_> = loops.collect();
        let shares = (loops.len() / touched.len().max(1)).max(1);
        for (index, instruction) in loops.into_iter().enumerate() {
            let operand = touched.get(index / shares);
            instruction.prefetch =
                operand.map(|&operand| Prefetch { operand, share: index % shares, shares });
        }
    }
}
