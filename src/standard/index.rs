//! Picking slices by a tensor of indices.

use std::iter::zip;

use opwright::Family;
use opwright::cpu::parallel;
use opwright::prelude::*;
use opwright::shape::Offsets;

use super::lanes::Lanes;

#[infer_meta]
fn index_select_meta(x: &Meta, index: &Meta, axis: i32) -> Result<Meta> {
    check_integers("index", index)?;
    ensure!(index.rank() <= 1, "index", "expected a vector, found shape {:?}", index.dims());
    x.with_dim(axis.resolve(x.rank())?, index.numel())
}

#[kernel(dtypes = [all], runs_when_empty)]
fn index_select<T: Element>(x: In<T>, index: View, axis: i32, mut out: Out<T>) -> Result<()> {
    let lanes = Lanes::along(x.dims(), axis)?;
    let indices = checked_indices("index", &index, axis.resolve(x.dims().len())?, lanes.len)?;
    take(&x, lanes, &indices, &mut out);
    Ok(())
}

#[infer_meta]
fn embedding_meta(ids: &Meta, weight: &Meta) -> Result<Meta> {
    check_integers("ids", ids)?;
    ensure!(weight.rank() == 2, "weight", "expected a matrix, found shape {:?}", weight.dims());
    Ok(weight.with_dims(&[ids.dims(), &weight.dims()[1..]].concat())?.with_rows_of(ids))
}

#[kernel(dtypes = [all], runs_when_empty)]
fn embedding<T: Element>(ids: View, weight: In<T>, mut out: Out<T>) -> Result<()> {
    let lanes = Lanes::along(weight.dims(), 0)?;
    take(&weight, lanes, &checked_indices("ids", &ids, 0, lanes.len)?, &mut out);
    Ok(())
}

#[infer_meta]
fn gather_meta(x: &Meta, index: &Meta, axis: i32) -> Result<Meta> {
    check_integers("index", index)?;
    let axis = axis.resolve(x.rank())?;
    let fits = index.rank() == x.rank()
        && (0..x.rank()).all(|other| other == axis || index.dims()[other] <= x.dims()[other]);
    ensure!(
        fits,
        "index",
        "expected a shape within {:?} but for axis {axis}, found {:?}",
        x.dims(),
        index.dims()
    );
    let out = x.with_dims(index.dims())?;
    Ok(if axis == 0 { out } else { out.with_rows_of(x) })
}

#[kernel(dtypes = [all], runs_when_empty)]
fn gather<T: Element>(x: Strided<T>, index: View, axis: i32, mut out: Out<T>) -> Result<()> {
    let (axis, dims) = (axis.resolve(x.dims().len())?, out.dims());
    let indices = checked_indices("index", &index, axis, x.dims()[axis])?;
    let mut strides = x.strides().to_vec();
    let step = std::mem::take(&mut strides[axis]);
    parallel::for_each_rows(&mut out, 1, 4, |first, out| {
        let starts = Offsets::new(dims, &strides, x.origin()).skip(first);
        for (out, (start, &index)) in zip(out, zip(starts, &indices[first..])) {
            *out = x.memory()[start.wrapping_add_signed(index as isize * step)];
        }
    });
    Ok(())
}

#[infer_meta]
fn index_copy_meta(x: &Meta, index: &Meta, source: &Meta, axis: i32) -> Result<Meta> {
    let expected = index_select_meta(x, index, axis)?;
    ensure!(
        source.dims() == expected.dims(),
        "source",
        "expected shape {:?}, found {:?}",
        expected.dims(),
        source.dims()
    );
    Ok(x.clone())
}

#[kernel(dtypes = [all], runs_when_empty)]
fn index_copy<T: Element>(index: View, source: In<T>, axis: i32, mut out: InOut<T>) -> Result<()> {
    let lanes = Lanes::along(out.dims(), axis)?;
    let indices = checked_indices("index", &index, axis.resolve(out.dims().len())?, lanes.len)?;
    for (row, values) in source.chunks(lanes.inner.max(1)).enumerate() {
        out[slice_start(lanes, &indices, row)..][..lanes.inner].copy_from_slice(values);
    }
    Ok(())
}

#[kernel(dtypes = [integers, floats, complex], runs_when_empty)]
fn index_add<T: Element>(index: View, source: In<T>, axis: i32, mut out: InOut<T>) -> Result<()> {
    let lanes = Lanes::along(out.dims(), axis)?;
    let indices = checked_indices("index", &index, axis.resolve(out.dims().len())?, lanes.len)?;
    for (row, values) in source.chunks(lanes.inner.max(1)).enumerate() {
        zip(&mut out[slice_start(lanes, &indices, row)..], values)
            .for_each(|(out, &value)| add_to(out, value));
    }
    Ok(())
}

#[infer_meta]
fn scatter_add_meta(x: &Meta, index: &Meta, source: &Meta, axis: i32) -> Result<Meta> {
    let (expected, found) = (gather_meta(x, index, axis)?, source.dims());
    ensure!(
        found == expected.dims(),
        "source",
        "expected shape {:?}, found {found:?}",
        expected.dims()
    );
    Ok(x.clone())
}

#[kernel(dtypes = [integers, floats, complex], runs_when_empty)]
fn scatter_add<T: Element>(index: View, source: In<T>, axis: i32, mut out: InOut<T>) -> Result<()> {
    let axis = axis.resolve(out.dims().len())?;
    let indices = checked_indices("index", &index, axis, out.dims()[axis])?;
    let mut strides = Layout::RowMajor.strides(out.dims());
    let step = std::mem::take(&mut strides[axis]) as usize;
    for (start, (index, &value)) in
        zip(Offsets::new(source.dims(), &strides, 0), zip(indices, source.iter()))
    {
        add_to(&mut out[start + index * step], value);
    }
    Ok(())
}

#[inline(always)]
fn add_to<T: Element>(total: &mut T, term: T) {
    *total = T::narrow(total.widen() + term.widen());
}

/// Where the `row`th of the slices that `indices` pick starts.
fn slice_start(lanes: Lanes, indices: &[usize], row: usize) -> usize {
    row / indices.len() * lanes.block_len() + indices[row % indices.len()] * lanes.inner
}

fn take<T: Element>(x: &[T], lanes: Lanes, indices: &[usize], out: &mut [T]) {
    parallel::for_each_rows(out, lanes.inner, lanes.inner, |first, rows| {
        for (row, out) in (first..).zip(rows.chunks_exact_mut(lanes.inner)) {
            out.copy_from_slice(&x[slice_start(lanes, indices, row)..][..lanes.inner]);
        }
    });
}

fn check_integers(argument: &'static str, indices: &Meta) -> Result<()> {
    ensure!(
        indices.dtype().family() == Family::Integer,
        argument,
        "expected integers, found {}",
        indices.dtype()
    );
    Ok(())
}

/// The indices in row-major order, each below `size`.
fn checked_indices(
    argument: &'static str,
    indices: &View,
    axis: usize,
    size: usize,
) -> Result<Vec<usize>> {
    let checked = |index: i64| {
        usize::try_from(index)
            .ok()
            .filter(|&index| index < size)
            .ok_or_else(|| out_of_range(argument, index, axis, size))
    };
    indices.cast_to_vec()?.into_iter().map(checked).collect()
}

pub(super) fn out_of_range(argument: &'static str, index: i64, axis: usize, size: usize) -> Error {
    Error::invalid_argument(
        argument,
        format!("index {index} is out of range for axis {axis} of size {size}"),
    )
}
