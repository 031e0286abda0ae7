//! Ops that keep the elements whose flags are set, and so have an output as long as the data makes it.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;
use opwright::shape::{Dims, broadcast, broadcast_strides};

use crate::standard::shared::runs::{StridedRuns, WORD, positions_where};

pub(super) fn vector_of_unknown_len(dtype: DType) -> Result<Meta> {
    Meta::new(&[0], dtype)?.with_unknown_dim(0)
}

#[infer_meta]
fn nonzero_meta(x: &Meta) -> Result<Meta> {
    Meta::new(&[0, x.rank()], DType::I64)?.with_unknown_dim(0)
}

#[kernel(dtypes = [all])]
fn nonzero<T: Element>(x: In<T>, out: Unsized<i64>) -> Result<()> {
    let Some((&width, outer)) = x.dims().split_last() else {
        return out.allocate(is_set(x[0]).into()).map(drop);
    };
    compact(&x, out, x.dims().len(), |part, out| {
        let mut rows = out.chunks_exact_mut(x.dims().len());
        // These are the indices of the row that ends before `row_end`. Dividing for each element would cost more than the rest.
        let (mut indices, mut row_end) = (Dims::from_slice(outer), 0);
        for_each_set(&x, part, |position| {
            if position >= row_end {
                let mut row = position / width;
                row_end = (row + 1) * width;
                for (index, dim) in zip(&mut indices, outer).rev() {
                    (*index, row) = (row % dim, row / dim);
                }
            }
            let out = rows.next().expect("the part has room for what was counted in it");
            zip(&mut *out, &indices).for_each(|(out, &index)| *out = index as i64);
            out[outer.len()] = (position + width - row_end) as i64;
        });
    })
}

#[infer_meta]
fn masked_select_meta(x: &Meta, mask: &Meta) -> Result<Meta> {
    x.with_dims(&broadcast(x.dims(), mask.dims()).map_err(|error| error.in_argument("mask"))?)?;
    vector_of_unknown_len(x.dtype())
}

#[kernel(dtypes = [all])]
fn masked_select<T: Element>(x: Strided<T>, mask: Strided<Bool>, out: Unsized<T>) -> Result<()> {
    let dims = broadcast(x.dims(), mask.dims())?;
    let runs_of = |own: &[usize], strides: &[isize], origin: usize| {
        broadcast_strides(own, strides, &dims).map(|it| StridedRuns::new(&dims, &it, origin))
    };
    let (in_x, len) = (runs_of(x.dims(), x.strides(), x.origin())?, dims.iter().product());
    let in_mask = runs_of(mask.dims(), mask.strides(), mask.origin())?;
    let mut flags = Scratch::new(len)?;
    parallel::for_each_rows(&mut flags, 1, 1, |first, flags| {
        in_mask.read(mask.memory(), first, flags)
    });

    compact(&flags, out, 1, |part, out| {
        let mut out = out.iter_mut();
        for (start, run) in in_x.within(part) {
            for_each_set(&flags, run.clone(), |position| {
                let offset = (position - run.start) as isize * in_x.step();
                *out.next().expect("the part has room for what was counted in it") =
                    x.memory()[start.wrapping_add_signed(offset)];
            });
        }
    })
}

#[inline(always)]
fn is_set<T: Element>(flag: T) -> bool {
    flag.widen() != T::Compute::default()
}

#[inline(always)]
fn for_each_set<T: Element>(flags: &[T], part: Range<usize>, mut visit: impl FnMut(usize)) {
    vectorize(
        #[inline(always)]
        || {
            for (first, word) in zip(part.clone().step_by(WORD), flags[part].chunks(WORD)) {
                for at in positions_where(word, is_set) {
                    visit(first + at);
                }
            }
        },
    );
}

/// Gives `out` a row of `width` for each flag that is set. `write` fills the rows for a part of the flags.
fn compact<F: Element, T: Element>(
    flags: &[F],
    out: Unsized<T>,
    width: usize,
    write: impl Fn(Range<usize>, &mut [T]) + Sync,
) -> Result<()> {
    let part_len = parallel::items_per_task(flags.len(), 1);
    let mut counts = try_collect(flags.chunks(part_len).map(|_| 0))?;
    parallel::for_each(zip(flags.chunks(part_len), &mut counts), |(flags, count)| {
        // Counting in bytes keeps the vectors full.
        let in_bytes = |flags: &[F]| flags.iter().map(|&it| u8::from(is_set(it))).sum::<u8>();
        vectorize(
            #[inline(always)]
            || {
                for flags in flags.chunks(128) {
                    *count += usize::from(in_bytes(flags));
                }
            },
        );
    });

    let mut out = out.allocate(counts.iter().sum())?;
    let mut rest = &mut out[..];
    let parts = zip((0..).step_by(part_len), &counts).map(|(first, count)| {
        let rows = rest.split_off_mut(..count * width).expect("the counts add up to the rows");
        (first..flags.len().min(first + part_len), rows)
    });
    parallel::for_each(parts, |(part, rows)| write(part, rows));
    Ok(())
}
