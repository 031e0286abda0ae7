//! Runs an element-wise program on the blocks of a [tiled](crate::kernel::Tiled) output, as its kernel finishes them.
//!
//! The program's first input is the kernel's result. That has no memory: the kernel writes each block into the register
//! that would hold it.

use std::fmt;
use std::ops::Range;

use super::blocks::{Blocks, Span};
use super::machine::{At, Machine, Run};
use super::{Interpreter, Memory, Operand};
use crate::error::Result;
use crate::kernel::program::Program;
use crate::kernel::tiled::{BLOCK_COLUMNS, BLOCK_ROWS};
use crate::shape::{Layout, RowAxes};
use crate::tensor::Geometry;

/// An epilogue, specialised to its operands.
pub(crate) struct Epilogue {
    plan: Interpreter,
    /// The register of the kernel's result, unless the program ignores that.
    result: Option<usize>,
}

/// An epilogue with the memory of one run.
pub struct BoundEpilogue<'a> {
    run: Run<'a>,
    result: Option<usize>,
}

/// One thread's registers for an epilogue.
pub(in crate::kernel) struct EpilogueMachine<'a> {
    machine: Machine<'a>,
    result: Option<usize>,
}

impl Epilogue {
    /// The first of `inputs` is the kernel's result, in its compute type. It and the `outputs` lie in `layout`, with
    /// more than one column.
    pub(crate) fn new(
        program: &Program,
        layout: Layout,
        inputs: &[&Geometry],
        outputs: &[&Geometry],
    ) -> Result<Self> {
        let dims = inputs[0].meta.dims();
        let order = layout.axis_order(dims.len());
        let in_memory_order = |operands: &[&Geometry]| -> Result<Vec<_>> {
            operands.iter().map(|it| it.broadcast_and_permuted(dims, &order)).collect()
        };
        let (inputs, outputs) = (in_memory_order(inputs)?, in_memory_order(outputs)?);
        let (inputs, outputs) = (Vec::from_iter(&inputs), Vec::from_iter(&outputs));
        let program = Program { row_axes: Some(RowAxes::LAST), ..program.clone() };
        let memory = |input: usize| input.checked_sub(1).map_or(Memory::Staged, Memory::Read);
        let (rows, operands) = Operand::all(&program, &inputs, &outputs, memory, false)?;
        let blocks = Blocks::of_size(&rows, [BLOCK_ROWS, BLOCK_COLUMNS]);
        let plan = Interpreter::of(rows, blocks, &program.formula.specialised(), operands);
        let result = plan.code.registers.iter().position(|it| it.borrows == Some(0));
        Ok(Self { plan, result })
    }

    /// `reads` has the memory of each input after the first.
    pub(crate) fn bind<'a>(
        &'a self,
        reads: &'a [&'a [u8]],
        writes: &'a mut [&mut [u8]],
    ) -> BoundEpilogue<'a> {
        BoundEpilogue { run: Run::new(&self.plan, reads, writes), result: self.result }
    }
}

impl<'a> BoundEpilogue<'a> {
    /// The size of an element of the last output, and where each operand starts that lies as that does.
    pub(in crate::kernel) fn addresses(&self) -> (usize, impl Iterator<Item = usize>) {
        let operands = &self.run.plan.operands;
        let (last, size) =
            (&operands[operands.len() - 1], operands[operands.len() - 1].dtype.size());
        let alike = operands
            .iter()
            .filter(move |it| (it.dtype.size(), &it.strides) == (size, &last.strides));
        (size, alike.filter_map(move |it| Some(self.run.address(it.memory)? + it.origin * size)))
    }

    pub(in crate::kernel) fn machine(&'a self) -> Result<EpilogueMachine<'a>> {
        Ok(EpilogueMachine { machine: Machine::new(&self.run)?, result: self.result })
    }
}

impl EpilogueMachine<'_> {
    /// Computes these `rows` of one chunk of columns. `stage` writes the kernel's result for some of them, packed.
    pub(in crate::kernel) fn run(
        &mut self,
        mut rows: Range<usize>,
        chunk_index: usize,
        stage: &mut dyn FnMut(&mut [u8], Range<usize>),
    ) {
        let Interpreter { blocks, code, .. } = self.machine.run.plan;
        let (chunk, period) = (blocks.chunk(chunk_index), blocks.dims[blocks.outer_axes - 1]);
        while !rows.is_empty() {
            let (outer, first) = (rows.start / period, rows.start % period);
            let panel = Span { outer, first, len: rows.len().min(blocks.rows).min(period - first) };
            if let Some(register) = self.result.map(|it| &code.registers[it]) {
                let bytes = &mut self.machine.memory[register.offset..][..register.bytes];
                stage(bytes, rows.start..rows.start + panel.len);
            }
            let dims = [panel.len, chunk.len];
            let at = At { panel, chunk, chunk_index, dims, next: (panel, chunk) };
            for stage in &code.stages {
                self.machine.execute(&stage.prologue, &at, &mut []);
                self.machine.execute(&stage.body, &at, &mut []);
            }
            rows.start += panel.len;
        }
    }
}

impl fmt::Debug for BoundEpilogue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BoundEpilogue")
    }
}
