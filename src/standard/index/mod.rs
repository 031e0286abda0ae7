//! Picking slices by a tensor of indices.
//!
//! On a device, later kernels run on these outputs before anyone has seen an error. So a kernel
//! that reads by index writes all of its output before it fails, with zeros for a bad index. One
//! that writes by index fails before its first write, since its output may be the caller's memory.

#[cfg(feature = "cuda")]
mod cuda;
mod filter;
mod grad;
mod indices;
mod scatter;
mod through_view;
mod unique;

use std::iter::zip;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use opwright::Family;
use opwright::cpu::parallel;
use opwright::prelude::*;

use crate::standard::shared::check_dims;
use crate::standard::shared::lanes::Lanes;
use crate::standard::shared::runs::{StridedRuns, runs};
use indices::{Indices, prefetch_next, within};
use scatter::Scatter;
use through_view::update;

#[infer_meta]
fn index_select_meta(x: &Meta, index: &Meta, axis: i32) -> Result<Meta> {
    check_integers("index", index)?;
    ensure!(index.rank() <= 1, "index", "expected a vector, found shape {:?}", index.dims());
    x.with_dim(axis.resolve(x.rank())?, index.numel())
}

#[kernel(dtypes = [all], runs_when_empty)]
fn index_select<T: Element>(x: In<T>, index: View, axis: i32, mut out: Out<T>) -> Result<()> {
    take(x, &Indices::new("index", &index, x.dims(), axis)?, &mut out)
}

#[infer_meta]
fn check_ids(ids: &Meta) -> Result<()> {
    check_integers("ids", ids)
}

#[kernel(dtypes = [all], runs_when_empty)]
fn embedding<T: Element>(ids: View, weight: In<T>, mut out: Out<T>) -> Result<()> {
    take(weight, &Indices::new("ids", &ids, weight.dims(), 0)?, &mut out)
}

#[infer_meta]
fn gather_meta(x: &Meta, index: &Meta, axis: i32) -> Result<Meta> {
    check_integers("index", index)?;
    let axis = axis.resolve(x.rank())?;
    let (dims, found) = (x.dims(), index.dims());
    let fits = found.len() == dims.len()
        && (0..dims.len()).all(|other| other == axis || found[other] <= dims[other]);
    ensure!(fits, "index", "expected a shape within {dims:?} but for axis {axis}, found {found:?}");
    let out = x.with_dims(index.dims())?;
    Ok(if axis == 0 { out } else { out.with_rows_of(x) })
}

#[kernel(dtypes = [all])]
fn gather<T: Element>(x: Strided<T>, index: View, axis: i32, mut out: Out<T>) -> Result<()> {
    let (indices, dims) = (Indices::new("index", &index, x.dims(), axis)?, out.dims());
    let mut strides = x.strides().to_vec();
    let step = std::mem::take(&mut strides[indices.axis]);
    let (starts, size) = (StridedRuns::new(dims, &strides, x.origin()), indices.lanes.len);
    let (memory, has_missed) = (x.memory(), AtomicBool::new(false));
    parallel::for_each_rows(&mut out, 1, 2, |first, mut rest| {
        for (start, run) in starts.within(first..first + rest.len()) {
            let out = rest.split_off_mut(..run.len()).expect("the runs add up to the elements");
            let is_in_range = match (starts.step(), step) {
                (0, 1) if size > 0 => pick(&memory[start..][..size], &indices[run], out),
                (along, step) => pick_with(size, &indices[run], out, |position, index| {
                    memory[start
                        .wrapping_add_signed(position as isize * along + index as isize * step)]
                }),
            };
            if !is_in_range {
                has_missed.store(true, Relaxed);
            }
        }
    });
    if has_missed.into_inner() { indices.check() } else { Ok(()) }
}

#[infer_meta]
fn index_copy_meta(x: &Meta, index: &Meta, source: &Meta, axis: i32) -> Result<Meta> {
    check_dims("source", Some(source), index_select_meta(x, index, axis)?.dims())?;
    Ok(x.clone())
}

#[kernel(dtypes = [all], runs_when_empty)]
fn index_copy<T: Element>(
    index: View,
    source: In<T>,
    axis: i32,
    mut out: StridedInOut<T>,
) -> Result<()> {
    let indices = Indices::new("index", &index, out.dims(), axis)?;
    update(&mut out, &indices, |out, _, indices| Scatter::of_slices(indices, &source)?.copy_to(out))
}

#[kernel(dtypes = [integers, floats, complex], runs_when_empty)]
fn index_add<T: Element>(
    index: View,
    source: In<T>,
    axis: i32,
    mut out: StridedInOut<T>,
) -> Result<()> {
    let indices = Indices::new("index", &index, out.dims(), axis)?;
    update(&mut out, &indices, |out, _, indices| Scatter::of_slices(indices, &source)?.add_to(out))
}

#[infer_meta]
fn scatter_add_meta(x: &Meta, index: &Meta, source: &Meta, axis: i32) -> Result<Meta> {
    check_dims("source", Some(source), gather_meta(x, index, axis)?.dims())?;
    Ok(x.clone())
}

#[kernel(dtypes = [integers, floats, complex], runs_when_empty)]
fn scatter_add<T: Element>(
    index: View,
    source: In<T>,
    axis: i32,
    mut out: StridedInOut<T>,
) -> Result<()> {
    let indices = Indices::new("index", &index, out.dims(), axis)?;
    update(&mut out, &indices, |out, dims, indices| {
        Scatter::of_elements(indices, &source, dims)?.add_to(out)
    })
}

fn take<T: Element>(x: In<T>, indices: &Indices, out: &mut [T]) -> Result<()> {
    let lanes @ Lanes { len, inner } = indices.lanes;
    parallel::for_each_rows(out, inner, inner + 1, |first, mut rest| {
        for (outer, run) in runs(first..first + rest.len() / inner, indices.len()) {
            let out =
                rest.split_off_mut(..run.len() * inner).expect("the runs add up to the slices");
            let block = &x[outer * lanes.block_len()..][..lanes.block_len()];
            if inner == 1 {
                pick(block, &indices[run], out);
                continue;
            }
            for (out, &index) in zip(out.chunks_exact_mut(inner), &indices[run]) {
                match within(index, len) {
                    Some(index) => out.copy_from_slice(&block[index * inner..][..inner]),
                    None => out.fill(T::default()),
                }
            }
        }
    });
    indices.check()
}

/// Fills `out` with the elements of `lane` at `indices`, and returns whether all of those are in range.
fn pick<T: Element>(lane: &[T], indices: &[i64], out: &mut [T]) -> bool {
    prefetch_next(lane, indices.len());
    pick_with(lane.len(), indices, out, |_, index| lane[index])
}

/// As [`pick`], from a lane of `size` for each position, which `read(position, index)` reads.
#[inline(always)]
fn pick_with<T: Element>(
    size: usize,
    indices: &[i64],
    out: &mut [T],
    read: impl Fn(usize, usize) -> T,
) -> bool {
    let mut is_in_range = true;
    for (position, (out, &index)) in zip(out, indices).enumerate() {
        *out = match within(index, size) {
            Some(index) => read(position, index),
            None => {
                std::hint::cold_path();
                is_in_range = false;
                T::default()
            }
        };
    }
    is_in_range
}

pub(super) fn check_integers(argument: &'static str, indices: &Meta) -> Result<()> {
    let dtype = indices.dtype();
    ensure!(dtype.family() == Family::Integer, argument, "expected integers, found {dtype}");
    Ok(())
}
