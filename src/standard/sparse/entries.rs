//! One form for every kind of tensor: blocks in order, with no repeats.

use std::iter::zip;

use opwright::memory::try_resize;
use opwright::prelude::*;

use crate::standard::reduce::{Reducer, Sum, Summand};

/// A tensor as blocks that span all axes but the first `sparse_rank`. The rest of it is zero.
pub(crate) struct Entries<'a, T> {
    dims: &'a [usize],
    sparse_rank: usize,
    /// Rising. Each counts blocks in row-major order.
    positions: Vec<usize>,
    values: Vec<T>,
}

impl<'a, T: Summand> From<Coo<'a, T>> for Entries<'a, T> {
    fn from(x: Coo<'a, T>) -> Self {
        let position = |entry| {
            (0..x.sparse_rank())
                .fold(0, |outer, axis| outer * x.dims()[axis] + x.indices(axis).at(entry))
        };
        Self::summed(x.dims(), x.sparse_rank(), (0..x.nnz()).map(position), x.values())
    }
}

impl<'a, T: Summand> From<SelectedRows<'a, T>> for Entries<'a, T> {
    fn from(x: SelectedRows<'a, T>) -> Self {
        Self::summed(x.dims(), 1, (0..x.nnz()).map(|entry| x.rows().at(entry)), x.values())
    }
}

impl<'a, T: Summand> From<Csr<'a, T>> for Entries<'a, T> {
    fn from(x: Csr<'a, T>) -> Self {
        let (dims, cols) = (x.dims(), x.cols());
        let positions = x.rows().enumerate().flat_map(|(row, entries)| {
            entries.map(move |entry| row * dims[dims.len() - 1] + cols.at(entry))
        });
        Self {
            dims,
            sparse_rank: dims.len(),
            positions: positions.collect(),
            values: x.values().to_vec(),
        }
    }
}

impl<'a, T: Summand> Entries<'a, T> {
    /// The blocks of `x` that are not all zero.
    pub(super) fn of_dense(x: In<'a, T>, sparse_rank: usize) -> Self {
        let mut entries = Self::empty(x.dims(), sparse_rank);
        entries.push_nonzero(0, &x);
        entries
    }

    /// Each block with the offset of its first element in the dense tensor.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (usize, &[T])> {
        let len = self.block_len();
        zip(
            self.positions.iter().map(move |position| position * len),
            self.values.chunks(len.max(1)),
        )
    }

    pub(super) fn sparse_rank(&self) -> usize {
        self.sparse_rank
    }

    pub(super) fn into_parts(self) -> (Vec<usize>, Vec<T>) {
        (self.positions, self.values)
    }

    /// The same tensor in other blocks. Of a block that is cut up, the pieces that are zero go.
    pub(super) fn regrouped(self, sparse_rank: usize) -> Result<Self> {
        if sparse_rank == self.sparse_rank {
            return Ok(self);
        }
        let mut result = Self::empty(self.dims, sparse_rank);
        let len = result.block_len();
        for (start, block) in self.blocks() {
            if sparse_rank > self.sparse_rank {
                result.push_nonzero(start, block);
                continue;
            }
            if result.positions.last() != Some(&(start / len)) {
                result.positions.push(start / len);
                try_resize(&mut result.values, result.positions.len() * len)?;
            }
            let offset = result.values.len() - len + start % len;
            result.values[offset..][..block.len()].copy_from_slice(block);
        }
        Ok(result)
    }

    /// The sum of two tensors of the same dims.
    pub(super) fn plus(self, other: Self) -> Result<Self> {
        let sparse_rank = self.sparse_rank.max(other.sparse_rank);
        let (a, b) = (self.regrouped(sparse_rank)?, other.regrouped(sparse_rank)?);
        let positions = a.positions.into_iter().chain(b.positions);
        Ok(Self::summed(a.dims, sparse_rank, positions, &[a.values, b.values].concat()))
    }

    /// `change` must keep zero as it is.
    pub(super) fn map(mut self, change: impl Fn(T) -> T) -> Self {
        self.values.iter_mut().for_each(|value| *value = change(*value));
        self
    }

    pub(super) fn write_dense(&self, out: &mut [T]) {
        out.fill(T::default());
        self.blocks().for_each(|(start, block)| out[start..][..block.len()].copy_from_slice(block));
    }

    pub(super) fn write_selected_rows(self, out: OutSelectedRows<T>) -> Result<()> {
        let Self { positions, values, .. } = self.regrouped(1)?;
        let (rows, out_values) = out.allocate(positions.len())?;
        zip(rows, positions).for_each(|(row, position)| *row = position as i64);
        out_values.copy_from_slice(&values);
        Ok(())
    }

    pub(super) fn write_coo(self, out: OutCoo<T>) -> Result<()> {
        let nnz = self.positions.len();
        let (indices, values) = out.allocate(self.sparse_rank, nnz)?;
        for (entry, mut position) in self.positions.into_iter().enumerate() {
            for (axis, dim) in self.dims[..self.sparse_rank].iter().enumerate().rev() {
                indices[axis * nnz + entry] = (position % dim) as i64;
                position /= dim;
            }
        }
        values.copy_from_slice(&self.values);
        Ok(())
    }

    /// The rank is 2 or 3.
    pub(super) fn write_csr(self, out: OutCsr<T>) -> Result<()> {
        let rank = self.dims.len();
        let Self { dims, positions, values, .. } = self.regrouped(rank)?;
        let (rows, columns) = (dims[rank - 2], dims[rank - 1]);
        let (crows, cols, out_values) = out.allocate(positions.len())?;
        crows.fill(0);
        for (col, position) in zip(cols, positions) {
            let row = position / columns;
            // Each matrix has one offset more than it has rows.
            crows[row + row / rows + 1] += 1;
            *col = (position % columns) as i64;
        }
        for offsets in crows.chunks_mut(rows + 1) {
            (0..rows).for_each(|row| offsets[row + 1] += offsets[row]);
        }
        out_values.copy_from_slice(&values);
        Ok(())
    }

    fn empty(dims: &'a [usize], sparse_rank: usize) -> Self {
        Self { dims, sparse_rank, positions: Vec::new(), values: Vec::new() }
    }

    fn block_len(&self) -> usize {
        self.dims[self.sparse_rank..].iter().product()
    }

    /// Sorts blocks, and adds up those at one position in the order in which they come.
    fn summed(
        dims: &'a [usize],
        sparse_rank: usize,
        positions: impl Iterator<Item = usize>,
        values: &[T],
    ) -> Self {
        let mut result = Self::empty(dims, sparse_rank);
        let mut blocks: Vec<_> = zip(positions, values.chunks(result.block_len().max(1))).collect();
        blocks.sort_by_key(|&(position, _)| position);
        for repeats in blocks.chunk_by(|a, b| a.0 == b.0) {
            let (position, first) = repeats[0];
            result.positions.push(position);
            if repeats.len() == 1 {
                result.values.extend_from_slice(first);
                continue;
            }
            result.values.extend((0..first.len()).map(|index| {
                let terms = repeats.iter().map(|(_, block)| Sum::lift(block[index]));
                T::Wide::narrow(terms.fold(Number::constant(0.0), <Sum as Reducer<T>>::combine))
                    .cast::<T>()
            }));
        }
        result
    }

    /// `values` are whole blocks, from offset `start` of the dense tensor.
    fn push_nonzero(&mut self, start: usize, values: &[T]) {
        let len = self.block_len().max(1);
        for (position, block) in zip(start / len.., values.chunks(len)) {
            if block.iter().any(|&value| value != T::default()) {
                self.positions.push(position);
                self.values.extend_from_slice(block);
            }
        }
    }
}
