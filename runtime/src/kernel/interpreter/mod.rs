//! Runs a formula on the CPU.
//!
//! The operands are cut into *blocks* that fit the first-level cache, and each step is one vector loop over a block.
//! Where it can, `native` joins those of a stage into one loop of machine code.
//! A *panel*, a few whole rows, goes through all the stages before the next one starts, so it is read from memory once.
//! Where the cuts lie depends only on the shapes and strides, so the results have the same bits on any number of threads.

mod allocate;
mod blocks;
mod code;
mod epilogue;
mod execute;
mod folds;
mod loops;
mod lower;
mod machine;
mod native;
mod outputs;
mod scalar;
mod table;

use std::iter::zip;
use std::ops::{Range, RangeInclusive};

use blocks::Blocks;
use code::{Action, Code};
pub use epilogue::BoundEpilogue;
pub(crate) use epilogue::Epilogue;
pub(super) use epilogue::EpilogueMachine;
use loops::LANES;
pub(crate) use lower::{is_costly, is_fast};
use machine::{Machine, Run};

use super::program::{Placement, Program, Rows};
use crate::cpu::{STREAMING_BYTES, parallel};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::math::Formula;
use crate::memory::Scratch;
use crate::shape::Strides;
use crate::tensor::Geometry;

/// With totals over all rows, each group of panels has partial sums of its own. A group has enough rows that adding the
/// partial sums costs little beside the rest, and few enough that a sum in `f32` stays accurate.
const ROWS_IN_GROUP: RangeInclusive<usize> = 32..=512;
const USUAL_GROUPS: usize = 64;

/// A formula, specialised to its operands' dtypes, dims and strides.
pub(crate) struct Interpreter {
    rows: Rows,
    blocks: Blocks,
    code: Code,
    /// The inputs of the formula, and then its outputs.
    operands: Vec<Operand>,
}

/// One input or output of the formula.
struct Operand {
    memory: Memory,
    dtype: DType,
    origin: usize,
    /// The strides along [`Blocks::dims`].
    strides: Strides,
    /// Whether it is an output so large that it is written past the cache.
    is_streamed: bool,
    is_empty: bool,
}

impl Operand {
    /// The rows of `program`, and the inputs and outputs of its formula. `memory` tells where each input tensor is.
    fn all(
        program: &Program,
        inputs: &[&Geometry],
        outputs: &[&Geometry],
        memory: impl Fn(usize) -> Memory,
        may_stream: bool,
    ) -> Result<(Rows, Vec<Self>)> {
        let Placement { rows, inputs: reads, outputs: writes } = program.place(inputs, outputs)?;
        let reads = reads.into_iter().map(|it| (memory(it.tensor), inputs[it.tensor], false, it));
        let writes = writes.into_iter().map(|window| {
            let geometry = outputs[window.tensor];
            let is_streamed = geometry.meta.byte_size() >= STREAMING_BYTES && may_stream;
            (Memory::Written(window.tensor), geometry, is_streamed, window)
        });
        let operands = reads.chain(writes).map(|(memory, geometry, is_streamed, window)| {
            let (origin, strides) = (window.origin, window.strides);
            let (dtype, is_empty) = (geometry.meta.dtype(), geometry.meta.numel() == 0);
            Self { memory, dtype, origin, strides, is_streamed, is_empty }
        });
        Ok((rows, operands.collect()))
    }

    /// Whether it has a value for each element of a row, whose axes are those after `outer_axes`.
    #[inline]
    fn varies_along_row(&self, outer_axes: usize) -> bool {
        self.strides[outer_axes..].iter().any(|&stride| stride != 0)
    }
}

/// Which of the slices that a run is given holds an operand.
#[derive(Clone, Copy)]
enum Memory {
    Read(usize),
    Written(usize),
    /// The operand is in none: a kernel writes each block of it into its register, before an epilogue runs.
    Staged,
}

impl Interpreter {
    /// Plans `program` for these tensors. An input is `None` if the only output overwrites it. The outputs have no gaps.
    pub(crate) fn new(
        program: &Program,
        inputs: &[Option<&Geometry>],
        outputs: &[&Geometry],
    ) -> Result<Self> {
        let geometries: Vec<_> = inputs.iter().map(|it| it.unwrap_or(outputs[0])).collect();
        let memory = |input: usize| match inputs[input] {
            Some(_) => Memory::Read(inputs[..input].iter().flatten().count()),
            None => Memory::Written(0),
        };
        let is_in_place = inputs.iter().any(Option::is_none);
        // With little arithmetic, several threads read and write their caches faster than memory takes their stores.
        let bytes: usize = geometries.iter().chain(outputs).map(|it| it.span()).sum();
        let stays_in_caches =
            program.row_axes.is_none() && parallel::threads() > 1 && bytes < 3 * STREAMING_BYTES;
        let may_stream = !is_in_place && !stays_in_caches;
        let (rows, mut operands) = Operand::all(program, &geometries, outputs, memory, may_stream)?;
        let formula = program.formula.specialised();
        let blocks = Blocks::new(&rows, &formula, &mut operands);
        Ok(Self::of(rows, blocks, &formula, operands))
    }

    fn of(rows: Rows, blocks: Blocks, formula: &Formula, operands: Vec<Operand>) -> Self {
        let code =
            lower::lower(formula, &blocks, &operands, operands.len() - formula.outputs.len());
        Self { rows, blocks, code, operands }
    }

    /// Whether one native loop does all the computing, on lines long enough that starting one costs little. An input that
    /// is overwritten, or an `f32` output that the loop cannot write itself, would take a pass that only copies.
    pub(crate) fn is_one_native_loop(&self) -> bool {
        let actions = self.code.stages.iter().flat_map(|stage| &stage.body).map(|it| it.action);
        let mut passes = actions.filter(|&action| match action {
            Action::Load(input) => matches!(self.operands[input].memory, Memory::Written(_)),
            Action::Store(output) => self.operands[output].dtype == DType::F32,
            _ => true,
        });
        matches!([passes.next(), passes.next()], [Some(Action::Native { .. }), None])
            && !self.blocks.is_transposed
            && self.blocks.columns >= 4 * LANES
    }

    /// Computes the outputs. `reads` has the memory of each input that is not overwritten.
    pub(crate) fn run(&self, reads: &[&[u8]], writes: &mut [&mut [u8]]) -> Result<()> {
        let run = Run::new(self, reads, writes);
        if self.code.totals.is_empty() && self.blocks.panels == 1 && !self.blocks.is_split {
            Machine::new(&run)?.run_panel(0, &mut []);
        } else {
            self.run_in_tasks(&run)?;
        }
        run.misplaced.get().map_or(Ok(()), |&position| Err(self.rows.misplaced(position)))
    }

    fn run_in_tasks<'a>(&self, run: &'a Run<'a>) -> Result<()> {
        let blocks = &self.blocks;
        let panels_in_task = match (blocks.is_split, self.code.totals.len()) {
            (true, _) => 1,
            (false, 0) => parallel::items_per_task(blocks.panels, blocks.panel_len()),
            (false, _) => {
                let rows = (self.rows.count() / USUAL_GROUPS)
                    .clamp(*ROWS_IN_GROUP.start(), *ROWS_IN_GROUP.end());
                rows.div_ceil(blocks.rows)
            }
        };
        let groups = blocks.panels.div_ceil(panels_in_task);
        let group_len = blocks.chunks * self.code.totals_bytes();
        let mut totals = Scratch::<u8>::new(groups * group_len)?;
        if blocks.is_split {
            self.run_split(run, &mut totals)?;
        } else {
            let tasks = zip(ranges(blocks.panels, panels_in_task), parts(&mut totals, group_len));
            parallel::try_for_each(tasks, self.work(), |machine, (panels, totals)| {
                let machine = Machine::kept_in(machine, run)?;
                totals.fill(0);
                panels.for_each(|panel| machine.run_panel(panel, totals));
                Ok::<_, Error>(())
            })?;
        }
        if group_len == 0 {
            return Ok(());
        }
        parallel::try_for_each(0..blocks.chunks, totals.len(), |machine, chunk| {
            let partial =
                totals.chunks(group_len).map(|it| &it[chunk * self.code.totals_bytes()..]);
            Machine::kept_in(machine, run)?.store_totals(chunk, partial)
        })
    }

    /// Runs a few long rows. Each stage is cut into *segments* for the threads, whose results are combined in order.
    fn run_split<'a>(&self, run: &'a Run<'a>, totals: &mut [u8]) -> Result<()> {
        let (blocks, identities) = (&self.blocks, &self.code.identities);
        let (size, segments) = (identities.len(), blocks.chunks.div_ceil(blocks.segment_chunks));
        let mut results = Scratch::<u8>::new(blocks.panels * size)?;
        parts(&mut results, size).take(blocks.panels).for_each(|it| it.copy_from_slice(identities));
        let mut partial = Scratch::<u8>::new(blocks.panels * segments * size)?;
        totals.fill(0);
        for stage in 0..self.code.stages.len() {
            let panels =
                parts(totals, blocks.chunks * self.code.totals_bytes()).take(blocks.panels);
            let tasks = panels.enumerate().flat_map(|(panel, totals)| {
                let totals = parts(totals, blocks.segment_chunks * self.code.totals_bytes());
                zip(ranges(blocks.chunks, blocks.segment_chunks), totals).map(move |it| (panel, it))
            });
            let tasks = zip(tasks, parts(&mut partial, size));
            parallel::try_for_each(tasks, self.work(), |machine, (task, partial)| {
                let (panel, (chunks, totals)) = task;
                let machine = Machine::kept_in(machine, run)?;
                partial.copy_from_slice(&results[panel * size..][..size]);
                machine.run_segment(panel, stage, chunks, partial, totals);
                Ok::<_, Error>(())
            })?;
            for (index, partial) in partial.chunks(size.max(1)).enumerate() {
                let results = &mut results[index / segments * size..][..size];
                for accumulator in &self.code.stages[stage].accumulators {
                    accumulator.join(results, partial, blocks.rows);
                }
            }
        }
        Ok(())
    }

    fn work(&self) -> usize {
        self.blocks.panels.saturating_mul(self.blocks.panel_len())
    }
}

/// Cuts `0..count` into ranges of `len`.
fn ranges(count: usize, len: usize) -> impl Iterator<Item = Range<usize>> + Send {
    (0..count).step_by(len).map(move |first| first..count.min(first + len))
}

/// Cuts `values` into parts of `len`, which may be zero. After the last it gives empty parts without end.
fn parts<T: Send>(mut values: &mut [T], len: usize) -> impl Iterator<Item = &mut [T]> + Send {
    std::iter::from_fn(move || values.split_off_mut(..len.min(values.len())))
}
