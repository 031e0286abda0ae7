//! Copies elements from a strided matrix to contiguous rows (gather), and back (scatter), without casting them. Only an
//! element's size matters here, so each loop is compiled for five sizes and not for twelve dtypes.

use std::iter::zip;

use super::Matrix;

/// Evaluates `$body` with the constant `$SIZE` equal to `$size`, the bytes of an element.
macro_rules! with_size {
    ($size:expr, $SIZE:ident => $body:expr) => {
        with_size!(@arms $size, $SIZE => $body; 1 2 4 8 16)
    };
    (@arms $size:expr, $SIZE:ident => $body:expr; $($bytes:literal)*) => {
        match $size {
            $($bytes => {
                const $SIZE: usize = $bytes;
                $body
            })*
            _ => unreachable!("no dtype has this size"),
        }
    };
}

/// Copies `from` to rows that start every `stride` elements of `to`.
pub(super) fn gather(from: &Matrix<'_>, to: &mut [u8], stride: usize) {
    with_size!(from.dtype.size(), SIZE => gather_as::<SIZE>(*from, to.as_chunks_mut().0, stride));
}

/// Copies the gapless matrix `packed`, whose rows have `columns` elements of `size` bytes, into `to`. Element `(r, c)`
/// goes to index `r * strides[0] + c * strides[1]`.
pub(super) fn scatter(
    packed: &[u8],
    size: usize,
    columns: usize,
    to: &mut [u8],
    strides: [usize; 2],
) {
    with_size!(size, SIZE => {
        let (packed, to) = (packed.as_chunks::<SIZE>().0, to.as_chunks_mut::<SIZE>().0);
        for (row, values) in packed.chunks_exact(columns).enumerate() {
            zip(to[row * strides[0]..].iter_mut().step_by(strides[1]), values).for_each(|(to, from)| *to = *from);
        }
    });
}

fn gather_as<const SIZE: usize>(from: Matrix<'_>, to: &mut [[u8; SIZE]], stride: usize) {
    /// Fewer contiguous columns than this, such as an image's colours, are copied faster one after the other.
    const FEW_COLUMNS: usize = 8;
    /// A row with fewer elements than this is copied by a plain loop, since a call of `memcpy` would cost more.
    const SHORT_ROW: usize = 8;
    let ([rows, columns], values) = (from.dims, from.bytes.as_chunks::<SIZE>().0);
    let has_contiguous_columns = from.strides[0] == 1;
    let column = move |index| &values[from.offset(0, index)..];
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if has_contiguous_columns
        && !matches!(from.strides[1], 0 | 1)
        && crate::cpu::simd::squares::transpose(from.dims, column, to, stride)
    {
        return;
    }
    if has_contiguous_columns && columns < FEW_COLUMNS.min(rows) {
        for index in 0..columns {
            let values = &column(index)[..rows];
            values.iter().enumerate().for_each(|(row, value)| to[row * stride + index] = *value);
        }
        return;
    }
    for row in 0..rows {
        let (start, to) = (from.offset(row, 0), &mut to[row * stride..][..columns]);
        match from.strides[1] {
            0 => to.fill(values[start]),
            1 if columns >= SHORT_ROW => to.copy_from_slice(&values[start..][..columns]),
            step => {
                for (column, to) in to.iter_mut().enumerate() {
                    *to = values[start.wrapping_add_signed(column as isize * step)];
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::{DType, Element, with_element};

    /// The sizes reach the plain loop and the square of each vector, with and without an overlapping last one.
    #[test]
    fn a_transposed_matrix_of_any_dtype_is_copied_to_rows() {
        let sizes =
            [[1, 9], [9, 1], [3, 40], [40, 3], [21, 4], [8, 11], [15, 40], [32, 16], [37, 50]];
        for (dtype, [rows, columns]) in
            DType::ALL.into_iter().flat_map(|dtype| sizes.map(|dims| (dtype, dims)))
        {
            with_element!(dtype, T => {
                let values: Vec<T> = (0..rows * columns).map(|at| (at as i64 % 113).cast()).collect();
                let mut copy = vec![T::default(); values.len()];
                Matrix::new(&values, 0, [rows, columns], [1, rows as isize]).copy_to(&mut copy, columns);
                let expected = (0..copy.len()).map(|at| values[at % columns * rows + at / columns]);
                assert_eq!(copy, expected.collect::<Vec<_>>(), "{dtype} {rows} by {columns}");
            });
        }
    }
}
