//! Picking slices by a tensor of indices.

use opwright::Family;
use opwright::cpu::parallel;
use opwright::prelude::*;

use super::lanes::Lanes;

#[infer_meta]
fn index_select_meta(x: &Meta, index: &Meta, axis: i32) -> Result<Meta> {
    check_integers("index", index)?;
    ensure!(index.rank() <= 1, "index", "expected a vector, found shape {:?}", index.dims());
    x.with_dim(axis.resolve(x.rank())?, index.numel())
}

#[kernel(dtypes = [all])]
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

#[kernel(dtypes = [all])]
fn embedding<T: Element>(ids: View, weight: In<T>, mut out: Out<T>) -> Result<()> {
    let lanes = Lanes::along(weight.dims(), 0)?;
    take(&weight, lanes, &checked_indices("ids", &ids, 0, lanes.len)?, &mut out);
    Ok(())
}

fn take<T: Element>(x: &[T], lanes: Lanes, indices: &[usize], out: &mut [T]) {
    parallel::for_each_rows(out, lanes.inner, lanes.inner, |first, rows| {
        for (row, out) in (first..).zip(rows.chunks_exact_mut(lanes.inner)) {
            let (outer, index) = (row / indices.len(), indices[row % indices.len()]);
            out.copy_from_slice(
                &x[outer * lanes.block_len() + index * lanes.inner..][..lanes.inner],
            );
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
        ensure!(
            (0..size as i64).contains(&index),
            argument,
            "index {index} is out of range for axis {axis} of size {size}"
        );
        Ok(index as usize)
    };
    indices.cast_to_vec()?.into_iter().map(checked).collect()
}
