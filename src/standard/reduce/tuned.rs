//! Threaded reductions that follow memory: along contiguous runs where those are reduced, and
//! across them where they are kept. How the work is cut never depends on the number of threads,
//! so neither does the result.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::prelude::*;

use super::{Axes, Max, Mean, Min, Reducer, Sum, Summand};
use crate::standard::shared::lanes::fold;

/// A run longer than this is cut into blocks for the threads.
const BLOCK: usize = 64 << 10;
/// The blocks that the threads share at a time.
const BLOCKS: usize = 256;
/// Outputs that are accumulated side by side.
const COLUMNS: usize = 1024;

#[kernel(tier = tuned, dtypes = [bool, u8, i32, i64, floats])]
fn sum<T: Summand>(x: Strided<T>, axes: &[i32], mut out: Out<T::Sum>) -> Result<()> {
    reduce::<T, Sum>(x, axes, &mut out)
}

#[kernel(tier = tuned, dtypes = [floats])]
fn mean<T: Summand>(x: Strided<T>, axes: &[i32], mut out: Out<T::Sum>) -> Result<()> {
    reduce::<T, Mean>(x, axes, &mut out)
}

#[kernel(tier = tuned, dtypes = [u8, i32, i64, floats])]
fn max<T: RealElement>(x: Strided<T>, axes: &[i32], mut out: Out<T>) -> Result<()> {
    reduce::<T, Max>(x, axes, &mut out)
}

#[kernel(tier = tuned, dtypes = [u8, i32, i64, floats])]
fn min<T: RealElement>(x: Strided<T>, axes: &[i32], mut out: Out<T>) -> Result<()> {
    reduce::<T, Min>(x, axes, &mut out)
}

fn reduce<T: Element, R: Reducer<T>>(
    x: Strided<T>,
    axes: &[i32],
    out: &mut [R::Output],
) -> Result<()> {
    let [mut kept, mut reduced] = Axes::split(x.dims(), x.strides(), axes)?;
    let (memory, count) = (x.memory(), reduced.count());
    if count == 0 {
        out.fill(R::finish(R::identity(), 0));
        return Ok(());
    }
    reduced.sort_by_stride();
    let run = reduced.pop_run();
    let row_len = if run == 1 { kept.pop_run() } else { 1 };
    if row_len == 1 {
        parallel::for_each_rows(out, 1, count, |first, out| {
            for (out, origin) in zip(out, kept.offsets(x.origin()).skip(first)) {
                let runs =
                    reduced.offsets(origin).map(|start| fold_run::<T, R>(&memory[start..][..run]));
                *out = R::finish(runs.fold(R::identity(), R::combine), count);
            }
        });
        return Ok(());
    }

    let rows = zip(out.chunks_mut(row_len), kept.offsets(x.origin()));
    let parts =
        rows.flat_map(|(row, origin)| zip(row.chunks_mut(COLUMNS), (origin..).step_by(COLUMNS)));
    parallel::try_for_each(parts, x.meta().numel(), |totals: &mut Vec<R::Total>, (out, origin)| {
        totals.clear();
        totals.resize(out.len(), R::identity());
        vectorize(
            #[inline(always)]
            || {
                for start in reduced.offsets(origin) {
                    zip(totals.iter_mut(), &memory[start..])
                        .for_each(|(total, &value)| *total = R::combine(*total, R::lift(value)));
                }
            },
        );
        zip(out, totals).for_each(|(out, total)| *out = R::finish(*total, count));
        Ok(())
    })
}

#[inline]
fn fold_run<T: Element, R: Reducer<T>>(run: &[T]) -> R::Total {
    match run {
        &[value] => R::lift(value),
        _ if run.len() <= BLOCK => fold_block::<T, R>(run),
        _ => fold_blocks::<T, R>(run),
    }
}

#[inline(never)]
fn fold_blocks<T: Element, R: Reducer<T>>(run: &[T]) -> R::Total {
    run.chunks(BLOCKS * BLOCK).fold(R::identity(), |total, part| {
        let totals = &mut [R::identity(); BLOCKS][..part.len().div_ceil(BLOCK)];
        parallel::for_each(zip(&mut *totals, part.chunks(BLOCK)), |(total, block)| {
            *total = fold_block::<T, R>(block)
        });
        totals.iter().copied().fold(total, R::combine)
    })
}

#[inline(never)]
fn fold_block<T: Element, R: Reducer<T>>(block: &[T]) -> R::Total {
    vectorize(
        #[inline(always)]
        || fold(block, R::identity(), R::lift, R::combine),
    )
}

impl Axes {
    /// Puts the axes in the order of falling strides. There are few, and they are nearly always in order already.
    fn sort_by_stride(&mut self) {
        for end in 1..self.dims.len() {
            let (stride, earlier) = (self.strides[end].unsigned_abs(), &self.strides[..end]);
            let start = earlier.partition_point(|other| other.unsigned_abs() >= stride);
            self.dims[start..=end].rotate_right(1);
            self.strides[start..=end].rotate_right(1);
        }
    }

    /// Removes the last axes, as far as they are one contiguous run, and returns its length.
    fn pop_run(&mut self) -> usize {
        let mut run = 1;
        while let (Some(&dim), Some(&stride)) = (self.dims.last(), self.strides.last())
            && (dim == 1 || dim > 1 && stride == run as isize)
        {
            run *= dim;
            self.dims.pop();
            self.strides.pop();
        }
        run
    }
}
