//! The strided copy of two axes, on one thread, a cache-sized tile at a time.

use std::ops::Range;

use bytemuck::Zeroable;

use super::convert;
use super::gather::{gather, scatter};
use crate::cpu::{PREFETCH_BYTES, StreamingWriter, prefetch};
use crate::dtype::{DType, Element};
use crate::memory::{CacheLine, Staging};

/// The size of the tiles, the blocks copied at a time, of a copy that does not transpose. One fits the L1 cache.
const ROW_TILE_BYTES: usize = 8 << 10;
/// The size of the blocks that a transposing copy moves at a time: large, so that reads and writes come in long runs.
const TRANSPOSING_TILE_BYTES: usize = 256 << 10;
const TRANSPOSING_TILE_COLUMNS: usize = 256;
/// A copy that bypasses the cache casts and stores this many elements between prefetches, so reads overlap writes.
const STREAMED_PIECE: usize = 256;
/// Shorter rows are gathered into one gapless buffer before they are cast, since one long cast beats many short ones.
const SHORT_ROW: usize = 32;

/// A two-dimensional view of a slice, with any strides. Kernels use it to copy blocks of an input into dense buffers.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) dtype: DType,
    pub(super) origin: usize,
    pub(super) dims: [usize; 2],
    pub(super) strides: [isize; 2],
}

/// Where a [`Matrix`] is copied to. Its first element is at the start of `bytes`.
pub(super) struct Target<'a> {
    pub(super) bytes: &'a mut [u8],
    pub(super) dtype: DType,
    pub(super) strides: [usize; 2],
    /// Whether to use non-temporal stores, which bypass the CPU's cache, as suits a very large target.
    pub(super) bypasses_cache: bool,
}

impl<'a> Matrix<'a> {
    /// The matrix whose element `(r, c)` is `values[origin + r * strides[0] + c * strides[1]]`.
    pub fn new<T: Element>(
        values: &'a [T],
        origin: usize,
        dims: [usize; 2],
        strides: [isize; 2],
    ) -> Self {
        Self::of_bytes(bytemuck::cast_slice(values), T::DTYPE, origin, dims, strides)
    }

    /// The matrix whose rows of `columns` elements are `values`.
    #[inline]
    pub fn row_major<T: Element>(values: &'a [T], columns: usize) -> Self {
        Self::new(values, 0, [values.len() / columns.max(1), columns], [columns as isize, 1])
    }

    /// As [`Matrix::new`], for elements whose type is known only at run time.
    #[inline]
    pub(crate) fn of_bytes(
        bytes: &'a [u8],
        dtype: DType,
        origin: usize,
        dims: [usize; 2],
        strides: [isize; 2],
    ) -> Self {
        Self { bytes, dtype, origin, dims, strides }
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn dims(&self) -> [usize; 2] {
        self.dims
    }

    /// How many elements apart the neighbours in a column are, and those in a row.
    #[inline]
    pub fn strides(&self) -> [isize; 2] {
        self.strides
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The memory from the first element on, if the elements are `T`.
    #[inline]
    pub fn values<T: Element>(&self) -> Option<&'a [T]> {
        (self.dtype == T::DTYPE).then(|| bytemuck::cast_slice(self.bytes).get(self.origin..))?
    }

    /// Where the first element is, to prefetch from.
    #[inline]
    pub fn address(&self) -> usize {
        self.bytes.as_ptr().addr().wrapping_add(self.origin.wrapping_mul(self.dtype.size()))
    }

    /// The same elements with rows and columns swapped.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self {
            dims: [self.dims[1], self.dims[0]],
            strides: [self.strides[1], self.strides[0]],
            ..self
        }
    }

    /// Returns the submatrix with these rows and columns.
    #[inline]
    #[must_use]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let origin = self.offset(rows.start, columns.start);
        Self { origin, dims: [rows.len(), columns.len()], ..self }
    }

    /// The index in the slice of element `(row, column)`.
    #[inline(always)]
    pub(super) fn offset(&self, row: usize, column: usize) -> usize {
        self.origin
            .wrapping_add_signed(row as isize * self.strides[0] + column as isize * self.strides[1])
    }

    /// Copies and casts the matrix to rows that start every `stride` elements of `out`.
    ///
    /// # Panics
    /// If the matrix reaches outside its slice, or `out` is too short.
    pub fn copy_to<T: Element>(&self, out: &mut [T], stride: usize) {
        let bytes = bytemuck::cast_slice_mut(out);
        self.copy_into(Target {
            bytes,
            dtype: T::DTYPE,
            strides: [stride, 1],
            bypasses_cache: false,
        });
    }

    /// The matrix's bytes, if its elements have `dtype` and lie in rows without gaps.
    #[inline]
    pub(crate) fn as_packed(&self, dtype: DType) -> Option<&'a [u8]> {
        let ([rows, columns], size) = (self.dims, dtype.size());
        let is_packed = (columns == 1 || self.strides[1] == 1)
            && (rows == 1 || self.strides[0] == columns as isize);
        let bytes = self.origin * size..(self.origin + rows * columns) * size;
        (is_packed && dtype == self.dtype).then(|| self.bytes.get(bytes))?
    }

    /// Copies and casts the matrix to rows without gaps.
    #[inline]
    pub(crate) fn pack(&self, bytes: &mut [u8], dtype: DType) {
        if let Some(packed) = self.as_packed(self.dtype) {
            let len = self.dims[0] * self.dims[1] * dtype.size();
            return convert(packed, self.dtype, &mut bytes[..len], dtype);
        }
        self.copy_into(Target { bytes, dtype, strides: [self.dims[1], 1], bypasses_cache: false });
    }

    pub(super) fn copy_into(&self, target: Target<'_>) {
        let [rows, columns] = self.dims;
        if rows == 0 || columns == 0 {
            return;
        }
        if target.bypasses_cache && self.has_long_rows() {
            return self.stream_rows(target.bytes, target.dtype, target.strides[0], |piece| {
                prefetch(piece, PREFETCH_BYTES)
            });
        }
        let transposes =
            rows > 1 && self.strides[0].unsigned_abs() == 1 && self.strides[1].unsigned_abs() > 1;
        let tile_bytes = if transposes { TRANSPOSING_TILE_BYTES } else { ROW_TILE_BYTES };
        let capacity = tile_bytes / self.dtype.size().max(target.dtype.size());
        let width = columns.min(if transposes { TRANSPOSING_TILE_COLUMNS } else { capacity });
        let height = capacity / width;

        let corners = (0..rows)
            .step_by(height)
            .flat_map(|top| (0..columns).step_by(width).map(move |left| (top, left)));
        let tile = |(top, left): (usize, usize)| {
            self.part(top..rows.min(top + height), left..columns.min(left + width))
        };
        let mut corners = corners.peekable();
        while let Some((top, left)) = corners.next() {
            let start = (top * target.strides[0] + left * target.strides[1]) * target.dtype.size();
            let next = corners.peek().copied().map(tile).filter(|_| self.strides[0] == 1);
            tile((top, left))
                .copy_tile(Target { bytes: &mut target.bytes[start..], ..target }, next);
        }
    }

    /// Copies this tile to `target` in three stages: gather into contiguous rows, cast, and store. A stage with nothing
    /// to do is skipped. `next` is the following tile, which a copy that bypasses the cache prefetches column by
    /// column. It is `None` after the last tile, or if the columns are not contiguous.
    fn copy_tile(&self, target: Target<'_>, next: Option<Self>) {
        let columns = self.dims[1];
        if target.strides[1] == 1 && !target.bypasses_cache && self.dtype == target.dtype {
            return gather(self, target.bytes, target.strides[0]);
        }
        let widest = self.dtype.size().max(target.dtype.size());
        let tile_bytes = (self.dims[0] * columns * widest).next_multiple_of(size_of::<CacheLine>());
        let mut staging = Staging::new(2 * tile_bytes);
        let (gathered, cast) = staging.bytes_mut().split_at_mut(tile_bytes);
        let mut from = *self;
        if !self.has_long_rows() {
            gather(self, gathered, columns);
            from = Matrix { bytes: gathered, origin: 0, strides: [columns as isize, 1], ..from };
        }
        match target.strides {
            [stride, 1] if target.bypasses_cache => {
                // For each piece stored, prefetch a piece of the next tile's columns, which are contiguous in the
                // source. So the reads from memory overlap the writes.
                let columns = next.into_iter().flat_map(|next| next.transposed().rows(0));
                let mut pieces =
                    columns.flat_map(|column| column.chunks(STREAMED_PIECE * self.dtype.size()));
                from.stream_rows(target.bytes, target.dtype, stride, |_| {
                    prefetch(pieces.next().unwrap_or_default(), 0)
                });
            }
            [stride, 1] => from.convert_rows(target.bytes, target.dtype, stride),
            strides => {
                from.convert_rows(cast, target.dtype, columns);
                let size = target.dtype.size();
                let packed = &cast[..self.dims[0] * columns * size];
                scatter(packed, size, columns, target.bytes, strides);
            }
        }
    }

    /// Whether the rows can be cast efficiently where they lie, without being gathered into a buffer first. Each must
    /// be contiguous, and either have at least `SHORT_ROW` elements or directly follow the one before.
    fn has_long_rows(&self) -> bool {
        self.is_packed() || self.strides[1] == 1 && self.dims[1] >= SHORT_ROW
    }

    fn is_packed(&self) -> bool {
        self.strides[1] == 1 && (self.dims[0] == 1 || self.strides[0] == self.dims[1] as isize)
    }

    /// Returns the bytes of each row, which must be contiguous. `stride` is the row stride of the copy's target. If
    /// neither the matrix nor the target has gaps between rows, all rows come as one slice, which is faster to cast.
    fn rows(self, stride: usize) -> impl Iterator<Item = &'a [u8]> {
        let [rows, columns] = self.dims;
        let [rows, columns] =
            if self.is_packed() && stride == columns { [1, rows * columns] } else { self.dims };
        let size = self.dtype.size();
        (0..rows).map(move |row| &self.bytes[self.offset(row, 0) * size..][..columns * size])
    }

    fn convert_rows(&self, to: &mut [u8], dtype: DType, stride: usize) {
        for (row, from) in self.rows(stride).enumerate() {
            let len = from.len() / self.dtype.size() * dtype.size();
            convert(from, self.dtype, &mut to[row * stride * dtype.size()..][..len], dtype);
        }
    }

    /// Casts the rows and writes them to `to` with stores that bypass the CPU's cache. It goes in short pieces, so that
    /// the reads from memory overlap the writes.
    fn stream_rows(
        &self,
        to: &mut [u8],
        dtype: DType,
        stride: usize,
        mut prefetch_ahead: impl FnMut(&[u8]),
    ) {
        let mut cast =
            [CacheLine::zeroed(); STREAMED_PIECE * DType::C128.size() / size_of::<CacheLine>()];
        let cast: &mut [u8] = bytemuck::cast_slice_mut(&mut cast);
        let (size_shift, gap) =
            (self.dtype.size().ilog2(), stride.saturating_sub(self.dims[1]) * dtype.size());
        StreamingWriter::over(to, |stream| {
            for row in self.rows(stride) {
                for piece in row.chunks(STREAMED_PIECE << size_shift) {
                    prefetch_ahead(piece);
                    if self.dtype == dtype {
                        stream.push(piece);
                        continue;
                    }
                    let cast = &mut cast[..(piece.len() >> size_shift) * dtype.size()];
                    convert(piece, self.dtype, cast, dtype);
                    stream.push(cast);
                }
                stream.skip(gap);
            }
        });
    }
}
