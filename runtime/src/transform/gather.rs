//! Moves elements between a strided matrix and rows, without changing them. Only their width
//! matters here, so five routines serve twelve dtypes.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{u8x16, u16x16};

use super::Matrix;
use crate::cpu::prefetch;
use crate::cpu::simd::{Simd, SimdBase, dispatch, level};

/// Evaluates `$body` with `$T` naming a plain type of `$size` bytes.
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
    let [done_rows, done_columns] = if transposed {
        dispatch!(level(), simd => transpose(simd, from, to, stride))
    } else {
        [0, 0]
    };
    with_width!(from.dtype.size(), T => {
        gather_part::<T>(from, 0..done_rows, done_columns..columns, cast_slice_mut(to), stride);
        gather_part::<T>(from, done_rows..rows, 0..columns, cast_slice_mut(to), stride);
    });
}

/// Copies `packed`, whose rows have `columns` elements of `size` bytes, to `to` by `strides`.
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
    /// Below this, a call of `memcpy` costs more than it saves.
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

/// Copies a matrix with contiguous columns to the rows of `to`, by transposing square blocks in SIMD registers. Returns
/// how many rows and columns the whole blocks cover. The caller copies the rest.
#[inline(always)]
fn transpose<S: Simd>(simd: S, from: &Matrix<'_>, to: &mut [u8], stride: usize) -> [usize; 2] {
    match from.dtype.size() {
        1 => transpose_squares::<S, u8x16<S>>(simd, from, to, stride),
        2 => transpose_squares::<S, u16x16<S>>(simd, from, to, stride),
        4 => transpose_squares::<S, S::u32s>(simd, from, to, stride),
        // `complex64` is as wide as `u64`, but need not be aligned like it.
        8 if bytemuck::try_cast_slice::<u8, u64>(from.bytes).is_ok()
            && to.as_ptr().cast::<u64>().is_aligned() =>
        {
            transpose_squares::<S, S::u64s>(simd, from, to, stride)
        }
        _ => [0, 0],
    }
}

#[inline(always)]
fn transpose_squares<S: Simd, V: SimdBase<S, Element: Pod>>(
    simd: S,
    from: &Matrix<'_>,
    to: &mut [u8],
    stride: usize,
) -> [usize; 2] {
    const MAX_LANES: usize = 16;
    let (values, to): (&[V::Element], &mut [V::Element]) =
        (cast_slice(from.bytes), cast_slice_mut(to));
    let [rows, columns] = from.dims.map(|dim| dim / V::LEN * V::LEN);
    // Reading a few columns at a time, from top to bottom, makes sequential reads that can be prefetched.
    for left in (0..columns).step_by(V::LEN) {
        for top in (0..rows).step_by(V::LEN) {
            let mut square = [V::splat(simd, Default::default()); MAX_LANES];
            for (column, vector) in square[..V::LEN].iter_mut().enumerate() {
                let lanes = &values[from.offset(top, left + column)..][..V::LEN];
                prefetch(lanes, 4 * V::LEN);
                *vector = V::from_slice(simd, lanes);
            }
            // Transposes the block in registers. Each round of interleaving rotates the bits of an element's (vector,
            // lane) index by one, so log2(lanes) rounds swap vector and lane.
            for _ in 0..V::LEN.ilog2() {
                let before = square;
                for pair in 0..V::LEN / 2 {
                    (square[2 * pair], square[2 * pair + 1]) =
                        before[pair].interleave(before[pair + V::LEN / 2]);
                }
            }
            for (row, vector) in square[..V::LEN].iter().enumerate() {
                vector.store_slice(&mut to[(top + row) * stride + left..][..V::LEN]);
            }
        }
    }
    [rows, columns]
}
