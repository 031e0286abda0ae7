//! A sparse matrix times a dense one. Only stored entries take part, so a NaN in the dense operand
//! does not meet the zeros of the sparse one.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::memory::try_collect;
use opwright::prelude::*;
use opwright::shape::Offsets;

use super::Entries;
use crate::standard::matmul::{Shape, dot};
use crate::standard::reduce::Summand;

#[kernel(dtypes = [integers, floats, complex])]
fn matmul_csr<T: Element>(x: Csr<T>, y: In<T>, mut out: Out<T>) -> Result<()> {
    let (rows, cols, values) = (try_collect(x.rows())?, x.cols(), x.values());
    multiply(x.dims(), &rows, y, &mut out, |entries, y, out| {
        plain_row(entries.map(|entry| (cols.at(entry), values[entry])), y, out);
    })
}

#[kernel(implements = matmul_csr, tier = tuned, dtypes = [f32, f64])]
fn matmul_csr_tuned<T: Element<Compute = T> + Number>(
    x: Csr<T>,
    y: In<T>,
    mut out: Out<T>,
) -> Result<()> {
    let (rows, cols, values) = (try_collect(x.rows())?, x.cols(), x.values());
    multiply(x.dims(), &rows, y, &mut out, |entries, y, out| {
        let terms = entries.map(|entry| (cols.at(entry), values[entry]));
        vectorize(
            #[inline(always)]
            || {
                let done = strips::<T, 64>(terms.clone(), y, out, 0);
                let done = strips::<T, 8>(terms.clone(), y, out, done);
                strips::<T, 1>(terms, y, out, done);
            },
        );
    })
}

#[kernel(dtypes = [integers, floats, complex])]
fn matmul_coo<T: Summand>(x: Coo<T>, y: In<T>, mut out: Out<T>) -> Result<()> {
    let (depth, outer) = x.dims().split_last().expect("a COO tensor has an axis");
    let (positions, values) = Entries::try_from(x)?.regrouped(x.dims().len())?.into_parts();
    let before = |row: usize| positions.partition_point(|&position| position < row * depth);
    let rows = try_collect((0..outer.iter().product()).map(|row| before(row)..before(row + 1)))?;
    multiply(x.dims(), &rows, y, &mut out, |entries, y, out| {
        plain_row(entries.map(|entry| (positions[entry] % depth, values[entry])), y, out);
    })
}

/// Calls `row` on the entries of each sparse row, with its dense matrix and its row of the result.
fn multiply<T: Element>(
    x_dims: &[usize],
    rows: &[Range<usize>],
    y: In<T>,
    out: &mut [T],
    row: impl Fn(Range<usize>, &[T], &mut [T]) + Sync,
) -> Result<()> {
    let shape = Shape::new(x_dims, y.dims())?;
    // With a depth of 1, an offset into `x` counts rows.
    let row_dims = [&x_dims[..x_dims.len() - 1], &[1]].concat();
    let left = shape.left(&row_dims, &Layout::RowMajor.strides(&row_dims))?;
    let right = shape.right(y.dims(), &Layout::RowMajor.strides(y.dims()))?;
    let origins = zip(
        Offsets::new(&shape.batch, &left.batch, 0),
        Offsets::new(&shape.batch, &right.batch, 0),
    );
    let row_cost = shape.columns * (1 + rows.last().map_or(0, |last| last.end / rows.len()));
    for (out, (first_row, y_origin)) in zip(out.chunks_mut(shape.rows * shape.columns), origins) {
        let y = y.get(y_origin..).unwrap_or_default();
        parallel::for_each_rows(out, shape.columns, row_cost, |first, out| {
            for (entries, out) in
                zip(&rows[first_row + first..], out.chunks_exact_mut(shape.columns))
            {
                row(entries.clone(), y, out);
            }
        });
    }
    Ok(())
}

/// `terms` are the column and the value of each entry.
fn plain_row<T: Element>(terms: impl Iterator<Item = (usize, T)> + Clone, y: &[T], out: &mut [T]) {
    let width = out.len();
    for (column, out) in out.iter_mut().enumerate() {
        *out = T::narrow(dot(terms.clone().map(|(row, value)| (value, y[row * width + column]))));
    }
}

/// Computes strips of `N` columns from `start`, each in registers, and says where they end.
#[inline(always)]
fn strips<T: Number, const N: usize>(
    terms: impl Iterator<Item = (usize, T)> + Clone,
    y: &[T],
    out: &mut [T],
    mut start: usize,
) -> usize {
    let width = out.len();
    while start + N <= width {
        let mut sums = [T::constant(0.0); N];
        for (row, value) in terms.clone() {
            zip(&mut sums, &y[row * width + start..][..N]).for_each(|(sum, &y)| *sum += value * y);
        }
        out[start..][..N].copy_from_slice(&sums);
        start += N;
    }
    start
}
