//! One form for every kind of tensor: blocks in order, with no repeats.

use std::iter::zip;

use opwright::memory::{try_collect, try_extend, try_resize};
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

impl<'a, T: Summand> TryFrom<Coo<'a, T>> for Entries<'a, T> {
    type Error = Error;

    fn try_from(x: Coo<'a, T>) -> Result<Self> {
        let position = |entry| {
            (0..x.sparse_rank())
                .fold(0, |outer, axis| outer * x.dims()[axis] + x.indices(axis).at(entry))
        };
        Self::summed(x.dims(), x.sparse_rank(), (0..x.nnz()).map(position), x.values())
    }
}

impl<'a, T: Summand> TryFrom<SelectedRows<'a, T>> for Entries<'a, T> {
    type Error = Error;

    fn try_from(x: SelectedRows<'a, T>) -> Result<Self> {
        Self::summed(x.dims(), 1, (0..x.nnz()).map(|entry| x.rows().at(entry)), x.values())
    }
}

impl<'a, T: Summand> TryFrom<Csr<'a, T>> for Entries<'a, T> {
    type Error = Error;

    fn try_from(x: Csr<'a, T>) -> Result<Self> {
        let (dims, cols) = (x.dims(), x.cols());
        let positions = x.rows().enumerate().flat_map(|(row, entries)| {
            entries.map(move |entry| row * dims[dims.len() - 1] + cols.at(entry))
        });
        let (positions, values) =
            (try_collect(positions)?, try_collect(x.values().iter().copied())?);
        Ok(Self { dims, sparse_rank: dims.len(), positions, values })
    }
}

impl<'a, T: Summand> Entries<'a, T> {
    /// The blocks of `x` that are not all zero.
    pub(super) fn of_dense(x: In<'a, T>, sparse_rank: usize) -> Result<Self> {
        let mut entries = Self::empty(x.dims(), sparse_rank);
        entries.push_nonzero(0, &x)?;
        Ok(entries)
    }

    /// Each block with the offset of its first element in the dense tensor.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (usize, &[T])> {
        let len = self.block_len();
        self.numbered_blocks().map(move |(position, block)| (position * len, block))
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
                result.push_nonzero(start, block)?;
                continue;
            }
            if result.positions.last() != Some(&(start / len)) {
                try_extend(&mut result.positions, [start / len])?;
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
        let mut sum = Self::empty(a.dims, sparse_rank);
        let (mut left, mut right) =
            (a.numbered_blocks().peekable(), b.numbered_blocks().peekable());
        while let Some(position) = left.peek().into_iter().chain(right.peek()).map(|it| it.0).min()
        {
            let blocks = [&mut left, &mut right].map(|side| side.next_if(|it| it.0 == position));
            sum.push_sum(position, blocks.iter().flatten().map(|it| it.1))?;
        }
        Ok(sum)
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

    /// Each block with its position.
    fn numbered_blocks(&self) -> impl Iterator<Item = (usize, &[T])> {
        zip(self.positions.iter().copied(), self.values.chunks(self.block_len().max(1)))
    }

    /// Sorts blocks, and adds up those at one position in the order in which they come.
    fn summed(
        dims: &'a [usize],
        sparse_rank: usize,
        positions: impl Iterator<Item = usize>,
        values: &[T],
    ) -> Result<Self> {
        let mut result = Self::empty(dims, sparse_rank);
        let len = result.block_len();
        // A stable sort would allocate, so the blocks' offsets break the ties.
        let mut order = try_collect(zip(positions, (0..values.len()).step_by(len.max(1))))?;
        order.sort_unstable();
        for repeats in order.chunk_by(|a, b| a.0 == b.0) {
            let blocks = repeats.iter().map(|&(_, start)| &values[start..][..len]);
            result.push_sum(repeats[0].0, blocks)?;
        }
        Ok(result)
    }

    /// Appends the sum of `blocks`, of which there is at least one.
    fn push_sum<'b>(
        &mut self,
        position: usize,
        blocks: impl Iterator<Item = &'b [T]> + Clone,
    ) -> Result<()> {
        let mut all = blocks.clone();
        if let (Some(only), None) = (all.next(), all.next()) {
            return self.push(position, only.iter().copied());
        }
        let total = |index: usize| {
            let terms = blocks.clone().map(|block| Sum::lift(block[index]));
            T::Wide::narrow(terms.fold(Number::constant(0.0), <Sum as Reducer<T>>::combine))
                .cast::<T>()
        };
        self.push(position, (0..self.block_len()).map(total))
    }

    /// `values` are whole blocks, from offset `start` of the dense tensor.
    fn push_nonzero(&mut self, start: usize, values: &[T]) -> Result<()> {
        let len = self.block_len().max(1);
        zip(start / len.., values.chunks(len))
            .filter(|(_, block)| block.iter().any(|&value| value != T::default()))
            .try_for_each(|(position, block)| self.push(position, block.iter().copied()))
    }

    #[inline]
    fn push(&mut self, position: usize, block: impl Iterator<Item = T>) -> Result<()> {
        try_extend(&mut self.positions, [position])?;
        try_extend(&mut self.values, block)
    }
}
