//! Disjoint rectangles of one matrix, which threads can fill at the same time.
#![expect(
    unsafe_code,
    reason = "rectangles side by side interleave in memory, so slices cannot split them"
)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

/// Exclusive access to a rectangle of a matrix.
#[derive(Debug)]
pub struct Tile<'a, T> {
    /// The rectangle's first element.
    first: NonNull<T>,
    stride: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a tile is an exclusive borrow of its elements, as `&mut [T]` is.
unsafe impl<T: Send> Send for Tile<'_, T> {}

/// How a stack of matrices is cut into tiles.
#[derive(Clone, Copy, Debug)]
pub struct Cuts {
    /// The rows of one matrix. No tile has rows of two.
    pub period: usize,
    /// The most rows of a tile.
    pub height: usize,
    /// The most columns of a tile.
    pub width: usize,
}

impl Cuts {
    /// The rows and the columns of each tile. They come row of tiles by row of tiles.
    pub(crate) fn rectangles(
        self,
        [rows, columns]: [usize; 2],
    ) -> impl ExactSizeIterator<Item = [Range<usize>; 2]> + Send {
        let Self { period, height, width } = self;
        let across = columns.div_ceil(width);
        let in_matrix = period.div_ceil(height) * across;
        (0..rows / period.max(1) * in_matrix).map(move |index| {
            let (matrix, index) = (index / in_matrix * period, index % in_matrix);
            let (top, left) = (index / across * height, index % across * width);
            let (height, width) = (height.min(period - top), width.min(columns - left));
            [matrix + top..matrix + top + height, left..left + width]
        })
    }

    /// Cuts `matrices`, whose rows have `columns` elements.
    ///
    /// # Panics
    /// If `columns`, the height or the width is zero.
    pub fn tiles<T: Send>(
        self,
        matrices: &mut [T],
        columns: usize,
    ) -> impl ExactSizeIterator<Item = Tile<'_, T>> + Send {
        let rows = matrices.len() / columns;
        let whole = Tile::new(matrices, columns, 0..rows, 0..columns);
        self.rectangles([rows, columns]).map(move |[rows, columns]| {
            let whole = &whole;
            // SAFETY: the rectangle lies inside `whole`. No other has its elements, and the iterator cannot be cloned.
            let first = unsafe { whole.first.add(rows.start * whole.stride + columns.start) };
            Tile { first, rows, columns, ..*whole }
        })
    }
}

/// Cuts `matrix`, whose rows have `columns` elements, into tiles of at most `height` by `width`.
/// They come row of tiles by row of tiles.
///
/// # Panics
/// If `columns`, `height` or `width` is zero.
pub fn tiles<T: Send>(
    matrix: &mut [T],
    columns: usize,
    [height, width]: [usize; 2],
) -> impl ExactSizeIterator<Item = Tile<'_, T>> + Send {
    Cuts { period: matrix.len() / columns, height, width }.tiles(matrix, columns)
}

impl<'a, T> Tile<'a, T> {
    /// A tile that stands for these `rows` and `columns` of some matrix. Its rows start every `stride` of `values`.
    ///
    /// # Panics
    /// If `values` is too short for them.
    #[inline]
    pub fn new(
        values: &'a mut [T],
        stride: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Self {
        let last = rows.len().saturating_sub(1).saturating_mul(stride);
        assert!(rows.is_empty() || last.saturating_add(columns.len()) <= values.len());
        Self { first: NonNull::from(values).cast(), stride, rows, columns, borrow: PhantomData }
    }

    /// The rows of the matrix that the tile covers.
    #[inline]
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// The columns of the matrix that the tile covers.
    #[inline]
    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// The tile's part of row `row` of the matrix.
    ///
    /// # Panics
    /// If the tile does not cover that row.
    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row));
        // SAFETY: each of the tile's rows lies in memory that it borrows, and `&mut self` lends one at a time.
        unsafe {
            let start = self.first.add((row - self.rows.start) * self.stride);
            std::slice::from_raw_parts_mut(start.as_ptr(), self.columns.len())
        }
    }

    /// These of the tile's columns, which must not be none.
    #[inline]
    pub(crate) fn part(&mut self, columns: Range<usize>) -> Tile<'_, T> {
        assert!(self.columns.contains(&columns.start) && columns.end <= self.columns.end);
        let skipped = if self.rows.is_empty() { 0 } else { columns.start - self.columns.start };
        // SAFETY: the column lies in the tile's first row.
        let first = unsafe { self.first.add(skipped) };
        Tile { first, rows: self.rows(), columns, ..*self }
    }

    /// All the tile's elements, if its rows follow each other without gaps.
    pub(crate) fn as_packed(&mut self) -> Option<&mut [T]> {
        let len = self.rows.len() * self.columns.len();
        // SAFETY: without gaps, all these elements are the tile's.
        (self.stride == self.columns.len())
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.first.as_ptr(), len) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_cover_each_element_once() {
        for [height, width] in [[1, 1], [2, 3], [5, 7], [usize::MAX, 4]] {
            let (mut visits, cuts) = ([0; 2 * 5 * 7], Cuts { period: 5, height, width });
            for mut tile in cuts.tiles(&mut visits, 7).collect::<Vec<_>>() {
                assert_eq!(tile.rows().start / 5, (tile.rows().end - 1) / 5);
                tile.rows()
                    .for_each(|row| tile.row_mut(row).iter_mut().for_each(|count| *count += 1));
            }
            assert_eq!(visits, [1; 70], "{cuts:?}");
        }
    }
}
