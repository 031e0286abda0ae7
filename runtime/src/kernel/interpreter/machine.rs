//! One thread's registers, and the order in which it takes the blocks.

use std::iter::zip;
use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::cast_slice;
use smallvec::{SmallVec, smallvec};

use super::blocks::Span;
use super::code::{Instruction, Total};
use super::outputs::{Block, Outputs, Writer};
use super::{Interpreter, Memory};
use crate::cpu::simd::vectorize;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::Scratch;
use crate::transform::Matrix;

/// What the threads of one run share.
pub(super) struct Run<'a> {
    pub(super) plan: &'a Interpreter,
    pub(super) reads: &'a [&'a [u8]],
    pub(super) outputs: Outputs<'a>,
    /// A position that was outside its row. The run goes on, since on a device the outputs must still be written.
    pub(super) misplaced: OnceLock<i64>,
}

impl<'a> Run<'a> {
    #[inline]
    pub(super) fn new(
        plan: &'a Interpreter,
        reads: &'a [&'a [u8]],
        writes: &'a mut [&mut [u8]],
    ) -> Self {
        Self { plan, reads, outputs: Outputs::new(writes), misplaced: OnceLock::new() }
    }

    /// Where an operand's tensor starts, to prefetch from.
    #[inline(always)]
    pub(super) fn address(&self, memory: Memory) -> Option<usize> {
        match memory {
            Memory::Read(tensor) => Some(self.reads[tensor].as_ptr().addr()),
            Memory::Written(tensor) => Some(self.outputs.address(tensor)),
            Memory::Staged => None,
        }
    }
}

pub(super) struct Machine<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) writer: Writer<'a>,
    pub(super) memory: Scratch<u8>,
    /// For each input, its current block if that is used where it lies.
    pub(super) borrowed: SmallVec<[Option<Borrowed<'a>>; 8]>,
}

/// An input's bytes from the start of a block, and the elements from one of its lines to the next.
pub(super) type Borrowed<'a> = (&'a [u8], usize);

/// The block that instructions work on.
#[derive(Clone, Copy)]
pub(super) struct At {
    pub(super) panel: Span,
    pub(super) chunk: Span,
    pub(super) chunk_index: usize,
    /// The number of its lines, and their length.
    pub(super) dims: [usize; 2],
    /// The block to prefetch.
    pub(super) next: (Span, Span),
}

impl<'a> Machine<'a> {
    #[expect(unsafe_code, reason = "machines share the outputs")]
    pub(super) fn new(run: &'a Run<'a>) -> Result<Self> {
        // SAFETY: a run gives each block to one machine, once, and the blocks of an output without gaps do not overlap.
        let (writer, plan) = (unsafe { run.outputs.writer() }, run.plan);
        let (memory, borrowed) =
            (Scratch::new(plan.code.bytes)?, smallvec![None; plan.operands.len()]);
        let mut machine = Self { run, writer, memory, borrowed };
        if plan.blocks.panels > 0 {
            machine.execute(&plan.code.setup, &machine.at(0, 0), &mut []);
        }
        Ok(machine)
    }

    /// The machine in a thread's `slot`, which the first call makes.
    pub(super) fn kept_in<'s>(
        slot: &'s mut Option<Self>,
        run: &'a Run<'a>,
    ) -> Result<&'s mut Self> {
        match slot {
            Some(machine) => Ok(machine),
            None => Ok(slot.insert(Self::new(run)?)),
        }
    }

    /// Runs all stages on one panel. `totals` has the partial sums of all chunks.
    pub(super) fn run_panel(&mut self, panel: usize, totals: &mut [u8]) {
        let (code, chunks) = (&self.run.plan.code, self.run.plan.blocks.chunks);
        self.memory[..code.identities.len()].copy_from_slice(&code.identities);
        let first = self.at(panel, 0);
        for stage in &code.stages {
            self.execute(&stage.prologue, &first, &mut []);
            match chunks {
                1 => self.execute(&stage.body, &first, totals),
                _ => self.walk(&stage.body, panel, 0..chunks, totals),
            }
        }
    }

    /// Runs one stage on some chunks of a panel, and adds to their `totals`. `accumulators` come with the results of the
    /// earlier stages, and leave with those of this one too.
    pub(super) fn run_segment(
        &mut self,
        panel: usize,
        stage: usize,
        chunks: Range<usize>,
        accumulators: &mut [u8],
        totals: &mut [u8],
    ) {
        let (stages, at) = (&self.run.plan.code.stages, self.at(panel, chunks.start));
        self.memory[..accumulators.len()].copy_from_slice(accumulators);
        for earlier in &stages[..=stage] {
            self.execute(&earlier.prologue, &at, &mut []);
        }
        self.walk(&stages[stage].body, panel, chunks, totals);
        accumulators.copy_from_slice(&self.memory[..accumulators.len()]);
    }

    /// Adds the groups' partial sums for one chunk in order, and writes the totals.
    pub(super) fn store_totals<'p>(
        &mut self,
        chunk: usize,
        groups: impl Iterator<Item = &'p [u8]> + Clone,
    ) -> Result<()> {
        let (plan, chunk) = (self.run.plan, self.run.plan.blocks.chunk(chunk));
        let mut sums = Scratch::<f64>::new(chunk.len)?;
        for Total { operand, dtype, bytes } in &plan.code.totals {
            sums.fill(0.0);
            for terms in groups.clone().map(|group| &group[bytes.clone()]) {
                vectorize(
                    #[inline(always)]
                    || match dtype {
                        DType::F32 => add_to::<f32>(&mut sums, cast_slice(terms)),
                        _ => add_to::<f64>(&mut sums, cast_slice(terms)),
                    },
                );
            }
            let dims = plan.blocks.by_lines([1, chunk.len]);
            let values = Matrix::new(&sums, 0, dims, plan.blocks.by_lines([0, 1]));
            self.writer.store(values, plan.block(*operand, Span::default(), chunk, dims), false);
        }
        Ok(())
    }

    #[inline]
    fn at(&self, panel: usize, chunk_index: usize) -> At {
        let blocks = &self.run.plan.blocks;
        let (rows, chunk) = (blocks.panel(panel), blocks.chunk(chunk_index));
        let next = match blocks.stays_in_cache() {
            true => (blocks.panel(panel + 1), chunk),
            false => (rows, blocks.chunk(chunk_index + 1)),
        };
        At { panel: rows, chunk, chunk_index, dims: blocks.by_lines([rows.len, chunk.len]), next }
    }

    fn walk(
        &mut self,
        body: &[Instruction],
        panel: usize,
        chunks: Range<usize>,
        totals: &mut [u8],
    ) {
        if body.is_empty() {
            return;
        }
        let totals = super::parts(totals, self.run.plan.code.totals_bytes());
        zip(chunks, totals)
            .for_each(|(chunk, totals)| self.execute(body, &self.at(panel, chunk), totals));
    }
}

#[inline(always)]
fn add_to<T: Copy + Into<f64>>(sums: &mut [f64], terms: &[T]) {
    for (sum, &term) in zip(sums, terms) {
        *sum += term.into();
    }
}

impl At {
    /// The dims of a value of the block that `varies` between its lines, and within one.
    #[inline(always)]
    pub(super) fn dims_of(&self, varies: [bool; 2]) -> [usize; 2] {
        [if varies[0] { self.dims[0] } else { 1 }, if varies[1] { self.dims[1] } else { 1 }]
    }
}

impl Interpreter {
    #[inline(always)]
    pub(super) fn block(
        &self,
        operand: usize,
        panel: Span,
        chunk: Span,
        dims: [usize; 2],
    ) -> Block {
        let (operand, blocks) = (&self.operands[operand], &self.blocks);
        let output = if let Memory::Written(output) = operand.memory { output } else { 0 };
        let (origin, strides) = (blocks.offset(operand, panel, chunk), blocks.strides(operand));
        Block { output, dtype: operand.dtype, origin, dims, strides: blocks.by_lines(strides) }
    }
}
