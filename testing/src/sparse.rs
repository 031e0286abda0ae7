//! Converts between dense and sparse tensors with plain loops, so that the tests do not depend on the standard ops
//! that they check.

use std::iter::zip;

use opwright_runtime::random::Generator;
use opwright_runtime::shape::Layout;
use opwright_runtime::{DType, Family, Kind, Result, Tensor, c128};

use crate::compare::numbers;

const ZERO: c128 = c128::new(0.0, 0.0);

/// How many leading axes the entries of a test's tensor are indexed by.
fn sparse_rank(kind: Kind, rank: usize) -> usize {
    if kind == Kind::SelectedRows { rank.min(1) } else { rank }
}

/// Returns `dense` with about half of its entries set to zero.
pub(super) fn thinned(dense: &Tensor, kind: Kind, generator: Generator) -> Result<Tensor> {
    let block_len: usize = dense.dims()[sparse_rank(kind, dense.rank())..].iter().product();
    let thin =
        |(index, value)| if generator.uniform(index / block_len) < 0.5 { ZERO } else { value };
    let values = numbers(dense)?.into_iter().enumerate().map(thin).collect();
    Tensor::from_vec(values, dense.dims())?.to_dtype(dense.dtype())
}

/// Makes a sparse tensor of the non-zero entries of `dense`. If `is_awkward`, it has int32 indices and strided
/// values, and where its kind allows, each entry is split in two and out of order.
pub(super) fn to_sparse(dense: &Tensor, kind: Kind, is_awkward: bool) -> Result<Tensor> {
    let (dims, all) = (dense.dims(), numbers(dense)?);
    let inner = &dims[sparse_rank(kind, dims.len())..];
    let blocks = all.chunks(inner.iter().product::<usize>().max(1)).map(<[c128]>::to_vec);
    let mut entries: Vec<_> =
        blocks.enumerate().filter(|it| it.1.iter().any(|&v| v != ZERO)).collect();
    if is_awkward && kind != Kind::SparseCsr {
        // A value `v` is split into `2v` and `-v`. Their sum is exact, and their opposite signs expose a
        // non-linear op that does not add them up first.
        let is_exact = |value: c128| dense.dtype().family() >= Family::Float && value.norm() < 1e4;
        let terms = |term: &dyn Fn(c128) -> c128| -> Vec<(usize, Vec<c128>)> {
            let block = |block: &[c128]| block.iter().copied().map(term).collect();
            entries.iter().map(|(position, values)| (*position, block(values))).collect()
        };
        let first = terms(&|value| if is_exact(value) { value * 2.0 } else { value });
        let second = terms(&|value| if is_exact(value) { -value } else { ZERO });
        entries = first.into_iter().rev().chain(second).collect();
    }

    let values = entries.iter().flat_map(|(_, block)| block).copied().collect();
    let mut values =
        Tensor::from_vec(values, &[&[entries.len()], inner].concat())?.to_dtype(dense.dtype())?;
    if is_awkward {
        values = crate::storage::Storage::Stepped.store(&values)?;
    }
    let index = |values: Vec<i64>, dims: &[usize]| {
        Tensor::from_vec(values, dims)?.to_dtype(if is_awkward { DType::I32 } else { DType::I64 })
    };
    let positions: Vec<_> = entries.iter().map(|&(position, _)| position as i64).collect();
    let on_axis = |(stride, &dim): (isize, &usize)| {
        positions.iter().map(move |position| position / stride as i64 % dim as i64)
    };
    match (kind, dims) {
        (Kind::SelectedRows, [height, ..]) => Tensor::selected_rows(*height, &positions, &values),
        (Kind::SparseCsr, &[ref batch @ .., rows, columns]) => {
            let before =
                |row: usize| positions.partition_point(|&it| it < (row * columns) as i64) as i64;
            let offsets = |matrix: usize| {
                (0..=rows).map(move |row| before(matrix * rows + row) - before(matrix * rows))
            };
            let crows: Vec<_> = (0..batch.iter().product()).flat_map(offsets).collect();
            let cols = index(on_axis((1, &columns)).collect(), &[positions.len()])?;
            Tensor::sparse_csr(dims, &index(crows.clone(), &[crows.len()])?, &cols, &values)
        }
        _ => {
            let indices = zip(Layout::RowMajor.strides(dims), dims).flat_map(on_axis).collect();
            let make = if is_awkward { Tensor::sparse_coo } else { Tensor::coalesced_coo };
            make(dims, &index(indices, &[dims.len(), positions.len()])?, &values)
        }
    }
}

/// The dense tensor that `tensor` stands for.
pub(super) fn to_dense(tensor: &Tensor) -> Result<Tensor> {
    let read = |part: Result<Tensor>| part?.to_dtype(DType::I64)?.to_vec::<i64>();
    let (dims, strides) = (tensor.dims(), Layout::RowMajor.strides(tensor.dims()));
    let starts: Vec<i64> = match tensor.kind() {
        Kind::Dense | Kind::Distributed => return Ok(tensor.clone()),
        Kind::SelectedRows => {
            read(tensor.rows())?.iter().map(|row| row * strides[0] as i64).collect()
        }
        Kind::SparseCoo => {
            let (indices, nnz) = (read(tensor.indices())?, tensor.nnz()?);
            let start = |entry| {
                zip(indices[entry..].iter().step_by(nnz), &strides)
                    .map(|(i, &s)| i * s as i64)
                    .sum()
            };
            (0..nnz).map(start).collect()
        }
        Kind::SparseCsr => {
            let (crows, [rows, columns]) =
                (read(tensor.crows())?, [2, 1].map(|back| dims[dims.len() - back]));
            let rows = crows.chunks(rows + 1).flat_map(<[i64]>::array_windows).enumerate();
            let row_starts = rows
                .flat_map(|(row, &[start, end])| (start..end).map(move |_| (row * columns) as i64));
            zip(row_starts, read(tensor.cols())?).map(|(start, column)| start + column).collect()
        }
    };
    let (values, mut dense) = (numbers(&tensor.values()?)?, vec![ZERO; tensor.numel()]);
    for (&start, block) in zip(&starts, values.chunks((values.len() / starts.len().max(1)).max(1)))
    {
        zip(&mut dense[start as usize..], block).for_each(|(sum, value)| *sum += value);
    }
    Tensor::from_vec(dense, dims)?.to_dtype(tensor.dtype())
}
