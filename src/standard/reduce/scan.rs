//! Running sums.

use std::iter::zip;

use opwright::Family;
use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::memory::try_resize;
use opwright::prelude::*;

use super::{Reducer, Sum, Summand};
use crate::standard::shared::lanes::Lanes;

type Total<T> = <Sum as Reducer<T>>::Total;

#[infer_meta]
fn cumsum_meta(x: &Meta, axis: i32) -> Result<Meta> {
    Lanes::along(x.dims(), axis)?;
    x.with_dtype(if x.dtype().family() < Family::Float { DType::I64 } else { x.dtype() })
}

#[kernel(dtypes = [all])]
fn cumsum<T: Summand>(x: In<T>, axis: i32, mut out: Out<T::Sum>) -> Result<()> {
    let lanes = Lanes::along(x.dims(), axis)?;
    match lanes.inner {
        1 => scan_rows(&x, lanes.len, &mut out),
        ..8 => scan_one_by_one(&x, lanes, &mut out),
        _ => scan_side_by_side(&x, lanes, &mut out)?,
    }
    Ok(())
}

fn scan_rows<T: Summand>(x: &[T], len: usize, out: &mut [T::Sum]) {
    parallel::for_each_rows(out, len, 2 * len, |first, out| {
        let rows = zip(x[first * len..].chunks_exact(len), out.chunks_exact_mut(len));
        vectorize(
            #[inline(always)]
            || {
                for (x, out) in rows {
                    scan_row(x, out);
                }
            },
        );
    });
}

/// A few neighbours are added up among themselves first, so that only one addition for all of them has to wait for the
/// one before. The sums of terms that are not negative still never fall.
#[inline(always)]
fn scan_row<T: Summand>(x: &[T], out: &mut [T::Sum]) {
    const GROUP: usize = 8;
    let ((groups, rest), (sums, last_sums)) =
        (x.as_chunks::<GROUP>(), out.as_chunks_mut::<GROUP>());
    let mut total = Total::<T>::default();
    for (group, sums) in zip(groups, sums) {
        let mut totals = group.map(Sum::lift);
        for at in 1..GROUP {
            totals[at] += totals[at - 1];
        }
        for (sum, &own) in zip(sums, &totals) {
            *sum = finish::<T>(total + own);
        }
        total += totals[GROUP - 1];
    }
    for (&value, sum) in zip(rest, last_sums) {
        total += Sum::lift(value);
        *sum = finish::<T>(total);
    }
}

/// For lanes that lie side by side, but too few of them to fill a vector.
fn scan_one_by_one<T: Summand>(x: &[T], lanes: Lanes, out: &mut [T::Sum]) {
    let block_len = lanes.block_len();
    parallel::for_each_rows(out, block_len, 2 * block_len, |first, out| {
        for (x, out) in zip(x[first * block_len..].chunks(block_len), out.chunks_mut(block_len)) {
            for column in 0..lanes.inner {
                let mut total = Total::<T>::default();
                for at in (column..block_len).step_by(lanes.inner) {
                    total += Sum::lift(x[at]);
                    out[at] = finish::<T>(total);
                }
            }
        }
    });
}

fn scan_side_by_side<T: Summand>(x: &[T], lanes: Lanes, out: &mut [T::Sum]) -> Result<()> {
    parallel::try_for_each(lanes.tiles(out, lanes.len), x.len(), |totals: &mut Vec<_>, mut tile| {
        let columns = tile.columns();
        try_resize(totals, columns.len())?;
        vectorize(
            #[inline(always)]
            || {
                for outer in lanes.blocks_of(&tile) {
                    totals.fill(Total::<T>::default());
                    for row in outer * lanes.len..(outer + 1) * lanes.len {
                        let x = &x[row * lanes.inner..][columns.clone()];
                        for (total, (&value, sum)) in zip(&mut *totals, zip(x, tile.row_mut(row))) {
                            *total += Sum::lift(value);
                            *sum = finish::<T>(*total);
                        }
                    }
                }
            },
        );
        Ok(())
    })
}

#[inline(always)]
fn finish<T: Summand>(total: Total<T>) -> T::Sum {
    T::Wide::narrow(total).cast()
}
