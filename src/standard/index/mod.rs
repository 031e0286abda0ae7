//! Picking slices by a tensor of indices.
//!
//! On a device, later kernels run on these outputs before anyone has seen an error. So a kernel
//! that reads by index writes all of its output before it fails, with zeros for a bad index. One
//! that writes by index fails before its first write, since its output may be the caller's memory.

#[cfg(feature = "cuda")]
mod cuda;
mod filter;
mod grad;

use std::iter::zip;

use opwright::Family;
use opwright::cpu::parallel;
use opwright::memory::Scratch;
use opwright::prelude::*;
use opwright::shape::Offsets;

use crate::standard::shared::check_dims;
use crate::standard::shared::lanes::Lanes;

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

#[kernel(dtypes = [all], runs_when_empty)]
fn gather<T: Element>(x: Strided<T>, index: View, axis: i32, mut out: Out<T>) -> Result<()> {
    let (indices, dims) = (Indices::new("index", &index, x.dims(), axis)?, out.dims());
    let mut strides = x.strides().to_vec();
    let step = std::mem::take(&mut strides[indices.axis]);
    parallel::for_each_rows(&mut out, 1, 4, |first, out| {
        let starts = Offsets::new(dims, &strides, x.origin()).skip(first);
        for (out, (start, &index)) in zip(out, zip(starts, &indices.values[first..])) {
            *out = match indices.is_in_range(index) {
                true => x.memory()[start.wrapping_add_signed(index as isize * step)],
                false => T::default(),
            };
        }
    });
    indices.check()
}

#[infer_meta]
fn index_copy_meta(x: &Meta, index: &Meta, source: &Meta, axis: i32) -> Result<Meta> {
    check_dims("source", Some(source), index_select_meta(x, index, axis)?.dims())?;
    Ok(x.clone())
}

#[kernel(dtypes = [all], runs_when_empty)]
fn index_copy<T: Element>(index: View, source: In<T>, axis: i32, mut out: InOut<T>) -> Result<()> {
    let indices = Indices::new("index", &index, out.dims(), axis)?;
    indices.check()?;
    for (row, values) in source.chunks(indices.lanes.inner.max(1)).enumerate() {
        out[indices.slice_start(row)..][..values.len()].copy_from_slice(values);
    }
    Ok(())
}

#[kernel(dtypes = [integers, floats, complex], runs_when_empty)]
fn index_add<T: Element>(index: View, source: In<T>, axis: i32, mut out: InOut<T>) -> Result<()> {
    let indices = Indices::new("index", &index, out.dims(), axis)?;
    indices.check()?;
    let slices = source.chunks(indices.lanes.inner.max(1)).enumerate();
    add_slices(slices.map(|(row, terms)| (indices.slice_start(row), terms)), &mut out)
}

#[infer_meta]
fn scatter_add_meta(x: &Meta, index: &Meta, source: &Meta, axis: i32) -> Result<Meta> {
    check_dims("source", Some(source), gather_meta(x, index, axis)?.dims())?;
    Ok(x.clone())
}

#[kernel(dtypes = [integers, floats, complex], runs_when_empty)]
fn scatter_add<T: Element>(index: View, source: In<T>, axis: i32, mut out: InOut<T>) -> Result<()> {
    let indices = Indices::new("index", &index, out.dims(), axis)?;
    indices.check()?;
    let mut strides = Layout::RowMajor.strides(out.dims());
    let step = std::mem::take(&mut strides[indices.axis]) as usize;
    let starts = zip(Offsets::new(source.dims(), &strides, 0), &indices.values)
        .map(|(start, &index)| start + index as usize * step);
    add_slices(zip(starts, source.iter().map(std::slice::from_ref)), &mut out)
}

/// Adds each slice of terms to `out` from its start on. A 16-bit float is rounded only once.
#[inline(always)]
fn add_slices<'a, T: Element>(
    slices: impl Iterator<Item = (usize, &'a [T])> + Clone,
    out: &mut [T],
) -> Result<()> {
    if T::DTYPE == T::DTYPE.compute() {
        for (start, terms) in slices {
            zip(&mut out[start..][..terms.len()], terms)
                .for_each(|(total, term)| *total = T::narrow(total.widen() + term.widen()));
        }
        return Ok(());
    }
    // Only the totals that get a term are touched, so a few rows of a large table take little time.
    let totals = &mut *Scratch::<T::Compute>::new(out.len())?;
    let offsets = slices.clone().flat_map(|(start, terms)| start..start + terms.len());
    offsets.clone().for_each(|at| totals[at] = out[at].widen());
    for (start, terms) in slices {
        zip(&mut totals[start..], terms).for_each(|(total, term)| *total += term.widen());
    }
    offsets.for_each(|at| out[at] = T::narrow(totals[at]));
    Ok(())
}

fn take<T: Element>(x: In<T>, indices: &Indices, out: &mut [T]) -> Result<()> {
    let len = indices.lanes.inner;
    parallel::for_each_rows(out, len, len, |first, rows| {
        for (row, out) in (first..).zip(rows.chunks_exact_mut(len)) {
            match indices.is_in_range(indices.of_slice(row)) {
                true => out.copy_from_slice(&x[indices.slice_start(row)..][..len]),
                false => out.fill(T::default()),
            }
        }
    });
    indices.check()
}

pub(super) fn check_integers(argument: &'static str, indices: &Meta) -> Result<()> {
    let dtype = indices.dtype();
    ensure!(dtype.family() == Family::Integer, argument, "expected integers, found {dtype}");
    Ok(())
}

/// Indices into one axis of a tensor. They may be out of range.
struct Indices {
    argument: &'static str,
    /// The indices, in row-major order.
    values: Vec<i64>,
    axis: usize,
    lanes: Lanes,
}

impl Indices {
    fn new(argument: &'static str, indices: &View, dims: &[usize], axis: i32) -> Result<Self> {
        let (axis, lanes) = (axis.resolve(dims.len())?, Lanes::along(dims, axis)?);
        Ok(Self { argument, values: indices.cast_to_vec()?, axis, lanes })
    }

    #[inline]
    fn is_in_range(&self, index: i64) -> bool {
        (0..self.lanes.len as i64).contains(&index)
    }

    /// Fails with the first index that is out of range.
    fn check(&self) -> Result<()> {
        match self.values.iter().find(|&&index| !self.is_in_range(index)) {
            Some(&index) => Err(out_of_range(self.argument, index, self.axis, self.lanes.len)),
            None => Ok(()),
        }
    }

    /// The index of the `row`th picked slice. The indices repeat for each index of the outer axes.
    #[inline]
    fn of_slice(&self, row: usize) -> i64 {
        self.values[row % self.values.len()]
    }

    /// Where that slice starts in a row-major tensor. Its index must be in range.
    #[inline]
    fn slice_start(&self, row: usize) -> usize {
        let outer = row / self.values.len();
        outer * self.lanes.block_len() + self.of_slice(row) as usize * self.lanes.inner
    }
}

fn out_of_range(argument: &'static str, index: i64, axis: usize, size: usize) -> Error {
    let cause = format!("index {index} is out of range for axis {axis} of size {size}");
    Error::invalid_argument(argument, cause)
}
