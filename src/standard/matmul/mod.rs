//! `matmul` and `linear`.
//!
//! The tuned kernels take their operands with any strides and in narrower floats, since the product
//! casts and packs them a block at a time anyway.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;

use std::iter::zip;

use opwright::kernel::Tiles;
use opwright::memory::Scratch;
use opwright::prelude::*;
use opwright::shape::{Dims, Offsets, Strides, broadcast, broadcast_strides};

use crate::standard::shared::gemm::{Factor, GemmElement, Product, Right, Rows};

#[infer_meta]
fn matmul_meta(x: &Meta, y: &Meta) -> Result<Meta> {
    let shape = Shape::new(x.dims(), y.dims())?;
    let mut dims = shape.batch;
    dims.extend((x.rank() > 1).then_some(shape.rows));
    dims.extend((y.rank() > 1).then_some(shape.columns));
    let out = x.with_dims(&dims)?;
    Ok(if x.rank() > 1 && x.rank() >= y.rank() { out.with_rows_of(x) } else { out })
}

#[kernel(dtypes = [integers, floats, complex])]
fn matmul<T: Element>(x: Strided<T>, y: Strided<T>, mut out: Out<T>) -> Result<()> {
    let shape = Shape::new(x.dims(), y.dims())?;
    let (left, right) = (shape.left(x.dims(), x.strides())?, shape.right(y.dims(), y.strides())?);
    let x_origins = Offsets::new(&shape.batch, &left.batch, x.origin());
    let origins = zip(x_origins, Offsets::new(&shape.batch, &right.batch, y.origin()));
    for (out, (x_origin, y_origin)) in zip(out.chunks_mut(shape.rows * shape.columns), origins) {
        for (index, out) in out.iter_mut().enumerate() {
            let (row, column) = (index / shape.columns, index % shape.columns);
            let x = |depth| x.memory()[left.offset(x_origin, row, depth)];
            let y = |depth| y.memory()[right.offset(y_origin, depth, column)];
            *out = T::narrow(dot((0..shape.depth).map(|depth| (x(depth), y(depth)))));
        }
    }
    Ok(())
}

#[kernel(implements = matmul, tier = tuned, dtypes = [floats])]
fn matmul_tuned<T: GemmElement>(x: Widened<T>, y: Widened<T>, out: Tiled<T>) -> Result<()> {
    multiply(&x, &y, out.tiles())
}

fn multiply<C: Factor>(x: &View, y: &View, out: Tiles<'_, C>) -> Result<()> {
    let mut shape = Shape::new(x.dims(), y.dims())?;
    // With a vector on the right, the result's last axis is the rows of `x`. So its transpose is what is computed.
    let (x, y, right) = if y.dims().len() == 1 {
        let Operand { batch, matrix: [by_row, by_depth] } = shape.left(x.dims(), x.strides())?;
        (shape.rows, shape.columns) = (1, shape.rows);
        (y, x, Operand { batch, matrix: [by_depth, by_row] })
    } else {
        (x, y, shape.right(y.dims(), y.strides())?)
    };
    let rows = Rows::new(x, y.meta().dtype())?;
    let left = shape.left(x.dims(), &rows.strides)?;
    let (row_dims, row_strides) =
        ([&shape.batch[..], &[shape.rows]].concat(), [&left.batch[..], &left.matrix[..1]].concat());
    let starts = Scratch::collect(Offsets::new(&row_dims, &row_strides, rows.origin))?;
    let matrix =
        |origin| Right::Matrix(y.matrix(origin, [shape.depth, shape.columns], right.matrix));

    // With one right matrix for the whole batch, all of the rows make one product.
    if zip(&shape.batch, &right.batch).all(|(&dim, &stride)| dim == 1 || stride == 0) {
        return rows.times(&starts, matrix(y.origin())).compute(out);
    }
    let origins = Scratch::collect(Offsets::new(&shape.batch, &right.batch, y.origin()))?;
    let product = |index: usize| {
        rows.times(&starts[index * shape.rows..][..shape.rows], matrix(origins[index]))
    };
    let (cuts, work) =
        (product(0).cuts(origins.len()), product(0).work().saturating_mul(origins.len()));
    out.fill(cuts, work, &|task| product(task.rows().start / shape.rows).compute_task(task))
}

#[kernel(dtypes = [integers, floats, complex])]
fn linear<T: Element>(x: In<T>, weight: In<T>, bias: Option<In<T>>, mut out: Out<T>) {
    let (outputs, inputs) = (weight.dims()[0], weight.dims()[1]);
    for (index, out) in out.iter_mut().enumerate() {
        let (row, column) = (index / outputs, index % outputs);
        let pair = |depth| (x[row * inputs + depth], weight[column * inputs + depth]);
        let sum = dot((0..inputs).map(pair));
        *out = T::narrow(bias.map_or(sum, |bias| sum + bias[column].widen()));
    }
}

#[kernel(implements = linear, tier = tuned, dtypes = [floats])]
fn linear_tuned<T: GemmElement>(
    x: Widened<T>,
    weight: Widened<T>,
    bias: Option<Widened<T>>,
    out: Tiled<T>,
) -> Result<()> {
    let (rows, dims, strides) =
        (Rows::new(&x, weight.meta().dtype())?, weight.dims(), weight.strides());
    let right = weight.matrix(weight.origin(), [dims[1], dims[0]], [strides[1], strides[0]]);
    let (starts, bias) = (rows.starts()?, bias.map(|bias| bias.cast_to_vec()).transpose()?);
    Product { bias: bias.as_deref(), ..rows.times(&starts, Right::Matrix(right)) }
        .compute(out.tiles())
}

/// The sum of the products of `pairs`, in the compute type.
pub(super) fn dot<T: Element>(pairs: impl Iterator<Item = (T, T)>) -> T::Compute {
    pairs.fold(Number::constant(0.0), |sum, (a, b)| sum + a.widen() * b.widen())
}

/// The sizes of a batched product. A vector counts as one row on the left, or one column on the right.
pub(super) struct Shape {
    pub(super) batch: Dims,
    pub(super) rows: usize,
    depth: usize,
    pub(super) columns: usize,
}

/// The strides of an operand: over the broadcast batch, and of one matrix.
pub(super) struct Operand {
    pub(super) batch: Strides,
    matrix: [isize; 2],
}

impl Shape {
    pub(super) fn new(x: &[usize], y: &[usize]) -> Result<Self> {
        ensure!(!x.is_empty(), "x", "expected at least one axis, found shape []");
        ensure!(!y.is_empty(), "y", "expected at least one axis, found shape []");
        let ((x_batch, [rows, depth]), (y_batch, [y_depth, columns])) =
            (split_left(x, 1), split_right(y, 1));
        let misfit = |why: &str| {
            Error::invalid_argument("y", format!("shape {x:?} times shape {y:?}: {why}"))
        };
        if depth != y_depth {
            return Err(misfit(&format!("the inner sizes {depth} and {y_depth} differ")));
        }
        let batch =
            broadcast(x_batch, y_batch).map_err(|_| misfit("the leading axes do not broadcast"))?;
        Ok(Self { batch, rows, depth, columns })
    }

    pub(super) fn left(&self, dims: &[usize], strides: &[isize]) -> Result<Operand> {
        let (batch, matrix) = split_left(strides, 0);
        Ok(Operand { batch: broadcast_strides(&dims[..batch.len()], batch, &self.batch)?, matrix })
    }

    pub(super) fn right(&self, dims: &[usize], strides: &[isize]) -> Result<Operand> {
        let (batch, matrix) = split_right(strides, 0);
        Ok(Operand { batch: broadcast_strides(&dims[..batch.len()], batch, &self.batch)?, matrix })
    }
}

/// Splits the left operand's dims or strides into the batch and the matrix. `missing` stands for a vector's rows.
fn split_left<T: Copy>(values: &[T], missing: T) -> (&[T], [T; 2]) {
    values.split_last_chunk().map_or_else(|| (&[][..], [missing, values[0]]), |it| (it.0, *it.1))
}

/// Splits the right operand's dims or strides into the batch and the matrix. `missing` stands for a vector's columns.
fn split_right<T: Copy>(values: &[T], missing: T) -> (&[T], [T; 2]) {
    values.split_last_chunk().map_or_else(|| (&[][..], [values[0], missing]), |it| (it.0, *it.1))
}

impl Operand {
    fn offset(&self, origin: usize, row: usize, column: usize) -> usize {
        origin.wrapping_add_signed(row as isize * self.matrix[0] + column as isize * self.matrix[1])
    }
}
