//! One thread's registers, and the execution of instructions on them.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::{SmallVec, smallvec};

use super::blocks::Span;
use super::code::{Action, Instruction, Prefetch, Register};
use super::loops::{Ahead, Argument, LANES, Pass};
use super::outputs::{Block, Outputs, Writer};
use super::{Interpreter, Memory, scalar};
use crate::error::Result;
use crate::memory::Scratch;
use crate::transform::Matrix;

pub(super) struct Machine<'a> {
    plan: &'a Interpreter,
    reads: &'a [&'a [u8]],
    writer: Writer<'a>,
    memory: Scratch<u8>,
    /// For each input, its current block if that is used where it lies.
    borrowed: SmallVec<[Option<Borrowed<'a>>; 8]>,
}

/// An input's bytes from the start of a block, and the elements from one of its lines to the next.
type Borrowed<'a> = (&'a [u8], usize);

/// The block that instructions work on.
#[derive(Clone, Copy)]
struct At {
    panel: Span,
    chunk: Span,
    chunk_index: usize,
    /// The block to prefetch.
    next: (Span, Span),
}

/// The registers other than the one that an instruction writes.
struct Sources<'s> {
    before: &'s [u8],
    after: &'s [u8],
    after_start: usize,
}

impl<'a> Machine<'a> {
    #[expect(unsafe_code, reason = "machines share the outputs")]
    pub(super) fn new(
        plan: &'a Interpreter,
        reads: &'a [&'a [u8]],
        outputs: &'a Outputs<'a>,
    ) -> Result<Self> {
        // SAFETY: a run gives each block to one machine, once, and the blocks of an output without gaps do not overlap.
        let writer = unsafe { outputs.writer() };
        let (memory, borrowed) =
            (Scratch::new(plan.code.bytes)?, smallvec![None; plan.operands.len()]);
        let mut machine = Self { plan, reads, writer, memory, borrowed };
        if plan.blocks.panels > 0 {
            machine.execute(&plan.code.setup, &machine.at(0, 0), &mut [])?;
        }
        Ok(machine)
    }

    /// The machine in a thread's `slot`, which the first call makes.
    pub(super) fn kept_in<'s>(
        slot: &'s mut Option<Self>,
        plan: &'a Interpreter,
        reads: &'a [&'a [u8]],
        outputs: &'a Outputs<'a>,
    ) -> Result<&'s mut Self> {
        match slot {
            Some(machine) => Ok(machine),
            None => Ok(slot.insert(Self::new(plan, reads, outputs)?)),
        }
    }

    /// Runs all stages on one panel. `totals` has the partial sums of all chunks.
    pub(super) fn run_panel(&mut self, panel: usize, totals: &mut [f64]) -> Result<()> {
        let (code, chunks) = (&self.plan.code, self.plan.blocks.chunks);
        self.memory[..code.identities.len()].copy_from_slice(&code.identities);
        let first = self.at(panel, 0);
        for stage in &code.stages {
            self.execute(&stage.prologue, &first, &mut [])?;
            match chunks {
                1 => self.execute(&stage.body, &first, totals)?,
                _ => self.walk(&stage.body, panel, 0..chunks, totals)?,
            }
        }
        Ok(())
    }

    /// Runs one stage on some chunks of a panel, and adds to their `totals`. `accumulators` come with the results of the
    /// earlier stages, and leave with those of this one too.
    pub(super) fn run_segment(
        &mut self,
        panel: usize,
        stage: usize,
        chunks: Range<usize>,
        accumulators: &mut [u8],
        totals: &mut [f64],
    ) -> Result<()> {
        let (stages, at) = (&self.plan.code.stages, self.at(panel, chunks.start));
        self.memory[..accumulators.len()].copy_from_slice(accumulators);
        for earlier in &stages[..=stage] {
            self.execute(&earlier.prologue, &at, &mut [])?;
        }
        self.walk(&stages[stage].body, panel, chunks, totals)?;
        accumulators.copy_from_slice(&self.memory[..accumulators.len()]);
        Ok(())
    }

    /// Adds the groups' partial sums for one chunk in order, and writes the totals.
    pub(super) fn store_totals<'p>(
        &mut self,
        chunk: usize,
        groups: impl Iterator<Item = &'p [f64]>,
    ) -> Result<()> {
        let (plan, chunk) = (self.plan, self.plan.blocks.chunk(chunk));
        let mut sums = Scratch::<f64>::new(plan.totals_in_chunk())?;
        sums.fill(0.0);
        groups.for_each(|terms| zip(&mut *sums, terms).for_each(|(sum, term)| *sum += term));
        let each = sums.len() / plan.code.totals.len();
        for (&operand, sums) in zip(&plan.code.totals, sums.chunks(each)) {
            let dims = plan.blocks.by_lines([1, chunk.len]);
            let values = Matrix::new(sums, 0, dims, plan.blocks.by_lines([0, 1]));
            self.writer.store(values, plan.block(operand, Span::default(), chunk, dims), false);
        }
        Ok(())
    }

    #[inline]
    fn at(&self, panel: usize, chunk_index: usize) -> At {
        let blocks = &self.plan.blocks;
        let (rows, chunk) = (blocks.panel(panel), blocks.chunk(chunk_index));
        let next = match blocks.stays_in_cache() {
            true => (blocks.panel(panel + 1), chunk),
            false => (rows, blocks.chunk(chunk_index + 1)),
        };
        At { panel: rows, chunk, chunk_index, next }
    }

    fn walk(
        &mut self,
        body: &[Instruction],
        panel: usize,
        chunks: Range<usize>,
        totals: &mut [f64],
    ) -> Result<()> {
        if body.is_empty() {
            return Ok(());
        }
        let totals = super::parts(totals, self.plan.totals_in_chunk());
        zip(chunks, totals)
            .try_for_each(|(chunk, totals)| self.execute(body, &self.at(panel, chunk), totals))
    }

    fn execute(&mut self, instructions: &[Instruction], at: &At, totals: &mut [f64]) -> Result<()> {
        let Self { plan, reads, writer, memory, borrowed } = self;
        let (registers, blocks, memory) = (&plan.code.registers[..], &plan.blocks, &mut **memory);
        let whole = blocks.by_lines([at.panel.len, at.chunk.len]);
        for instruction in instructions {
            let result = &registers[instruction.result];
            let varies = blocks.by_lines(result.varies);
            let dims = [if varies[0] { whole[0] } else { 1 }, if varies[1] { whole[1] } else { 1 }];
            let writes =
                !matches!(instruction.action, Action::Store(_) | Action::Total(..) | Action::Check);
            let (out, sources) = Sources::around(memory, result, at, writes);
            let argument = |index: usize| {
                let register = &registers[instruction.arguments[index]];
                let [by_line, by_element] = blocks.by_lines(register.varies);
                let step = if by_line { if by_element { whole[1] } else { 1 } } else { 0 };
                let in_place = register.borrows.and_then(|input| borrowed[input]);
                let (bytes, line_step) =
                    in_place.unwrap_or_else(|| (sources.of(register, at), step));
                Argument { bytes, line_step, is_scalar: !by_element }
            };
            let matrix = |dims: [usize; 2]| {
                let Argument { bytes, line_step, is_scalar } = argument(0);
                let strides = [line_step as isize, isize::from(!is_scalar)];
                Matrix::of_bytes(bytes, registers[instruction.arguments[0]].dtype, 0, dims, strides)
            };
            let fill = |pass: &mut Pass<'_>| {
                if let Some(prefetch) = instruction.prefetch {
                    pass.ahead = plan.ahead(prefetch, at, reads, writer, pass);
                }
            };
            macro_rules! pass {
                ($out:expr, $dims:expr) => {{
                    let mut pass = Pass::new($out, $dims);
                    for index in 0..instruction.arguments.len() {
                        pass.arguments[index] = argument(index);
                    }
                    pass
                }};
            }

            match instruction.action {
                Action::Map(run) => {
                    let mut pass = pass!(out, dims);
                    pass.join_lines(varies[1]);
                    fill(&mut pass);
                    run(&mut pass);
                }
                Action::Apply(function) => {
                    let last = instruction.arguments[instruction.arguments.len() - 1];
                    scalar::apply(function, registers[last].dtype, &mut pass!(out, dims));
                }
                Action::Fold(run) => {
                    let mut pass = pass!(out, whole);
                    fill(&mut pass);
                    run(&mut pass);
                }
                Action::Total(index, run) => {
                    let each = plan.totals_in_chunk() / plan.code.totals.len();
                    let mut pass =
                        pass!(cast_slice_mut(&mut totals[index * each..][..each]), whole);
                    fill(&mut pass);
                    run(&mut pass);
                }
                Action::Cast => matrix(dims).pack(out, result.dtype),
                Action::Fill(bytes) => out[..bytes.len()].copy_from_slice(&bytes),
                Action::Load(input) => {
                    let block = plan.block(input, at.panel, at.chunk, dims);
                    let Memory::Read(tensor) = plan.operands[input].memory else {
                        writer.load(block, out, result.dtype);
                        continue;
                    };
                    let Block { dtype, origin, strides, .. } = block;
                    // The loops read whole vectors, so the last block of a tensor may have to be copied.
                    let in_place = result.borrows.and_then(|_| {
                        let (bytes, step) =
                            (&reads[tensor][origin * dtype.size()..], strides[0] as usize);
                        let reach = (dims[0] - 1) * step + dims[1].next_multiple_of(LANES);
                        let joined = if step == dims[1] {
                            (dims[0] * step).next_multiple_of(LANES)
                        } else {
                            0
                        };
                        borrowed[input] = (reach.max(joined) * dtype.size() <= bytes.len())
                            .then_some((bytes, step));
                        borrowed[input]
                    });
                    if in_place.is_none() {
                        Matrix::of_bytes(reads[tensor], dtype, origin, dims, strides)
                            .pack(out, result.dtype);
                    }
                }
                Action::Store(output) => {
                    let operand = &plan.operands[output];
                    let is_along = operand.strides[blocks.outer_axes..].iter().any(|&by| by != 0);
                    // Every segment of a split row computes the row's results, and the first one writes them.
                    if is_along || at.chunk_index == 0 {
                        let dims = blocks
                            .by_lines([at.panel.len, if is_along { at.chunk.len } else { 1 }]);
                        let block = plan.block(output, at.panel, at.chunk, dims);
                        writer.store(matrix(dims), block, operand.is_streamed);
                    }
                }
                Action::Index => {
                    let first = blocks.position(at.chunk) as i64;
                    zip(&mut cast_slice_mut(out)[..at.chunk.len], first..)
                        .for_each(|it| *it.0 = it.1);
                }
                Action::Mark => {
                    let rows = if result.varies[0] { at.panel.len } else { 1 };
                    out[..rows * at.chunk.len].fill(0);
                    let steps = blocks.by_lines([dims[1], 1]);
                    for (row, &position) in positions(argument(0), rows).iter().enumerate() {
                        let column = (position as usize).wrapping_sub(blocks.position(at.chunk));
                        if column < at.chunk.len {
                            out[row * steps[0] + column * steps[1]] = 1;
                        }
                    }
                }
                Action::Check => {
                    let (width, mut outside) = (plan.rows.width() as u64, None);
                    let Argument { bytes, line_step, .. } = argument(0);
                    for line in 0..dims[0] {
                        let line = &cast_slice::<_, i64>(bytes)[line * line_step..][..dims[1]];
                        outside =
                            outside.or(line.iter().find(|&&position| position as u64 >= width));
                    }
                    outside.map_or(Ok(()), |&position| Err(plan.rows.misplaced(position)))?;
                }
            }
        }
        Ok(())
    }
}

/// The int64 value that each of `rows` rows has in `argument`.
fn positions(argument: Argument<'_>, rows: usize) -> &[i64] {
    &cast_slice(argument.bytes)[..rows]
}

impl<'s> Sources<'s> {
    /// Splits `result`, if the instruction `writes` it, from the other registers.
    #[inline(always)]
    fn around(
        memory: &'s mut [u8],
        result: &Register,
        at: &At,
        writes: bool,
    ) -> (&'s mut [u8], Self) {
        let (start, len) = match writes {
            true => (result.offset + result.chunk_step * at.chunk_index, result.bytes),
            false => (0, 0),
        };
        let (before, rest) = memory.split_at_mut(start);
        let (out, after) = rest.split_at_mut(len);
        (out, Self { before, after, after_start: start + len })
    }

    #[inline(always)]
    fn of(&self, register: &Register, at: &At) -> &'s [u8] {
        let start = register.offset + register.chunk_step * at.chunk_index;
        match start.checked_sub(self.after_start) {
            Some(start) => &self.after[start..][..register.bytes],
            None => &self.before[start..][..register.bytes],
        }
    }
}

impl Interpreter {
    #[inline(always)]
    fn block(&self, operand: usize, panel: Span, chunk: Span, dims: [usize; 2]) -> Block {
        let (operand, blocks) = (&self.operands[operand], &self.blocks);
        let (Memory::Read(output) | Memory::Written(output)) = operand.memory;
        let (origin, strides) = (blocks.offset(operand, panel, chunk), blocks.strides(operand));
        Block { output, dtype: operand.dtype, origin, dims, strides: blocks.by_lines(strides) }
    }

    /// What a loop over `pass` prefetches: its share of each line of an operand's next block.
    #[inline(always)]
    fn ahead(
        &self,
        Prefetch { operand, share, shares }: Prefetch,
        at: &At,
        reads: &[&[u8]],
        writer: &Writer<'_>,
        pass: &Pass<'_>,
    ) -> Ahead {
        let Block { dtype, origin, strides, .. } =
            self.block(operand, at.next.0, at.next.1, [0; 2]);
        let base = match self.operands[operand].memory {
            Memory::Read(tensor) => reads[tensor].as_ptr().addr(),
            Memory::Written(tensor) => writer.address(tensor),
        };
        let vector_step = (LANES * dtype.size()).div_ceil(shares);
        let first = origin
            .wrapping_mul(dtype.size())
            .wrapping_add(share * pass.len.div_ceil(LANES) * vector_step);
        Ahead {
            address: base.wrapping_add(first),
            line_step: strides[0] * dtype.size() as isize,
            vector_step,
        }
    }
}
