//! Gathers instructions into native loops.

use smallvec::SmallVec;

use super::body::{self, Body, Op, Value};
use super::emit::{ALIGNMENTS, Emitter, POINTERS};
use super::registers::Allocation;
use super::x86::Assembler;
use super::{Loop, Scalar, Stream, StreamKind, Vectors};
use crate::dtype::DType;
use crate::kernel::interpreter::Operand;
use crate::kernel::interpreter::blocks::Blocks;
use crate::kernel::interpreter::code::{Action, Code, Instruction, Prefetch, Register};
use crate::kernel::interpreter::loops::LANES;
use crate::math::{Function, Reducer};

/// How many streams a loop leaves free, for prefetches.
const PREFETCHES: usize = 2;

/// Where a stream of a loop is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::kernel::interpreter) enum Target {
    Register(usize),
    /// The block of the output operand with this index.
    Output(usize),
    /// The partial sums of the total with this index.
    Total(usize),
    Prefetch(Prefetch),
}

/// A loop whose registers have no memory yet.
pub(in crate::kernel::interpreter) struct Draft {
    body: Body,
    allocation: Allocation,
    streams: Vec<(Target, Stream)>,
    /// The register of each scalar, and whether it differs between lines.
    scalars: Vec<(usize, bool)>,
    lens: [usize; 2],
}

/// One list of instructions, and what their lines are.
struct Section<'a> {
    registers: &'a [Register],
    operands: &'a [Operand],
    blocks: &'a Blocks,
    /// Whether it is a prologue, whose one line has an element for each row.
    is_prologue: bool,
    /// How many instructions of the whole code read each register.
    readers: &'a [usize],
    has_avx512: bool,
}

/// Replaces the runs of instructions that can be native by one instruction each, and returns the loops for those.
pub(in crate::kernel::interpreter) fn group(
    code: &mut Code,
    blocks: &Blocks,
    operands: &[Operand],
    has_avx512: bool,
) -> Vec<Draft> {
    let (mut readers, mut drafts) = (vec![0; code.registers.len()], Vec::new());
    let all =
        code.stages.iter().flat_map(|it| it.prologue.iter().chain(&it.body)).chain(&code.setup);
    all.flat_map(|it| &it.arguments).for_each(|&register| readers[register] += 1);
    for stage in &mut code.stages {
        for (instructions, is_prologue) in [(&mut stage.prologue, true), (&mut stage.body, false)] {
            let (registers, readers) = (&code.registers[..], &readers[..]);
            let section = Section { registers, operands, blocks, is_prologue, readers, has_avx512 };
            *instructions = section.group(std::mem::take(instructions), &mut drafts);
        }
    }
    drafts
}

impl Section<'_> {
    /// Whether a register's value differs between the lines, and within one.
    fn varies(&self, register: usize) -> [bool; 2] {
        let varies = self.registers[register].varies;
        if self.is_prologue { [false, varies[0]] } else { self.blocks.by_lines(varies) }
    }

    fn has_one_line(&self) -> bool {
        self.is_prologue || self.blocks.by_lines([self.blocks.rows, self.blocks.columns])[0] == 1
    }

    fn is_whole(&self, register: usize) -> bool {
        let [by_line, by_element] = self.varies(register);
        by_element && (by_line || self.has_one_line())
    }

    fn is_native(&self, instruction: &Instruction) -> bool {
        let Instruction { action, arguments, results, .. } = instruction;
        let dtype = |register: &usize| self.registers[*register].dtype;
        let takes = |allowed: &[DType]| arguments.iter().all(|it| allowed.contains(&dtype(it)));
        // A scalar that is kept for each chunk has no fixed place.
        let has_places =
            arguments.iter().all(|&it| self.varies(it)[1] || !self.registers[it].is_kept);
        let floats = [DType::F32, DType::F16, DType::BF16];
        // A prologue's loop is made for a known number of rows.
        let has_known_len = !(self.is_prologue && self.blocks.is_epilogue);
        has_places
            && has_known_len
            && match *action {
                Action::Apply(function, _) => {
                    body::has(function)
                        && takes(&[DType::F32, DType::Bool])
                        && self.is_whole(results[0])
                }
                Action::Cast => {
                    takes(&floats)
                        && self.varies(arguments[0])[1]
                        && floats.contains(&dtype(&results[0]))
                        && self.is_whole(results[0])
                }
                Action::Fold(..) => {
                    takes(&[DType::F32])
                        && (!self.blocks.is_transposed || dtype(&results[0]) == DType::F32)
                }
                Action::Total(..) => takes(&[DType::F32]) && !self.blocks.is_transposed,
                // Unaligned lines can be written past the cache only from a register, where they follow each other.
                Action::Store(output) => {
                    let operand = &self.operands[output];
                    let [line_step, step] = self.blocks.by_lines(self.blocks.strides(operand));
                    let starts =
                        operand.strides.iter().map(|it| it.unsigned_abs()).filter(|&it| it != 1);
                    let is_aligned =
                        starts.chain([operand.origin]).all(|it| it.is_multiple_of(LANES / 2));
                    let lies_in_lines = !self.is_prologue && step == 1 && line_step >= 0;
                    // AVX2 cannot store a part of a vector of 16-bit floats.
                    let has_tail = || self.lens().iter().any(|len| !len.is_multiple_of(LANES / 2));
                    let can_write = match operand.dtype {
                        DType::F32 => !operand.is_streamed || is_aligned,
                        DType::F16 | DType::BF16 => {
                            !operand.is_streamed
                                && self.varies(arguments[0])[1]
                                && (self.has_avx512 || !has_tail())
                        }
                        _ => false,
                    };
                    lies_in_lines && takes(&[operand.dtype]) && can_write
                }
                _ => false,
            }
    }

    /// The length of a line, and of the last one along its axis.
    fn lens(&self) -> [usize; 2] {
        let Blocks { dims, outer_axes, rows, columns, is_transposed, .. } = self.blocks;
        let (dim, len) = match self.is_prologue || *is_transposed {
            true => (dims[outer_axes - 1], *rows),
            false => (dims[dims.len() - 1], *columns),
        };
        [len, (dim.max(1) - 1) % len + 1]
    }

    /// Orders the instructions so that few loops result: all others that are ready, then all native ones, and so on.
    fn group(&self, mut waiting: Vec<Instruction>, drafts: &mut Vec<Draft>) -> Vec<Instruction> {
        let mut done = Vec::new();
        while !waiting.is_empty() {
            done.extend(take_ready(&mut waiting, |it| !self.is_native(it)));
            self.make_loops(take_ready(&mut waiting, |it| self.is_native(it)), &mut done, drafts);
        }
        done
    }

    /// Makes one loop of `run`, or several if the CPU has too few registers for that, or would mostly wait.
    fn make_loops(
        &self,
        mut run: Vec<Instruction>,
        done: &mut Vec<Instruction>,
        drafts: &mut Vec<Draft>,
    ) {
        if run.is_empty() {
            return;
        }
        let later = match self.draft(&run) {
            Ok((draft, arguments, results)) => {
                let action = Action::Native { index: drafts.len(), is_prologue: self.is_prologue };
                done.push(Instruction { action, arguments, results, prefetch: None });
                return drafts.push(draft);
            }
            Err(_) if run.len() == 1 => return done.extend(run),
            Err(Misfit::TooLarge) => run.split_off(run.len() / 2),
            Err(Misfit::TooDeep { middle }) => split_off_unneeded(&mut run, middle),
        };
        self.make_loops(run, done, drafts);
        self.make_loops(later, done, drafts);
    }

    /// The loop for `run`, the registers that it reads from memory, and those that it writes there.
    fn draft(&self, run: &[Instruction]) -> Result<(Draft, Registers, Registers), Misfit> {
        let mut it = Builder {
            section: self,
            body: Body { has_avx512: self.has_avx512, ..Body::default() },
            streams: Vec::new(),
            scalars: Vec::new(),
            values: Vec::new(),
            arguments: Registers::new(),
        };
        let mut results = Registers::new();
        for instruction in run {
            let values: SmallVec<[_; 3]> =
                instruction.arguments.iter().map(|&register| it.value(register)).collect();
            match instruction.action {
                Action::Apply(..) | Action::Cast => {
                    let result = instruction.results[0];
                    let value = match instruction.action {
                        Action::Apply(function, _) => {
                            it.body.apply(function, &values).expect("the function is native")
                        }
                        _ => it.body.rounded(values[0], self.registers[result].dtype),
                    };
                    it.values.push((result, value));
                    let inside =
                        run.iter().flat_map(|it| &it.arguments).filter(|&&it| it == result).count();
                    if inside < self.readers[result] {
                        it.store(
                            Target::Register(result),
                            self.registers[result].dtype,
                            StreamKind::Written,
                            value,
                        );
                        results.push(result);
                    }
                }
                Action::Fold(reducer, _) if self.blocks.is_transposed => {
                    it.accumulate(Target::Register(instruction.results[0]), reducer, values[0]);
                }
                Action::Fold(reducer, _) => {
                    it.scalars.push((instruction.results[0], true));
                    it.body.folds.push((reducer, it.scalars.len() - 1));
                    it.body.push(Op::Fold(it.body.folds.len() - 1, values[0]));
                }
                Action::Total(index, _) => {
                    it.accumulate(Target::Total(index), Reducer::Sum, values[0])
                }
                Action::Store(output) => {
                    let Operand { dtype, is_streamed: is_large, .. } = self.operands[output];
                    it.store(
                        Target::Output(output),
                        dtype,
                        StreamKind::Output { is_large },
                        values[0],
                    );
                }
                _ => unreachable!("the instruction is native"),
            }
        }
        let choices = Vectors::choices(self.has_avx512);
        let allocation = choices.iter().find_map(|&vectors| Allocation::new(&it.body, vectors));
        let vectors = allocation.as_ref().map_or(choices[choices.len() - 1], |it| it.vectors);
        if let Some(middle) = it.middle_of_long_chain(run, vectors.longest_chain) {
            return Err(Misfit::TooDeep { middle });
        }
        let Builder { body, streams, scalars, arguments, .. } = it;
        let has_pointers = streams.len() + PREFETCHES <= POINTERS.len();
        let allocation = allocation.filter(|_| has_pointers).ok_or(Misfit::TooLarge)?;
        Ok((Draft { body, allocation, streams, scalars, lens: self.lens() }, arguments, results))
    }
}

type Registers = SmallVec<[usize; 4]>;

/// Why some instructions cannot be one loop.
enum Misfit {
    /// They need more registers than the CPU has.
    TooLarge,
    /// They form too long a chain, whose middle is the instruction with this index.
    TooDeep { middle: usize },
}

/// Leaves in `run` the instruction at `last` and those that it needs, and returns the others.
fn split_off_unneeded(run: &mut Vec<Instruction>, last: usize) -> Vec<Instruction> {
    let mut needed = run[last].results.clone();
    for instruction in run[..=last].iter().rev() {
        if instruction.results.iter().any(|it| needed.contains(it)) {
            needed.extend_from_slice(&instruction.arguments);
        }
    }
    run.extract_if(.., |it| !it.results.iter().any(|it| needed.contains(it))).collect()
}

/// Takes the instructions that `is_wanted` accepts, and that need nothing from one which stays.
fn take_ready(
    waiting: &mut Vec<Instruction>,
    is_wanted: impl Fn(&Instruction) -> bool,
) -> Vec<Instruction> {
    let mut pending = Registers::new();
    let is_ready = |it: &mut Instruction| {
        let is_ready =
            is_wanted(it) && it.arguments.iter().all(|argument| !pending.contains(argument));
        pending.extend(it.results.iter().copied().filter(|_| !is_ready));
        is_ready
    };
    waiting.extract_if(.., is_ready).collect()
}

struct Builder<'a> {
    section: &'a Section<'a>,
    body: Body,
    streams: Vec<(Target, Stream)>,
    scalars: Vec<(usize, bool)>,
    /// The value of each register that the loop has read or computed.
    values: Vec<(usize, Value)>,
    arguments: Registers,
}

impl Builder<'_> {
    fn stream(&mut self, target: Target, dtype: DType, kind: StreamKind) -> usize {
        self.streams.push((target, Stream { dtype, kind }));
        self.streams.len() - 1
    }

    fn store(&mut self, target: Target, dtype: DType, kind: StreamKind, value: Value) {
        let stream = self.stream(target, dtype, kind);
        self.body.push(Op::Store(stream, value));
    }

    /// Combines `terms` into memory that all lines share.
    fn accumulate(&mut self, target: Target, reducer: Reducer, terms: Value) {
        let stream = self.stream(target, DType::F32, StreamKind::Written);
        let function = match reducer {
            Reducer::Sum => Function::Add,
            Reducer::Max => Function::Max,
            Reducer::Min => Function::Min,
        };
        let earlier = self.body.push(Op::Load(stream));
        let total = self.body.apply(function, &[earlier, terms]).expect("each reducer is native");
        self.body.push(Op::Store(stream, total));
    }

    /// If the body has a chain of more than `limit` operations, the instruction of `run` that ends nearest its middle.
    /// That is never the last one, so a split there makes progress.
    fn middle_of_long_chain(&self, run: &[Instruction], limit: usize) -> Option<usize> {
        let depths = self.body.depths();
        let longest = depths.iter().copied().max().filter(|&it| it > limit)?;
        let depth = |instruction: &Instruction| {
            let value = self.values.iter().find(|it| instruction.results.contains(&it.0))?;
            Some(depths[value.1])
        };
        let candidates = run[..run.len() - 1].iter().enumerate();
        let distances =
            candidates.filter_map(|(at, it)| Some((depth(it)?.abs_diff(longest / 2), at)));
        distances.min().map(|(_, at)| at)
    }

    fn value(&mut self, register: usize) -> Value {
        if let Some((_, value)) = self.values.iter_mut().find(|it| it.0 == register) {
            *value = self.body.refreshed(*value);
            return *value;
        }
        let (dtype, [by_line, by_element]) =
            (self.section.registers[register].dtype, self.section.varies(register));
        let read = if by_element {
            Op::Load(self.stream(Target::Register(register), dtype, StreamKind::Read))
        } else {
            self.scalars.push((register, by_line));
            Op::Scalar(self.scalars.len() - 1)
        };
        let read = self.body.push(read);
        let value = if dtype == DType::Bool { self.body.condition(read) } else { read };
        self.arguments.push(register);
        self.values.push((register, value));
        value
    }
}

impl Draft {
    pub(in crate::kernel::interpreter) fn operations(&self) -> usize {
        self.body.ops.len()
    }

    /// Whether the loop writes the output operand of this index.
    pub(in crate::kernel::interpreter) fn writes(&self, operand: usize) -> bool {
        self.streams.iter().any(|it| it.0 == Target::Output(operand))
    }

    /// Has the loop prefetch a share of an operand of `dtype`, if it has a register left for that.
    pub(in crate::kernel::interpreter) fn prefetch(&mut self, prefetch: Prefetch, dtype: DType) {
        let stream = Stream { dtype, kind: StreamKind::Prefetched { shares: prefetch.shares } };
        self.streams.extend(
            (self.streams.len() < POINTERS.len()).then_some((Target::Prefetch(prefetch), stream)),
        );
    }

    pub(super) fn assemble(self, to: &mut Assembler, registers: &[Register]) -> Loop {
        let scalar = |&(register, is_by_line): &(usize, bool)| {
            let Register { offset, dtype, .. } = registers[register];
            Scalar { offset, dtype, is_by_line }
        };
        let scalars: Vec<_> = self.scalars.iter().map(scalar).collect();
        let (targets, streams): (Vec<_>, Vec<_>) = self.streams.into_iter().unzip();
        let has_large_output =
            streams.iter().any(|it| it.kind == StreamKind::Output { is_large: true });
        let mut entry = |len: usize| {
            let (body, allocation, streams, scalars) =
                (&self.body, &self.allocation, &streams[..], &scalars[..]);
            let mut function = |alignment| {
                Emitter { to, body, allocation, streams, scalars, len, alignment, constants: 0 }
                    .function()
            };
            let for_any = function(1);
            (
                len,
                ALIGNMENTS
                    .map(|it| if has_large_output && it > 1 { function(it) } else { for_any }),
            )
        };
        let first = entry(self.lens[0]);
        let entries =
            [first, if self.lens[1] == self.lens[0] { first } else { entry(self.lens[1]) }];
        let reach = |it: &Scalar| {
            [it.offset + it.dtype.size(), usize::from(it.is_by_line) * it.dtype.size()]
        };
        Loop { streams, targets, scalars_reach: scalars.iter().map(reach).collect(), entries }
    }
}
