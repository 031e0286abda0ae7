//! Writing by index on the CPU. A task owns a tile of the target and takes the terms for that in order, so the threads
//! never meet, and their number does not change a sum.

use std::iter::zip;
use std::ops::Range;
use std::slice;

use opwright::cpu::parallel::{self, Tile};
use opwright::cpu::simd::vectorize;
use opwright::memory::Scratch;
use opwright::prelude::*;
use opwright::shape::Offsets;

use super::indices::{Indices, prefetch_next};
use crate::standard::shared::lanes::Lanes;

/// Adding a slice this long takes longer than finding out whose it is.
const WIDE_SLICE: usize = 16;

/// The elements of a source, and where in the target each goes. Its indices are in range.
pub(super) struct Scatter<'a, T> {
    indices: &'a Indices<'a>,
    source: &'a [T],
    /// The source's lanes.
    lanes: Lanes,
    /// This is absent if an index stands for a whole slice.
    corner: Option<Corner<'a>>,
}

/// Where the lanes of a source lie among those of the target, which may be larger on any axis.
struct Corner<'a> {
    /// The outer dims of the source and of the target.
    outer_dims: [&'a [usize]; 2],
    /// The target's inner index for each of the source's. They rise.
    columns: Scratch<usize>,
}

impl Corner<'_> {
    /// The source's outer index for the target's.
    fn block(&self, mut outer: usize) -> Option<usize> {
        let (mut block, mut stride) = (0, 1);
        for (own, dim) in zip(self.outer_dims[0], self.outer_dims[1]).rev() {
            block += Some(outer % dim).filter(|index| index < own)? * stride;
            (outer, stride) = (outer / dim, stride * own);
        }
        Some(block)
    }
}

impl<'a, T: Element> Scatter<'a, T> {
    /// There is an index for each slice of `source`.
    pub(super) fn of_slices(indices: &'a Indices<'a>, source: &'a [T]) -> Result<Self> {
        indices.check()?;
        Ok(Self {
            indices,
            source,
            lanes: Lanes { len: indices.len(), ..indices.lanes },
            corner: None,
        })
    }

    /// There is an index for each element of `source`. `dims` are the target's.
    pub(super) fn of_elements(
        indices: &'a Indices<'a>,
        source: &'a In<'a, T>,
        dims: &'a [usize],
    ) -> Result<Self> {
        indices.check()?;
        let (own, axis, strides) = (source.dims(), indices.axis, Layout::RowMajor.strides(dims));
        let columns = Offsets::new(&own[axis + 1..], &strides[axis + 1..], 0);
        let columns = Scratch::collect(columns.take(source.len()))?;
        let corner = Some(Corner { outer_dims: [&own[..axis], &dims[..axis]], columns });
        Ok(Self { indices, source, lanes: Lanes::along(own, axis as i32)?, corner })
    }

    pub(super) fn copy_to(&self, out: &mut [T]) -> Result<()> {
        self.for_each_part(out, |part| {
            for outer in part.blocks(self.indices.lanes) {
                self.for_each_run(part, outer, |_, out, values| out.copy_from_slice(values));
            }
            Ok(())
        })
    }

    pub(super) fn add_to(&self, out: &mut [T]) -> Result<()> {
        self.for_each_part(out, |part| {
            if const { !matches!(T::DTYPE, DType::F16 | DType::BF16) } {
                vectorize(
                    #[inline(always)]
                    || self.add_in_place(part),
                );
                return Ok(());
            }
            let mut totals = Scratch::new(part.block_len(self.indices.lanes))?;
            vectorize(
                #[inline(always)]
                || self.add_through(&mut totals, part),
            );
            Ok(())
        })
    }

    #[inline(always)]
    fn add_in_place(&self, part: &mut Part<'_, T>) {
        for outer in part.blocks(self.indices.lanes) {
            self.for_each_run(
                part,
                outer,
                #[inline(always)]
                |_, out, terms| {
                    for (total, term) in zip(out, terms) {
                        *total = T::narrow(total.widen() + term.widen());
                    }
                },
            );
        }
    }

    /// Adds a 16-bit float up in `totals`, so that it is rounded only once. Only the totals that get a term are touched,
    /// so a few rows of a large table take little time.
    #[inline(always)]
    fn add_through(&self, totals: &mut [T::Compute], part: &mut Part<'_, T>) {
        for outer in part.blocks(self.indices.lanes) {
            self.for_each_run(
                part,
                outer,
                #[inline(always)]
                |at, out, _| {
                    for (total, out) in zip(&mut totals[at..][..out.len()], out) {
                        *total = out.widen();
                    }
                },
            );
            self.for_each_run(
                part,
                outer,
                #[inline(always)]
                |at, _, terms| {
                    for (total, term) in zip(&mut totals[at..][..terms.len()], terms) {
                        *total += term.widen();
                    }
                },
            );
            self.for_each_run(
                part,
                outer,
                #[inline(always)]
                |at, out, _| {
                    for (&total, out) in zip(&totals[at..][..out.len()], out) {
                        *out = T::narrow(total);
                    }
                },
            );
        }
    }

    fn for_each_part(
        &self,
        out: &mut [T],
        task: impl Fn(&mut Part<'_, T>) -> Result<()> + Sync,
    ) -> Result<()> {
        let (lanes @ Lanes { len, inner }, work) = (self.indices.lanes, self.source.len());
        let run = |(): &mut (), mut part| task(&mut part);
        if work == 0 {
            Ok(())
        } else if inner == 1 {
            let count = parallel::items_per_task(out.len() / len, self.lanes.len);
            let parts = zip((0..).step_by(count), out.chunks_mut(count * len));
            parallel::try_for_each(parts.map(|(first, out)| Part::Lanes { first, out }), work, run)
        } else if self.corner.is_none() && inner >= WIDE_SLICE {
            // Each task looks through all the indices for those of its rows. Threads that shared a row would take its
            // cache lines from each other, by prefetching.
            let rows = (out.len() / inner).div_ceil(parallel::threads());
            parallel::try_for_each(
                parallel::tiles(out, inner, [rows, inner]).map(Part::Tile),
                work,
                run,
            )
        } else {
            parallel::try_for_each(lanes.tiles(out, self.lanes.len).map(Part::Tile), work, run)
        }
    }

    /// Shows `visit`, in order, each run of the source that goes to `part` in the target's block `outer`. Before that come
    /// the number of the run's first element among those that the part has of the block, and the run of the target.
    #[inline(always)]
    fn for_each_run(
        &self,
        part: &mut Part<'_, T>,
        outer: usize,
        mut visit: impl FnMut(usize, &mut [T], &[T]),
    ) {
        let Some(block) = self.corner.as_ref().map_or(Some(outer), |it| it.block(outer)) else {
            return;
        };
        let (block_len, inner, len) =
            (self.lanes.block_len(), self.lanes.inner, self.indices.lanes.len);
        let source = &self.source[block * block_len..][..block_len];
        let indices = match self.corner {
            Some(_) => &self.indices[block * block_len..][..block_len],
            None => self.indices,
        };
        match (part, &self.corner) {
            (Part::Lanes { first, out }, _) => {
                let lane = &mut out[(outer - *first) * len..][..len];
                prefetch_next(lane, indices.len());
                for (&index, value) in zip(indices, source) {
                    visit(
                        index as usize,
                        slice::from_mut(&mut lane[index as usize]),
                        slice::from_ref(value),
                    );
                }
            }
            (Part::Tile(tile), None) => {
                let (rows, columns) = (tile.rows(), tile.columns());
                let top = rows.start.max(outer * len);
                for (&index, values) in zip(indices, source.chunks_exact(inner)) {
                    let row = outer * len + index as usize;
                    if rows.contains(&row) {
                        visit(
                            (row - top) * columns.len(),
                            tile.row_mut(row),
                            &values[columns.clone()],
                        );
                    }
                }
            }
            (Part::Tile(tile), Some(corner)) => {
                let columns = tile.columns();
                let own = |column: usize| corner.columns.partition_point(|&it| it < column);
                let own = own(columns.start)..own(columns.end);
                for (indices, values) in
                    zip(indices.chunks_exact(inner), source.chunks_exact(inner))
                {
                    let terms = zip(&indices[own.clone()], &values[own.clone()]);
                    for (column, (&index, value)) in zip(&corner.columns[own.clone()], terms) {
                        let (index, column) = (index as usize, column - columns.start);
                        let out = &mut tile.row_mut(outer * len + index)[column];
                        visit(
                            index * columns.len() + column,
                            slice::from_mut(out),
                            slice::from_ref(value),
                        );
                    }
                }
            }
        }
    }
}

/// What one task owns of the target.
enum Part<'a, T> {
    /// Lanes that are contiguous, from number `first` on.
    Lanes {
        first: usize,
        out: &'a mut [T],
    },
    Tile(Tile<'a, T>),
}

impl<T> Part<'_, T> {
    /// The outer indices that it has elements of.
    fn blocks(&self, lanes: Lanes) -> Range<usize> {
        match self {
            Self::Lanes { first, out } => *first..first + out.len() / lanes.len,
            Self::Tile(tile) => lanes.blocks_of(tile),
        }
    }

    /// The most elements that it has with one outer index.
    fn block_len(&self, lanes: Lanes) -> usize {
        match self {
            Self::Lanes { .. } => lanes.len,
            Self::Tile(tile) => lanes.len.min(tile.rows().len()) * tile.columns().len(),
        }
    }
}
