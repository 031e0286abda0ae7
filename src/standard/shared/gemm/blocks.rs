//! How a task is computed: block by block along the depth, and within that by groups of columns.

use std::ops::Range;

use opwright::cpu::parallel::Tile;
use opwright::kernel::Task;
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::addend::Addend;
use super::arithmetic::Arithmetic;
use super::dots::Dots;
use super::microkernel::LeftBlock;
use super::outer::{Outer, calls};
use super::{Access, Factor, PANEL, Product, Right, Run};

/// The size of one column of a block. 64 columns, and the next 64, stay in the second-level cache.
const COLUMN_BYTES: usize = 3 << 10;

/// The depth of a block where long rows are read in place. With the next one, it stays in the second-level cache.
const SWEPT_ROWS: usize = 32;

/// Some rows of the right operand, and the runs that meet them.
#[derive(Clone)]
pub(super) struct Depth<'a> {
    pub(super) rows: Range<usize>,
    /// The runs from the first that meets these rows, and how much of that one lies before them.
    runs: &'a [Run],
    skipped: usize,
}

impl<'a> Depth<'a> {
    /// The parts of the runs that meet these rows.
    #[inline(always)]
    pub(super) fn runs(&self) -> impl Iterator<Item = Run> + use<'a> {
        let (mut skipped, mut left) = (self.skipped, self.rows.len());
        self.runs.iter().map_while(
            #[inline(always)]
            move |run| {
                let part = Run { offset: run.offset + skipped, len: left.min(run.len - skipped) };
                (skipped, left) = (0, left - part.len);
                (part.len > 0).then_some(part)
            },
        )
    }

    /// The next `len` rows, or those before `end`.
    fn next(&self, len: usize, end: usize) -> Self {
        let (mut runs, mut skipped) = (self.runs, self.skipped + self.rows.len());
        while let Some((run, rest)) = runs.split_first().filter(|it| it.0.len <= skipped) {
            (runs, skipped) = (rest, skipped - run.len);
        }
        Self { rows: self.rows.end..end.min(self.rows.end + len), runs, skipped }
    }
}

impl<C: Factor> Product<'_, C> {
    /// Writes the task's part of the product plus `addend`. `left` is the left operand's memory.
    pub(super) fn run<A: Arithmetic<Sum = C>>(
        &self,
        arithmetic: A,
        left: &[A::Left],
        mut addend: Addend<'_, C>,
        task: &mut Task<'_, C>,
    ) -> Result<()> {
        if task.rows().is_empty() || task.columns().is_empty() {
            return Ok(());
        }
        let ([depth, _], access) = (self.right.dims(), self.access());
        let first_row = task.rows().start / self.starts.len() * self.starts.len();
        let left = LeftBlock { values: left, starts: self.starts, first_row };
        if let (Access::Dots, Right::Matrix(right)) = (access, self.right) {
            let (columns, stride) =
                (right.values().expect("the arithmetic suits"), right.strides()[1] as usize);
            let dots = Dots { arithmetic, left, run: self.runs[0], right: columns, stride, addend };
            task.column_groups()
                .for_each(|columns| task.write(columns, &mut |block| dots.write(block)));
            return Ok(());
        }

        let most =
            if self.sweeps_rows() { SWEPT_ROWS } else { COLUMN_BYTES / size_of::<A::Right>() };
        let len = depth.div_ceil(depth.div_ceil(most).max(1)).next_multiple_of(PANEL);
        let (mut packed, mut paired) = (None, None);
        let mut multiply = |depth: &Depth<'_>, addend: Addend<'_, C>, task: &mut Task<'_, C>| {
            let written =
                if self.skips_zeros { self.write_skipping_zeros(depth, addend, task)? } else { 0 };
            for columns in task.column_groups().skip(written) {
                let rows = || depth.rows.clone();
                let in_place = (access == Access::InPlace)
                    .then(|| self.right.in_place(rows(), columns.clone()));
                let block = match in_place.flatten() {
                    Some(block) => block,
                    None => self.right.packed(rows(), columns.clone(), &mut packed)?,
                };
                let calls = calls::<A>(task.rows().len(), columns.len());
                let outer = Outer {
                    arithmetic,
                    left,
                    depth,
                    right: A::in_lanes(block, [depth.rows.len(), columns.len()], &mut paired)?,
                    group_columns: self.right.dims()[1] / self.groups,
                    group_offset: self.group_offset,
                    addend,
                    upcoming: self.right.after(
                        rows(),
                        [columns.clone(), task.columns()],
                        [calls, depth.rows.len() / A::DEPTH],
                    ),
                    first_row: task.rows().start,
                };
                task.write(columns, &mut |block| outer.write(block));
            }
            Ok::<_, Error>(())
        };

        let mut block = Depth { rows: 0..len.min(depth), runs: self.runs, skipped: 0 };
        let mut partial;
        if len < depth && !matches!(addend, Addend::Own) {
            // A task takes only finished sums.
            let (rows, columns) = (task.rows(), task.columns());
            partial = Scratch::new(rows.len() * columns.len())?;
            let origin = [rows.start, columns.start];
            let mut sums =
                Task::over(Tile::new(&mut partial, columns.len(), rows, columns.clone()));
            while block.rows.end < depth {
                multiply(&block, addend, &mut sums)?;
                (block, addend) = (block.next(len, depth), Addend::Own);
            }
            drop(sums);
            return multiply(
                &block,
                Addend::Rows { values: &partial, stride: columns.len(), origin },
                task,
            );
        }
        loop {
            multiply(&block, addend, task)?;
            if block.rows.end == depth {
                return Ok(());
            }
            block = block.next(len, depth);
        }
    }
}
