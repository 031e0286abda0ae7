//! The innermost loop: a few rows times a few vectors of the right operand, with every sum held in a register.
//!
//! [`step`] is that arithmetic. [`Outer`] feeds it an element of each row and vectors of neighbouring columns, and [`Dots`]
//! vectors along the depth of both operands.

use std::iter::zip;
use std::ops::Range;

use bytemuck::cast_slice;
use opwright::cpu::parallel::Tile;
use opwright::cpu::prefetch_address;
use opwright::cpu::simd::{Select, Simd, SimdBase, dispatch, level};
use opwright::kernel::{Block, PREFETCHED_ROWS};
use opwright::prelude::*;

use super::arithmetic::{Arithmetic, Vector};
use super::blocks::Depth;
use super::right::{PANEL, Panels, Prefetches, Upcoming};
use super::{Factor, Run};

/// With four vectors a row this fills 24 of AVX-512's 32 registers, and with two, 12 of AVX2's 16.
pub(super) const MOST_ROWS: usize = PREFETCHED_ROWS;

const fn lanes<S: Simd, A: Arithmetic>() -> usize {
    <Vector<S, A> as SimdBase<S>>::LEN
}

/// How many vectors the sums of each of so many rows take.
const fn most_vectors<S: Simd>(rows: usize) -> usize {
    let has_32_registers = size_of::<S::f32s>() == 64 || cfg!(target_arch = "aarch64");
    if has_32_registers || rows <= 2 { 4 } else { 2 }
}

/// Whether the CPUs with `S` have this arithmetic. Code for the others is left out of the build.
const fn exists<S: Simd, A: Arithmetic>() -> bool {
    A::DEPTH == 1 || lanes::<S, A>() == PANEL
}

type Sums<S, A, const ROWS: usize, const VECTORS: usize> = [[Vector<S, A>; VECTORS]; ROWS];

/// Adds to each sum the product of its row's vector and its column's.
#[inline(always)]
fn step<S: Simd, A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
    arithmetic: A,
    sums: &mut Sums<S, A, ROWS, VECTORS>,
    left: impl Fn(usize) -> Vector<S, A>,
    right: impl Fn(usize) -> Vector<S, A>,
) {
    let mut vectors = sums[0];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = right(index);
    }
    for (row, sums) in sums.iter_mut().enumerate() {
        let left = left(row);
        for index in 0..VECTORS {
            sums[index] = arithmetic.mul_add::<S>(left, vectors[index], sums[index]);
        }
    }
}

/// Evaluates `$body` with the constants set to the first pair that has at least `$rows` and exactly `$vectors`. Each pair
/// is a function of its own, so that it has all the registers.
macro_rules! with_size {
    ($simd:ident, $rows:expr, $vectors:expr, [$(($r:literal, $v:literal)),*], $body:expr) => {
        match ($rows, $vectors) {
            $((..=$r, $v) if const { $v <= most_vectors::<S>($r) } => {
                const ROWS: usize = $r;
                const VECTORS: usize = $v;
                $simd.vectorize(#[inline(always)] || $body)
            })*
            _ => unreachable!("the size fits the registers"),
        }
    };
}

/// What is added to the sums as they are stored.
#[derive(Clone, Copy)]
pub(crate) enum Addend<'a, C> {
    Nothing,
    /// The values that the result has already.
    Own,
    /// A matrix whose first element stands for the result's at `origin`.
    Rows {
        values: &'a [C],
        stride: usize,
        origin: [usize; 2],
    },
}

impl<'a, C: Factor> Addend<'a, C> {
    pub(super) fn bias(values: &'a [C]) -> Self {
        Self::Rows { values, stride: 0, origin: [0, 0] }
    }

    /// The addends of `out`, which starts at `[row, column]` of the result.
    #[inline(always)]
    fn of<'o>(self, [row, column]: [usize; 2], out: &'o [C]) -> Option<&'o [C]>
    where
        'a: 'o,
    {
        match self {
            Self::Nothing => None,
            Self::Own => Some(out),
            Self::Rows { values, stride, origin } => {
                Some(&values[(row - origin[0]) * stride + column - origin[1]..][..out.len()])
            }
        }
    }

    /// Writes `sums` plus their addends to `out`, which starts at `at` in the result.
    #[inline(always)]
    fn store_vectors<S: Simd, const VECTORS: usize>(
        self,
        simd: S,
        at: [usize; 2],
        mut sums: [C::Native<S>; VECTORS],
        out: &mut [C],
    ) {
        let lanes = <C::Native<S> as SimdBase<S>>::LEN;
        if let Some(addends) = self.of(at, out) {
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum += <C::Native<S> as SimdBase<S>>::from_slice(
                    simd,
                    &addends[vector * lanes..][..lanes],
                );
            }
        }
        for (vector, sum) in sums.iter().enumerate() {
            sum.store_slice(&mut out[vector * lanes..][..lanes]);
        }
    }

    /// As [`Self::store_vectors`], for single elements.
    #[inline(always)]
    fn store_each(self, at: [usize; 2], sums: &[C], out: &mut [C]) {
        if let Self::Own = self {
            return zip(out, sums).for_each(|(out, &sum)| *out += sum);
        }
        match self.of(at, &sums[..out.len()]) {
            Some(addends) => {
                zip(out, zip(sums, addends)).for_each(|(out, (&sum, &it))| *out = sum + it)
            }
            None => zip(out, sums).for_each(|(out, &sum)| *out = sum),
        }
    }
}

/// The rows of the left operand.
#[derive(Clone, Copy)]
pub(super) struct LeftBlock<'a, T> {
    pub(super) values: &'a [T],
    pub(super) starts: &'a [usize],
    /// The row of the result that the first start is for.
    pub(super) first_row: usize,
}

impl<T> LeftBlock<'_, T> {
    /// The starts of `rows`. If those are fewer than `ROWS`, the last is computed again and not stored.
    #[inline(always)]
    fn starts<const ROWS: usize>(&self, rows: &Range<usize>) -> [usize; ROWS] {
        let mut starts = [0; ROWS];
        for (index, start) in starts.iter_mut().enumerate() {
            *start = self.starts[(rows.start + index).min(rows.end - 1) - self.first_row];
        }
        starts
    }
}

/// The `len` lanes from each of `starts`.
#[inline(always)]
fn lanes_at<T: Element, Lane: bytemuck::Pod, const N: usize>(
    values: &[T],
    starts: [usize; N],
    offset: usize,
    len: usize,
) -> [&[Lane]; N] {
    let mut slices = [&[][..]; N];
    for index in 0..N {
        let elements =
            &values[starts[index] + offset..][..len * (size_of::<Lane>() / size_of::<T>())];
        slices[index] = &cast_slice(elements)[..len];
    }
    slices
}

#[inline(always)]
fn groups(all: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(len).map(move |first| first..all.end.min(first + len))
}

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
        // With one length for all, one check of the bounds serves a step.
        let (mut right, reach) = ([values; VECTORS], values.len() - origin(VECTORS - 1));
        for (vector, right) in right.iter_mut().enumerate() {
            *right = &values[origin(vector)..][..reach];
        }
        let last = reach.checked_sub(lanes);

        let mut sums = [[SimdBase::splat(simd, A::Sum::default()); VECTORS]; ROWS];
        let (starts, mut at) = (self.left.starts::<ROWS>(rows), 0);
        for run in self.depth.runs() {
            let (len, last) = (run.len / A::DEPTH, last.expect("the panels are whole"));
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

/// Dot products: rows times contiguous columns, which are at least one vector long.
pub(super) struct Dots<'a, A: Arithmetic> {
    pub(super) arithmetic: A,
    pub(super) left: LeftBlock<'a, A::Left>,
    pub(super) run: Run,
    /// The right operand, whose columns start every `stride` elements.
    pub(super) right: &'a [A::Right],
    pub(super) stride: usize,
    pub(super) addend: Addend<'a, A::Sum>,
}

impl<A: Arithmetic> Dots<'_, A> {
    pub(super) fn write(&self, block: &mut Block<'_, A::Sum>) {
        dispatch!(level(), simd => self.write_with(simd, &mut block.tile));
    }

    #[inline(always)]
    fn write_with<S: Simd>(&self, simd: S, tile: &mut Tile<'_, A::Sum>) {
        if const { !exists::<S, A>() } {
            unreachable!("the CPU has the arithmetic");
        }
        let vectors = most_vectors::<S>(tile.rows().len());
        let calls = tile.rows().len().div_ceil(MOST_ROWS);
        for columns in groups(tile.columns(), vectors) {
            for (call, rows) in groups(tile.rows(), MOST_ROWS).enumerate() {
                with_size!(
                    simd,
                    rows.len(),
                    vectors,
                    [(1, 4), (2, 4), (4, 4), (6, 4), (2, 2), (4, 2), (6, 2)],
                    self.multiply::<S, ROWS, VECTORS>(simd, [&rows, &columns], [call, calls], tile)
                );
            }
        }
    }

    /// Computes some rows and columns of `tile`, as call number `call` of the `calls` for these columns.
    #[inline(always)]
    fn multiply<S: Simd, const ROWS: usize, const COLUMNS: usize>(
        &self,
        simd: S,
        [rows, columns]: [&Range<usize>; 2],
        [call, calls]: [usize; 2],
        tile: &mut Tile<'_, A::Sum>,
    ) {
        let (lanes, len) = (lanes::<S, A>(), self.run.len / A::DEPTH);
        let left: [&[A::LeftLane]; ROWS] =
            lanes_at(self.left.values, self.left.starts(rows), self.run.offset, len);
        let mut starts = [0; COLUMNS];
        for (index, start) in starts.iter_mut().enumerate() {
            *start = (columns.start + index).min(columns.end - 1) * self.stride;
        }
        let right: [&[A::RightLane]; COLUMNS] = lanes_at(self.right, starts, 0, len);

        // The calls each prefetch a share of the columns after the next.
        let [column_bytes, vector_bytes] =
            [self.stride * size_of::<A::Right>(), lanes * size_of::<A::RightLane>()];
        let ahead_step = vector_bytes.div_ceil(calls);
        let mut ahead = right[0].as_ptr().addr()
            + 2 * COLUMNS * column_bytes
            + call * (len / lanes) * ahead_step;

        let zero: Vector<S, A> = SimdBase::splat(simd, A::Sum::default());
        let (mut sums, mut at) = ([[zero; COLUMNS]; ROWS], 0);
        let last = len.checked_sub(lanes).expect("the columns are long enough");
        while at <= last {
            (0..COLUMNS).for_each(|column| {
                prefetch_address(ahead.wrapping_add(column.wrapping_mul(column_bytes)))
            });
            step::<S, A, ROWS, COLUMNS>(
                self.arithmetic,
                &mut sums,
                #[inline(always)]
                |row| A::left(simd, &left[row][at..at + lanes]),
                #[inline(always)]
                |column| A::right(simd, &right[column][at..at + lanes]),
            );
            (at, ahead) = (at + lanes, ahead.wrapping_add(ahead_step));
        }
        if at < len {
            // The last vector overlaps the one before it, whose lanes are zeroed in both operands.
            let lane = Vector::<S, A>::from_fn(simd, |lane| A::Sum::from(lane as u8));
            let is_new = lane.simd_ge(A::Sum::from((at - last) as u8));
            step::<S, A, ROWS, COLUMNS>(
                self.arithmetic,
                &mut sums,
                #[inline(always)]
                |row| is_new.select(A::left(simd, &left[row][last..]), zero),
                #[inline(always)]
                |column| is_new.select(A::right(simd, &right[column][last..]), zero),
            );
        }

        let (totals, skipped) =
            (sums_of_lanes::<S, A, ROWS, COLUMNS>(sums), columns.start - tile.columns().start);
        for (row, totals) in zip(rows.clone(), totals.as_chunks::<COLUMNS>().0) {
            let out = &mut tile.row_mut(row)[skipped..][..columns.len()];
            // With a known length, this is one short vector.
            match out.first_chunk_mut::<COLUMNS>() {
                Some(out) => self.addend.store_each([row, columns.start], totals, out),
                None => self.addend.store_each([row, columns.start], totals, out),
            }
        }
    }
}

/// The sum of each vector's lanes, in order. Each round adds the neighbouring lanes of two vectors into one, which takes
/// a third of the steps that summing each vector alone would.
#[inline(always)]
fn sums_of_lanes<S: Simd, A: Arithmetic, const ROWS: usize, const COLUMNS: usize>(
    mut sums: Sums<S, A, ROWS, COLUMNS>,
) -> [A::Sum; 2 * PANEL] {
    let (vectors, lanes) = (sums.as_flattened_mut(), lanes::<S, A>());
    macro_rules! rounds {
        ($($width:literal)*) => {$(
            if $width < lanes {
                let count = (ROWS * COLUMNS).div_ceil($width);
                for index in 0..count.div_ceil(2) {
                    let (a, b) = (vectors[2 * index], vectors[(2 * index + 1).min(count - 1)]);
                    vectors[index] = a.unzip_low(b) + a.unzip_high(b);
                }
            }
        )*};
    }
    rounds!(1 2 4 8);
    let mut totals = [A::Sum::default(); 2 * PANEL];
    for index in 0..(ROWS * COLUMNS).div_ceil(lanes) {
        vectors[index].store_slice(&mut totals[index * lanes..][..lanes]);
    }
    totals
}
