//! The micro-kernel on vectors along the depth.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::Tile;
use opwright::cpu::prefetch_address;
use opwright::cpu::simd::{Select, Simd, SimdBase, dispatch, level};
use opwright::kernel::Block;

use super::addend::Addend;
use super::arithmetic::{Arithmetic, Vector};
use super::microkernel::{
    LeftBlock, MOST_ROWS, Sums, exists, groups, lanes, lanes_at, most_vectors, step, with_size,
};
use super::{LEAST_AHEAD, PANEL, Run};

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
        // Several groups of rows take turns on a few columns, which stay in the cache. A single group is set up only once.
        let width = if calls == 1 { tile.columns().len() } else { vectors };
        for columns in groups(tile.columns(), width) {
            for (call, rows) in groups(tile.rows(), MOST_ROWS).enumerate() {
                with_size!(
                    simd,
                    rows.len(),
                    vectors,
                    [(1, 4), (2, 4), (3, 4), (4, 4), (6, 4), (2, 2), (4, 2), (6, 2)],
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

        // The calls each prefetch a share of the columns after the next.
        let [column_bytes, vector_bytes] =
            [self.stride * size_of::<A::Right>(), lanes * size_of::<A::RightLane>()];
        // Columns without gaps are fetched in the order of memory, which is faster than a stream for each.
        let (step_bytes, apart, distance) = match self.stride == self.run.len {
            true => (
                COLUMNS * vector_bytes,
                vector_bytes,
                (2 * COLUMNS * column_bytes).max(LEAST_AHEAD),
            ),
            false => (vector_bytes, column_bytes, 2 * COLUMNS * column_bytes),
        };
        let step = step_bytes.div_ceil(calls);
        let ahead = Ahead { distance: distance + call * (len / lanes) * step, apart, step };

        let mut first = columns.start;
        while first < columns.end {
            let mut starts = [0; COLUMNS];
            for (index, start) in starts.iter_mut().enumerate() {
                *start = (first + index).min(columns.end - 1) * self.stride;
            }
            let right: [&[A::RightLane]; COLUMNS] = lanes_at(self.right, starts, 0, len);
            let totals = sums_of_lanes::<S, A, ROWS, COLUMNS>(self.sums(simd, left, right, ahead));
            let totals = &totals.as_chunks::<COLUMNS>().0[..ROWS];
            if columns.end - first < COLUMNS {
                return self.store_edge(totals, [rows, &(first..columns.end)], tile);
            }
            let skipped = first - tile.columns().start;
            for (index, totals) in totals.iter().enumerate() {
                if index < rows.len() {
                    let out = &mut tile.row_mut(rows.start + index)[skipped..][..COLUMNS];
                    self.addend.store_each([rows.start + index, first], totals, out);
                }
            }
            first += COLUMNS;
        }
    }

    /// The products of each row with each column, of which only the lanes remain to be summed.
    #[inline(always)]
    fn sums<S: Simd, const ROWS: usize, const COLUMNS: usize>(
        &self,
        simd: S,
        left: [&[A::LeftLane]; ROWS],
        right: [&[A::RightLane]; COLUMNS],
        ahead: Ahead,
    ) -> Sums<S, A, ROWS, COLUMNS> {
        let (lanes, len) = (lanes::<S, A>(), right[0].len());
        let mut address = right[0].as_ptr().addr() + ahead.distance;
        let zero: Vector<S, A> = SimdBase::splat(simd, A::Sum::default());
        let (mut sums, mut at) = ([[zero; COLUMNS]; ROWS], 0);
        let last = len.checked_sub(lanes).expect("the columns are long enough");
        while at <= last {
            (0..COLUMNS).for_each(|column| {
                prefetch_address(address.wrapping_add(column.wrapping_mul(ahead.apart)))
            });
            step::<S, A, ROWS, COLUMNS>(
                self.arithmetic,
                &mut sums,
                #[inline(always)]
                |row| A::left(simd, &left[row][at..at + lanes]),
                #[inline(always)]
                |column| A::right(simd, &right[column][at..at + lanes]),
            );
            (at, address) = (at + lanes, address.wrapping_add(ahead.step));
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
        sums
    }

    /// Stores totals of which the last of each row lie outside the result.
    #[inline(never)]
    fn store_edge<const COLUMNS: usize>(
        &self,
        totals: &[[A::Sum; COLUMNS]],
        [rows, columns]: [&Range<usize>; 2],
        tile: &mut Tile<'_, A::Sum>,
    ) {
        let skipped = columns.start - tile.columns().start;
        for (row, totals) in zip(rows.clone(), totals) {
            let out = &mut tile.row_mut(row)[skipped..][..columns.len()];
            self.addend.store_each([row, columns.start], totals, out);
        }
    }
}

/// What is prefetched beside some columns, in bytes: how far after the first it starts, how far apart its lines in one step
/// are, and how far it moves with each step.
#[derive(Clone, Copy)]
struct Ahead {
    distance: usize,
    apart: usize,
    step: usize,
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
