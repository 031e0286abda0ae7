//! Disjoint rectangles of one matrix, which threads can fill at the same time.
#![expect(
    unsafe_code,
    reason = "rectangles side by side interleave in memory, so slices cannot split them"
)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

/// Exclusive access to a rectangle of a row-major matrix.
#[derive(Debug)]
pub struct Tile<'a, T> {
    matrix: NonNull<T>,
    matrix_columns: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a tile is an exclusive borrow of its elements, as `&mut [T]` is.
unsafe impl<T: Send> Send for Tile<'_, T> {}

/// Cuts `matrix`, whose rows have `columns` elements, into tiles of at most `height` by `width`.
/// They come column of tiles by column of tiles.
///
/// # Panics
/// If `columns`, `height` or `width` is zero.
pub fn tiles<T: Send>(
    matrix: &mut [T],
    columns: usize,
    [height, width]: [usize; 2],
) -> impl ExactSizeIterator<Item = Tile<'_, T>> + Send {
    let rows = matrix.len() / columns;
    let whole = Tile {
        matrix: NonNull::from(matrix).cast(),
        matrix_columns: columns,
        rows: 0..rows,
        columns: 0..columns,
        borrow: PhantomData,
    };
    let tiles_down = rows.div_ceil(height);
    (0..tiles_down * columns.div_ceil(width)).map(move |index| {
        let whole = &whole;
        let (top, left) = (index % tiles_down * height, index / tiles_down * width);
        let (rows, columns) =
            (top..top + height.min(rows - top), left..left + width.min(columns - left));
        Tile { rows, columns, ..*whole }
    })
}

impl<T> Tile<'_, T> {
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
        // SAFETY: `tiles` keeps rows and columns inside the matrix, which stays borrowed, and makes
        // each rectangle once, since its iterator cannot be cloned. `&mut self` keeps the rows of
        // one tile from being borrowed twice.
        unsafe {
            let start = self.matrix.add(row * self.matrix_columns + self.columns.start);
            std::slice::from_raw_parts_mut(start.as_ptr(), self.columns.end - self.columns.start)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_cover_each_element_once() {
        for size in [[1, 1], [2, 3], [5, 7], [usize::MAX, 4]] {
            let mut visits = [0; 5 * 7];
            for mut tile in tiles(&mut visits, 7, size).collect::<Vec<_>>() {
                tile.rows()
                    .for_each(|row| tile.row_mut(row).iter_mut().for_each(|count| *count += 1));
            }
            assert_eq!(visits, [1; 35], "tiles of {size:?}");
        }
    }
}
