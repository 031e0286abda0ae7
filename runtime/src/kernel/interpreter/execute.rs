//! Executes instructions on one block.
#![expect(unsafe_code, reason = "native loops take raw pointers")]

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};

use super::code::{Action, Instruction, Prefetch, Register};
use super::loops::{Ahead, Argument, LANES, Pass};
use super::machine::{At, Borrowed, Machine, Run};
use super::native::{Lines, Target};
use super::outputs::Block;
use super::{Memory, scalar};
use crate::transform::Matrix;

/// The registers other than the one that an instruction writes.
struct Sources<'s> {
    run: &'s Run<'s>,
    at: &'s At,
    borrowed: &'s [Option<Borrowed<'s>>],
    before: &'s [u8],
    after: &'s [u8],
    after_start: usize,
}

impl Register {
    #[inline(always)]
    fn start(&self, at: &At) -> usize {
        self.offset + self.chunk_step * at.chunk_index
    }
}

impl Machine<'_> {
    /// `totals` has the partial sums of the block's chunk.
    pub(super) fn execute(&mut self, instructions: &[Instruction], at: &At, totals: &mut [u8]) {
        for instruction in instructions {
            match instruction.action {
                Action::Native { index, is_prologue } => {
                    self.native(index, is_prologue, at, totals)
                }
                Action::Load(input) => self.load(input, instruction.results[0], at),
                _ => self.interpret(instruction, at, totals),
            }
        }
    }

    #[inline(always)]
    fn native(&mut self, index: usize, is_prologue: bool, at: &At, totals: &mut [u8]) {
        let Self { run, writer, memory, borrowed } = self;
        let (plan, code) = (run.plan, &run.plan.code);
        let dims = if is_prologue { [1, at.panel.len] } else { at.dims };
        let (start, len) = (memory.as_mut_ptr(), memory.len());
        let lines = |target| match target {
            Target::Register(register) => {
                let it = &code.registers[register];
                if let Some((bytes, step)) = it.borrows.and_then(|input| borrowed[input]) {
                    return Lines {
                        start: bytes.as_ptr(),
                        len: bytes.len(),
                        step: step * it.dtype.size(),
                    };
                }
                let by_line = plan.blocks.by_lines(it.varies)[0];
                let step = usize::from(by_line) * dims[1] * it.dtype.size();
                Lines {
                    start: start.wrapping_add(it.start(at)),
                    len: it.bytes.min(len - it.start(at)),
                    step,
                }
            }
            Target::Output(operand) => writer.lines(plan.block(operand, at.panel, at.chunk, dims)),
            Target::Total(index) => {
                let sums = &mut totals[code.totals[index].bytes.clone()];
                Lines { start: sums.as_mut_ptr(), len: sums.len(), step: 0 }
            }
            Target::Prefetch(prefetch) => {
                let Ahead { address, line_step, .. } = run.ahead(prefetch, at, dims[1]);
                Lines {
                    start: std::ptr::without_provenance(address),
                    len: 0,
                    step: line_step as usize,
                }
            }
        };
        let loops = code.native.as_ref().expect("the code has native loops");
        // SAFETY: each range above is inside a slice that this machine borrows, and a loop writes no input. Of an output
        // it writes only this block, which is the writer's own, and the writer's `drop` runs the fence.
        unsafe { loops.run(index, dims, (start, len), lines) };
    }

    #[inline(always)]
    fn load(&mut self, input: usize, register: usize, at: &At) {
        let Self { run: Run { plan, reads, .. }, writer, memory, borrowed } = self;
        let result = &plan.code.registers[register];
        let block =
            plan.block(input, at.panel, at.chunk, at.dims_of(plan.blocks.by_lines(result.varies)));
        let out = &mut memory[result.start(at)..][..result.bytes];
        let tensor = match plan.operands[input].memory {
            Memory::Read(tensor) => tensor,
            Memory::Written(_) => return writer.load(block, out, result.dtype),
            Memory::Staged => return,
        };
        let Block { dtype, origin, dims: dims @ [lines, len], strides, .. } = block;
        if result.borrows.is_some() {
            // The loops read whole vectors, so the last block of a tensor may have to be copied.
            let (bytes, step) = (&reads[tensor][origin * dtype.size()..], strides[0] as usize);
            let joined = if step == len { (lines * len).next_multiple_of(LANES) } else { 0 };
            let reach = joined.max((lines - 1) * step + len.next_multiple_of(LANES));
            borrowed[input] = (reach * dtype.size() <= bytes.len()).then_some((bytes, step));
            if borrowed[input].is_some() {
                return;
            }
        }
        Matrix::of_bytes(reads[tensor], dtype, origin, dims, strides).pack(out, result.dtype);
    }

    #[inline(never)]
    fn interpret(&mut self, instruction: &Instruction, at: &At, totals: &mut [u8]) {
        let Self { run, writer, memory, borrowed } = self;
        let Instruction { action, arguments, results, prefetch } = instruction;
        let (plan, blocks, registers) = (run.plan, &run.plan.blocks, &run.plan.code.registers);
        let result = results.first().map(|&register| &registers[register]);
        let (start, len) = result.map_or((0, 0), |it| (it.start(at), it.bytes));
        let (before, rest) = memory.split_at_mut(start);
        let (out, after) = rest.split_at_mut(len);
        let sources = Sources { run, at, borrowed, before, after, after_start: start + len };
        let model = result.unwrap_or_else(|| &registers[arguments[0]]);
        let varies = blocks.by_lines(model.varies);
        let dims = at.dims_of(varies);

        match *action {
            Action::Apply(_, Some(vectors)) => {
                let mut pass = sources.pass(arguments, out, dims);
                pass.join_lines(varies[1]);
                sources.run_loop(vectors, &mut pass, *prefetch);
            }
            Action::Apply(function, None) => {
                let taken = registers[arguments[arguments.len() - 1]].dtype;
                scalar::apply(function, taken, &mut sources.pass(arguments, out, dims));
            }
            Action::Fold(_, fold) => {
                sources.run_loop(fold, &mut sources.pass(arguments, out, at.dims), *prefetch);
            }
            Action::Flush(fold) => {
                fold(&mut sources.pass(arguments, out, dims));
                let sums = &registers[arguments[0]];
                memory[sums.offset..][..sums.bytes].fill(0);
            }
            Action::First => {
                let Argument { bytes, line_step, .. } = sources.argument(arguments[0]);
                for (line, least) in
                    cast_slice_mut::<_, i64>(out)[..at.panel.len].iter_mut().enumerate()
                {
                    let first = first_true(&bytes[line * line_step..][..at.chunk.len]);
                    let position =
                        first.map_or(plan.rows.width(), |it| blocks.position(at.chunk) + it);
                    *least = (*least).min(position as i64);
                }
            }
            Action::Total(index, fold) => {
                let sums = &mut totals[plan.code.totals[index].bytes.clone()];
                sources.run_loop(fold, &mut sources.pass(arguments, sums, at.dims), *prefetch);
            }
            Action::Cast => sources.matrix(arguments[0], dims).pack(out, model.dtype),
            Action::Fill(bytes) => out[..bytes.len()].copy_from_slice(&bytes),
            Action::Store(output) => {
                let operand = &plan.operands[output];
                let is_along = operand.varies_along_row(blocks.outer_axes);
                // Every segment of a split row computes the row's results, and the first one writes them.
                if is_along || at.chunk_index == 0 {
                    let dims = at.dims_of(blocks.by_lines([true, is_along]));
                    let block = plan.block(output, at.panel, at.chunk, dims);
                    writer.store(sources.matrix(arguments[0], dims), block, operand.is_streamed);
                }
            }
            Action::Index => {
                let first = blocks.position(at.chunk) as i64;
                zip(&mut cast_slice_mut(out)[..at.chunk.len], first..).for_each(|it| *it.0 = it.1);
            }
            Action::Mark => {
                let rows = if model.varies[0] { at.panel.len } else { 1 };
                out[..rows * at.chunk.len].fill(0);
                let steps = blocks.by_lines([dims[1], 1]);
                for [row, column] in sources.marked(arguments[0], rows) {
                    out[row * steps[0] + column * steps[1]] = 1;
                }
            }
            Action::Pick => {
                let Argument { bytes, line_step, is_scalar } = sources.argument(arguments[0]);
                let (steps, size) =
                    (blocks.by_lines([line_step, usize::from(!is_scalar)]), model.dtype.size());
                for [row, column] in sources.marked(arguments[1], at.panel.len) {
                    let start = (row * steps[0] + column * steps[1]) * size;
                    out[row * size..][..size].copy_from_slice(&bytes[start..][..size]);
                }
            }
            Action::Check => {
                let is_outside = |&&position: &&i64| position as usize >= plan.rows.width();
                if let Some(&position) = sources.positions(arguments[0]).iter().find(is_outside) {
                    run.misplaced.get_or_init(|| position);
                }
            }
            Action::Native { .. } | Action::Load(_) => unreachable!("`execute` has run it"),
        }
    }
}

fn first_true(conditions: &[u8]) -> Option<usize> {
    let skipped =
        conditions.as_chunks::<32>().0.iter().take_while(|&chunk| *chunk == [0; 32]).count() * 32;
    conditions[skipped..].iter().position(|&holds| holds != 0).map(|at| skipped + at)
}

impl<'s> Sources<'s> {
    #[inline(always)]
    fn argument(&self, register: usize) -> Argument<'s> {
        let (plan, register) = (self.run.plan, &self.run.plan.code.registers[register]);
        let [by_line, by_element] = plan.blocks.by_lines(register.varies);
        if let Some((bytes, line_step)) = register.borrows.and_then(|input| self.borrowed[input]) {
            return Argument { bytes, line_step, is_scalar: false };
        }
        let start = register.start(self.at);
        let bytes = match start.checked_sub(self.after_start) {
            Some(start) => &self.after[start..][..register.bytes],
            None => &self.before[start..][..register.bytes],
        };
        let line_step = usize::from(by_line) * if by_element { self.at.dims[1] } else { 1 };
        Argument { bytes, line_step, is_scalar: !by_element }
    }

    #[inline(always)]
    fn pass<'p>(&self, arguments: &[usize], out: &'p mut [u8], dims: [usize; 2]) -> Pass<'p>
    where
        's: 'p,
    {
        let mut pass = Pass::new(out, dims);
        zip(&mut pass.arguments, arguments)
            .for_each(|(slot, &register)| *slot = self.argument(register));
        pass
    }

    #[inline(always)]
    fn run_loop(
        &self,
        vectors: super::loops::Loop,
        pass: &mut Pass<'_>,
        prefetch: Option<Prefetch>,
    ) {
        if let Some(prefetch) = prefetch {
            pass.ahead = self.run.ahead(prefetch, self.at, pass.len);
        }
        vectors(pass);
    }

    #[inline(always)]
    fn matrix(&self, register: usize, dims: [usize; 2]) -> Matrix<'s> {
        let Argument { bytes, line_step, is_scalar } = self.argument(register);
        let strides = [line_step as isize, isize::from(!is_scalar)];
        Matrix::of_bytes(bytes, self.run.plan.code.registers[register].dtype, 0, dims, strides)
    }

    /// For each of the first `rows` whose position in `register` lies in this block, the row and that column.
    fn marked(&self, register: usize, rows: usize) -> impl Iterator<Item = [usize; 2]> {
        let (first, len) = (self.run.plan.blocks.position(self.at.chunk), self.at.chunk.len);
        zip(0..rows, self.positions(register).iter().cycle())
            .map(move |(row, &position)| [row, (position as usize).wrapping_sub(first)])
            .filter(move |&[_, column]| column < len)
    }

    /// The int64 that each row has in a register, or the one that all have.
    fn positions(&self, register: usize) -> &'s [i64] {
        let by_row = self.run.plan.code.registers[register].varies[0];
        &cast_slice(self.argument(register).bytes)[..if by_row { self.at.panel.len } else { 1 }]
    }
}

impl Run<'_> {
    /// What a loop over lines of `len` prefetches: its share of each line of an operand's next block.
    #[inline(always)]
    fn ahead(&self, Prefetch { operand, share, shares }: Prefetch, at: &At, len: usize) -> Ahead {
        let Block { dtype, origin, strides, .. } =
            self.plan.block(operand, at.next.0, at.next.1, [0; 2]);
        let base = self.address(self.plan.operands[operand].memory).unwrap_or_default();
        let vector_step = (LANES * dtype.size()) >> shares.ilog2();
        let first = origin
            .wrapping_mul(dtype.size())
            .wrapping_add(share * len.div_ceil(LANES) * vector_step);
        Ahead {
            address: base.wrapping_add(first),
            line_step: strides[0] * dtype.size() as isize,
            vector_step,
        }
    }
}
