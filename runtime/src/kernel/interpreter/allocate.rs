//! Gives each register its memory, and each loop its share of the prefetches.

use super::blocks::Blocks;
use super::code::{Action, Code, Instruction, Prefetch};
use super::loops::LANES;
use super::lower::{Scope, is_costly};
use super::native::Draft;
use super::{Memory, Operand};
use crate::memory::CacheLine;

/// Operands with fewer elements than this are likely to be in the cache.
const LEAST_PREFETCHED: usize = 128 << 10;

/// About how many operations the loop of one step has for a vector, with its loads and its store.
const PLAIN_OPERATIONS: usize = 4;
const COSTLY_OPERATIONS: usize = 30;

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
        instruction.results.iter().for_each(|&result| born[result] = Some(stage));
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
        for &result in instruction.results.iter().filter(|&&result| is_shared[result]) {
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
pub(super) fn prefetches(
    code: &mut Code,
    drafts: &mut [Draft],
    blocks: &Blocks,
    operands: &[Operand],
) {
    if blocks.is_epilogue || blocks.panels.saturating_mul(blocks.panel_len()) < LEAST_PREFETCHED {
        return;
    }
    let is_large = |operand: &Operand| {
        let [line_step, step] = blocks.by_lines(blocks.strides(operand));
        step == 1 && (line_step != 0 || blocks.dims[..blocks.outer_axes] == [1])
    };
    let together = if blocks.stays_in_cache() { code.stages.len() } else { 1 };
    for stages in code.stages.chunks_mut(together) {
        // A store past the cache needs no line fetched.
        let needs = |operand: usize, it: &Instruction| match it.action {
            Action::Load(own) => own == operand,
            Action::Store(own) => own == operand && !operands[operand].is_streamed,
            Action::Native { index, .. } => {
                drafts[index].writes(operand) && !operands[operand].is_streamed
            }
            _ => false,
        };
        let is_needed = |&operand: &usize| {
            is_large(&operands[operand])
                && stages.iter().flat_map(|it| &it.body).any(|it| needs(operand, it))
        };
        let needed: Vec<_> = (0..operands.len()).filter(is_needed).collect();
        let is_loop = |it: &&mut Instruction| match it.action {
            Action::Apply(_, vectors) => {
                vectors.is_some() && code.registers[it.results[0]].varies[1]
            }
            action => {
                matches!(action, Action::Native { .. } | Action::Fold(..) | Action::Total(..))
            }
        };
        let mut loops: Vec<_> =
            stages.iter_mut().flat_map(|it| &mut it.body).filter(is_loop).collect();
        // A lone loop over one input is served better by the CPU's own prefetcher.
        let inputs = needed.iter().filter(|&&it| matches!(operands[it].memory, Memory::Read(_)));
        if (loops.len(), inputs.count()) == (1, 1) && loops.iter().all(|it| it.results.is_empty()) {
            continue;
        }
        // Short loops would wait for their share, so one that takes most of the time prefetches for all.
        let cost = |it: &Instruction| match it.action {
            Action::Native { index, .. } => drafts[index].operations(),
            Action::Apply(function, _) if is_costly(function) => COSTLY_OPERATIONS,
            _ => PLAIN_OPERATIONS,
        };
        let total: usize = loops.iter().map(|it| cost(it)).sum();
        let dominates = |it: &Instruction| {
            matches!(it.action, Action::Native { .. }) && 3 * cost(it) > 2 * total
        };
        if loops.iter().any(|it| dominates(it)) {
            loops.retain(|it| dominates(it));
        }
        let count = loops.len();
        let shares = 1 << (count / needed.len().max(1)).clamp(1, 4).ilog2();
        let all = needed
            .iter()
            .flat_map(|&operand| (0..shares).map(move |share| Prefetch { operand, share, shares }));
        for (prefetch, at) in all.zip((0..count).cycle()) {
            match loops[at].action {
                Action::Native { index, .. } => {
                    drafts[index].prefetch(prefetch, operands[prefetch.operand].dtype)
                }
                _ => _ = loops[at].prefetch.get_or_insert(prefetch),
            }
        }
    }
}
