//! The strided copy of two axes, on one thread, a cache-sized tile at a time.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::convert;
use super::gather::{gather, scatter};
use crate::cpu::stream_rows;
use crate::dtype::{DType, Element};

/// The tile of a copy along rows stays in the first-level cache.
const ROW_TILE_BYTES: usize = 8 << 10;
/// A transposing tile is larger, so that both its reads and its writes come in long runs.
const TRANSPOSING_TILE_BYTES: usize = 256 << 10;
const TRANSPOSING_TILE_COLUMNS: usize = 64;
/// Rows shorter than this are packed together before they are cast.
const SHORT_ROW: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Stage([u8; TRANSPOSING_TILE_BYTES]);

thread_local! {
    /// A tile after gathering, and after casting.
    static STAGES: RefCell<Box<[Stage; 2]>> = RefCell::new(bytemuck::zeroed_box());
}

/// A two-dimensional window on a slice, with any strides. Kernels use it to pack their operands.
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
    /// Whether to write past the cache.
    pub(super) streams: bool,
}

impl<'a> Matrix<'a> {
    /// The matrix whose element `(r, c)` is `values[origin + r * strides[0] + c * strides[1]]`.
    pub fn new<T: Element>(
        values: &'a [T],
        origin: usize,
        dims: [usize; 2],
        strides: [isize; 2],
    ) -> Self {
        Self { bytes: bytemuck::cast_slice(values), dtype: T::DTYPE, origin, dims, strides }
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn dims(&self) -> [usize; 2] {
        self.dims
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

    /// A rectangle of it.
    #[inline]
    #[must_use]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            origin: self.offset(rows.start, columns.start),
            dims: [rows.len(), columns.len()],
            ..self
        }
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
        self.copy_into(Target { bytes, dtype: T::DTYPE, strides: [stride, 1], streams: false });
    }

    /// Copies and casts the matrix to rows without gaps.
    pub(crate) fn pack(&self, bytes: &mut [u8], dtype: DType) {
        self.copy_into(Target { bytes, dtype, strides: [self.dims[1], 1], streams: false });
    }

    pub(super) fn copy_into(&self, target: Target<'_>) {
        let [rows, columns] = self.dims;
        if rows == 0 || columns == 0 {
            return;
        }
        let transposes =
            rows > 1 && self.strides[0].unsigned_abs() == 1 && self.strides[1].unsigned_abs() > 1;
        let tile_bytes = if transposes { TRANSPOSING_TILE_BYTES } else { ROW_TILE_BYTES };
        let capacity = tile_bytes / self.dtype.size().max(target.dtype.size());
        let width = columns.min(if transposes { TRANSPOSING_TILE_COLUMNS } else { capacity });
        let height = capacity / width;

        for top in (0..rows).step_by(height) {
            for left in (0..columns).step_by(width) {
                let tile = self.part(top..rows.min(top + height), left..columns.min(left + width));
                let start =
                    (top * target.strides[0] + left * target.strides[1]) * target.dtype.size();
                tile.copy_tile(Target { bytes: &mut target.bytes[start..], ..target });
            }
        }
    }

    /// Gathers, casts and stores, leaving out each stage that has nothing to do.
    fn copy_tile(&self, target: Target<'_>) {
        let [rows, columns] = self.dims;
        let stores_rows = target.strides[1] == 1 && !target.streams;
        if stores_rows && self.dtype == target.dtype {
            return gather(self, target.bytes, target.strides[0]);
        }
        STAGES.with_borrow_mut(|stages| {
            let [Stage(gathered), Stage(cast)] = &mut **stages;
            let mut from = *self;
            if !self.is_packed() && (self.strides[1] != 1 || columns < SHORT_ROW) {
                gather(self, gathered, columns);
                from =
                    Matrix { bytes: gathered, origin: 0, strides: [columns as isize, 1], ..from };
            }
            if stores_rows {
                return from.convert_rows(target.bytes, target.dtype, target.strides[0]);
            }

            let size = target.dtype.size();
            let packed = if from.dtype == target.dtype && from.is_packed() {
                &from.bytes[from.origin * size..]
            } else {
                from.convert_rows(cast, target.dtype, columns);
                cast
            };
            let packed = &packed[..rows * columns * size];
            match target.strides {
                [stride, 1] if stride == columns || rows == 1 => {
                    stream_rows(packed, packed.len(), target.bytes, packed.len())
                }
                [stride, 1] => stream_rows(packed, columns * size, target.bytes, stride * size),
                strides => scatter(packed, size, columns, target.bytes, strides),
            }
        });
    }

    fn is_packed(&self) -> bool {
        self.strides[1] == 1 && (self.dims[0] == 1 || self.strides[0] == self.dims[1] as isize)
    }

    /// Casts a matrix whose rows are contiguous to rows `stride` elements apart.
    fn convert_rows(&self, to: &mut [u8], dtype: DType, stride: usize) {
        let [rows, columns] = self.dims;
        let [rows, columns] =
            if self.is_packed() && stride == columns { [1, rows * columns] } else { self.dims };
        for row in 0..rows {
            let from = &self.bytes[self.offset(row, 0) * self.dtype.size()..]
                [..columns * self.dtype.size()];
            convert(
                from,
                self.dtype,
                &mut to[row * stride * dtype.size()..][..columns * dtype.size()],
                dtype,
            );
        }
    }
}
