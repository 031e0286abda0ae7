//! Checks the shapes, dtypes and index ranges of a sparse tensor's parts. Kernels rely on these checks.

use super::{Kind, Sparse, Tensor};
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::meta::Meta;

/// Checks the indices and values of a sparse tensor. Returns the position of the first entry that is out of order or
/// repeated, if any, which is not an error.
pub(super) fn check(meta: &Meta, sparse: &Sparse<Tensor>) -> Result<Option<usize>> {
    let (dims, indices, values) = (meta.dims(), sparse.indices(), sparse.values());
    match sparse.kind {
        Kind::SelectedRows => check_coordinates("rows", dims, &indices[0], 1, values),
        Kind::SparseCoo => {
            let (shape, rank) = (indices[0].dims(), dims.len());
            ensure!(
                shape.len() == 2 && (1..=rank).contains(&shape[0]),
                "indices",
                "expected shape [s, nnz] with s from 1 to the rank, {rank}; found {shape:?}"
            );
            check_coordinates("indices", dims, &indices[0], shape[0], values)
        }
        Kind::SparseCsr => check_compressed(dims, &indices[0], &indices[1], values).map(|()| None),
        Kind::Dense | Kind::Distributed => unreachable!("it has no indices"),
    }
}

/// Checks that `indices`, of shape `[axes, entries]`, lie within `dims`, and that `values` has the matching shape.
/// Returns the position of the first entry that is out of order or repeated, if any. Errors call `indices` `name`.
fn check_coordinates(
    name: &'static str,
    dims: &[usize],
    indices: &Tensor,
    axes: usize,
    values: &Tensor,
) -> Result<Option<usize>> {
    let nnz = indices.numel() / axes;
    check_shape("values", values, &[&[nnz], &dims[axes..]].concat())?;
    let indices = integers(name, indices)?;
    for (axis, (coordinates, &size)) in indices.chunks(nnz.max(1)).zip(dims).enumerate() {
        for &index in coordinates {
            ensure!(
                (0..size as i64).contains(&index),
                name,
                "index {index} is out of range for axis {axis} of size {size}"
            );
        }
    }
    let coordinates = |entry: usize| indices[entry..].iter().step_by(nnz);
    Ok((1..nnz).find(|&entry| coordinates(entry - 1).ge(coordinates(entry))))
}

fn check_compressed(dims: &[usize], crows: &Tensor, cols: &Tensor, values: &Tensor) -> Result<()> {
    ensure!(matches!(dims.len(), 2 | 3), "dims", "expected rank 2 or 3, found shape {dims:?}");
    let (batch, [rows, columns]) = dims.split_last_chunk().expect("the rank is at least 2");
    let nnz = cols.numel();
    check_shape("crows", crows, &[batch.iter().product::<usize>() * (rows + 1)])?;
    check_shape("cols", cols, &[nnz])?;
    check_shape("values", values, &[nnz])?;
    let (crows, cols) = (integers("crows", crows)?, integers("cols", cols)?);

    let mut total = 0i128;
    for offsets in crows.chunks(rows + 1) {
        ensure!(offsets[0] == 0, "crows", "a matrix starts at offset {}, not at 0", offsets[0]);
        for &[start, end] in offsets.array_windows() {
            ensure!(start <= end, "crows", "the offsets fall from {start} to {end}");
        }
        total += i128::from(offsets[*rows]);
    }
    ensure!(
        total == nnz as i128,
        "crows",
        "the offsets end at {total}, but there are {nnz} values"
    );

    let mut rest = &cols[..];
    for &[start, end] in crows.chunks(rows + 1).flat_map(<[i64]>::array_windows) {
        let row;
        (row, rest) = rest.split_at((end - start) as usize);
        for &column in row {
            let is_inside = (0..*columns as i64).contains(&column);
            ensure!(is_inside, "cols", "column {column} is out of range for {columns} columns");
        }
        for &[before, column] in row.array_windows() {
            ensure!(
                before < column,
                "cols",
                "column {column} follows {before}, but a row must rise"
            );
        }
    }
    Ok(())
}

fn check_shape(name: &'static str, part: &Tensor, expected: &[usize]) -> Result<()> {
    ensure!(part.dims() == expected, name, "expected shape {expected:?}, found {:?}", part.dims());
    Ok(())
}

fn integers(name: &'static str, part: &Tensor) -> Result<Vec<i64>> {
    let dtype = part.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        name,
        "expected int32 or int64, found {dtype}"
    );
    part.read(|view| view.cast_to_vec())
}
