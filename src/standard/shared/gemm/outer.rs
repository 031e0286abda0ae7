//! The micro-kernel on vectors of neighbouring columns.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::Tile;
use opwright::cpu::prefetch_address;
use opwright::cpu::simd::{Simd, SimdBase, dispatch, level};
use opwright::kernel::Block;

use super::addend::Addend;
use super::arithmetic::Arithmetic;
use super::blocks::Depth;
use super::microkernel::{
    LeftBlock, MOST_ROWS, exists, groups, lanes, lanes_at, most_vectors, step, with_size,
};
use super::right::{PANEL, Panels, Prefetches, Upcoming};

/// A sum of outer products: rows times a block of panels.
pub(super) struct Outer<'a, A: Arithmetic> {
    pub(super) arithmetic: A,
    pub(super) left: LeftBlock<'a, A::Left>,
    pub(super) depth: &'a Depth<'a>,
    pub(super) right: Panels<'a, A::RightLane>,
    pub(super) group_columns: usize,
    pub(super) group_offset: usize,
    pub(super) addend: Addend<'a, A::Sum>,
    /// What the [`calls`] for the task's rows, which start at `first_row`, prefetch between them.
    pub(super) upcoming: Option<Upcoming>,
    pub(super) first_row: usize,
}

/// About how often [`Outer`] calls the micro-kernel for so many rows and columns.
pub(super) fn calls<A: Arithmetic>(rows: usize, columns: usize) -> usize {
    dispatch!(level(), simd => calls_with::<_, A>(simd, rows, columns))
}

#[inline(always)]
fn calls_with<S: Simd, A: Arithmetic>(_: S, rows: usize, columns: usize) -> usize {
    rows.div_ceil(MOST_ROWS) * columns.div_ceil(lanes::<S, A>() * most_vectors::<S>(MOST_ROWS))
}

impl<A: Arithmetic> Outer<'_, A> {
    /// Writes `block`, which has the columns of the panels.
    pub(super) fn write(&self, block: &mut Block<'_, A::Sum>) {
        dispatch!(level(), simd => self.write_with(simd, block));
    }

    #[inline(always)]
    fn write_with<S: Simd>(&self, simd: S, block: &mut Block<'_, A::Sum>) {
        if const { !exists::<S, A>() } {
            unreachable!("the CPU has the arithmetic");
        }
        let (all, lanes) = (block.tile.columns(), lanes::<S, A>());
        let mut call =
            calls_with::<S, A>(simd, block.tile.rows().start - self.first_row, all.len());
        let first_group =
            if all.end <= self.group_columns { 0 } else { all.start / self.group_columns };
        for rows in groups(block.tile.rows(), MOST_ROWS) {
            let mut lines = block.lines(rows.start);
            let (mut first, mut group) = (all.start, first_group);
            while first < all.end {
                let end = all.end.min((group + 1) * self.group_columns);
                let vectors =
                    1 << (end - first).div_ceil(lanes).min(most_vectors::<S>(rows.len())).ilog2();
                let (columns, offset) =
                    (first..end.min(first + vectors * lanes), group * self.group_offset);
                let ahead = self.upcoming.and_then(|it| it.share(call)).unwrap_or(Prefetches::NONE);
                (first, call) = (columns.end, call + 1);
                group += usize::from(first == end);
                with_size!(
                    simd,
                    rows.len(),
                    vectors,
                    [(2, 4), (4, 4), (6, 4), (2, 2), (4, 2), (6, 2), (2, 1), (6, 1)],
                    self.multiply::<S, ROWS, VECTORS>(
                        simd,
                        [&rows, &columns],
                        offset,
                        ahead,
                        &mut lines,
                        &mut block.tile
                    )
                );
            }
        }
    }

    /// Computes some rows and columns of `tile`, reading the rows a further `offset` on. Meanwhile it prefetches
    /// `ahead` and `lines`.
    #[inline(always)]
    fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        [rows, columns]: [&Range<usize>; 2],
        offset: usize,
        mut ahead: Prefetches,
        lines: &mut impl ExactSizeIterator<Item = usize>,
        tile: &mut Tile<'_, A::Sum>,
    ) {
        let (lanes, skipped) = (lanes::<S, A>(), columns.start - tile.columns().start);
        let Panels { values, step: stride, panel_step } = self.right;
        let origin = |vector: usize| {
            let column = skipped + vector * lanes;
            column / PANEL * panel_step + column % PANEL
        };
        // With one length for all, one check of the bounds serves a step. With more checks AVX2 spills a sum, which
        // halves the speed.
        let (mut right, reach) = ([values; VECTORS], values.len() - origin(VECTORS - 1));
        for (vector, right) in right.iter_mut().enumerate() {
            *right = &values[origin(vector)..][..reach];
        }
        let last = reach.checked_sub(lanes).expect("the panels are whole");
        if most_vectors::<S>(ROWS) * lanes <= PANEL {
            // So narrow a kernel is called for each panel, and has no registers to spare for the other streams.
            ahead = ahead.first_stream();
        }

        let mut sums = [[SimdBase::splat(simd, A::Sum::default()); VECTORS]; ROWS];
        let (starts, mut at) = (self.left.starts::<ROWS>(rows), 0);
        for run in self.depth.runs() {
            let len = run.len / A::DEPTH;
            let left: [&[A::LeftLane]; ROWS] =
                lanes_at(self.left.values, starts, offset + run.offset, len);
            macro_rules! step_at {
                ($depth:expr) => {
                    assert!(at <= last);
                    ahead.issue();
                    step::<S, A, ROWS, VECTORS>(
                        self.arithmetic,
                        &mut sums,
                        #[inline(always)]
                        |row| A::splat(simd, left[row][$depth]),
                        #[inline(always)]
                        |vector| A::right(simd, &right[vector][at..at + lanes]),
                    );
                    at = at.wrapping_add(stride);
                };
            }
            let with_lines = len.min(lines.len());
            for (depth, line) in zip(0..with_lines, &mut *lines) {
                prefetch_address(line);
                step_at!(depth);
            }
            #[expect(clippy::needless_range_loop, reason = "it indexes each row")]
            for depth in with_lines..len {
                step_at!(depth);
            }
        }

        // The sums stay in registers only if every index into them is a constant.
        if columns.len() < VECTORS * lanes {
            let mut spilled = [[A::Sum::default(); 4 * PANEL]; ROWS];
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector].store_slice(&mut spilled[row][vector * lanes..][..lanes]);
                }
            }
            return self.store_edge(simd, &spilled, [rows, columns], tile);
        }
        for (index, sums) in sums.into_iter().enumerate() {
            if index < rows.len() {
                let out = &mut tile.row_mut(rows.start + index)[skipped..][..VECTORS * lanes];
                self.addend.store_vectors(simd, [rows.start + index, columns.start], sums, out);
            }
        }
    }

    /// Stores sums of which some lanes lie outside the result.
    #[inline(never)]
    fn store_edge<S: Simd>(
        &self,
        simd: S,
        sums: &[[A::Sum; 4 * PANEL]],
        [rows, columns]: [&Range<usize>; 2],
        tile: &mut Tile<'_, A::Sum>,
    ) {
        let (lanes, skipped) = (lanes::<S, A>(), columns.start - tile.columns().start);
        simd.vectorize(
            #[inline(always)]
            || {
                for (row, sums) in zip(rows.clone(), sums) {
                    let out = &mut tile.row_mut(row)[skipped..][..columns.len()];
                    for (first, (sums, out)) in zip(
                        (columns.start..).step_by(lanes),
                        zip(sums.chunks(lanes), out.chunks_mut(lanes)),
                    ) {
                        match out.len() == lanes {
                            true => self.addend.store_vectors(
                                simd,
                                [row, first],
                                [SimdBase::from_slice(simd, sums)],
                                out,
                            ),
                            false => self.addend.store_each([row, first], sums, out),
                        }
                    }
                }
            },
        );
    }
}
