//! Copies elements from a strided matrix to contiguous rows (gather), and back (scatter), without casting them. Only an
//! element's size matters here, so each loop is compiled for five sizes and not for twelve dtypes.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Matrix;
use super::transpose::transpose;

/// Evaluates `$body` with `$T` naming an integer or byte array of `$size` bytes, in which elements can be copied.
macro_rules! with_width {
    ($size:expr, $T:ident => $body:expr) => {
        with_width!(@arms $size, $T => $body; 1 u8, 2 u16, 4 [u8; 4], 8 [u8; 8], 16 [u8; 16])
    };
    (@arms $size:expr, $T:ident => $body:expr; $($width:literal $type:ty),*) => {
        match $size {
            $($width => {
                type $T = $type;
                $body
            })*
            _ => unreachable!("no dtype has this size"),
        }
    };
}

/// Copies `from` to rows that start every `stride` elements of `to`.
pub(super) fn gather(from: &Matrix<'_>, to: &mut [u8], stride: usize) {
    let [rows, columns] = from.dims;
    let transposed = from.strides[0] == 1 && !matches!(from.strides[1], 0 | 1);
    let [done_rows, done_columns] = if transposed { transpose(from, to, stride) } else { [0, 0] };
    with_width!(from.dtype.size(), T => {
        gather_part::<T>(from, 0..done_rows, done_columns..columns, cast_slice_mut(to), stride);
        gather_part::<T>(from, done_rows..rows, 0..columns, cast_slice_mut(to), stride);
    });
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
    with_width!(size, T => {
        let (packed, to): (&[T], &mut [T]) = (cast_slice(packed), cast_slice_mut(to));
        for (row, values) in packed.chunks_exact(columns).enumerate() {
            zip(to[row * strides[0]..].iter_mut().step_by(strides[1]), values).for_each(|(to, from)| *to = *from);
        }
    });
}

fn gather_part<T: Pod>(
    from: &Matrix<'_>,
    rows: Range<usize>,
    columns: Range<usize>,
    to: &mut [T],
    stride: usize,
) {
    /// A row with fewer elements than this is copied by a plain loop, since a call of `memcpy` would cost more.
    const SHORT_ROW: usize = 8;
    if columns.is_empty() {
        return;
    }
    let values: &[T] = cast_slice(from.bytes);
    for row in rows {
        let start = from.offset(row, columns.start);
        let to = &mut to[row * stride..][columns.clone()];
        match from.strides[1] {
            0 => to.fill(values[start]),
            1 if to.len() >= SHORT_ROW => to.copy_from_slice(&values[start..][..to.len()]),
            step => {
                for (column, to) in to.iter_mut().enumerate() {
                    *to = values[start.wrapping_add_signed(column as isize * step)];
                }
            }
        }
    }
}
