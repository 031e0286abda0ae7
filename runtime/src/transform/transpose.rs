//! Transposes a matrix in square blocks, with plain loops that the compiler turns into vector shuffles.

use bytemuck::{Pod, try_cast_slice, try_cast_slice_mut};

use super::Matrix;
use crate::cpu::prefetch;
use crate::cpu::simd::vectorize;

/// The side of a square block. With a smaller one the compiler unrolls the loops, and then fails to vectorise them.
const SIDE: usize = 16;

/// A square part of a matrix. It is aligned so that no vector load or store of it spans two cache lines.
#[repr(align(64))]
struct Block<T>([[T; SIDE]; SIDE]);

/// Copies a matrix with contiguous columns to rows that start every `stride` elements of `to`. Returns how many rows and
/// columns the whole blocks cover. The caller copies the rest.
pub(super) fn transpose(from: &Matrix<'_>, to: &mut [u8], stride: usize) -> [usize; 2] {
    let dims = from.dims.map(|dim| dim / SIDE * SIDE);
    match from.dtype.size() {
        _ if dims.contains(&0) => None,
        1 => transpose_as::<u8>(from, dims, to, stride),
        2 => transpose_as::<u16>(from, dims, to, stride),
        4 => transpose_as::<u32>(from, dims, to, stride),
        8 => transpose_as::<u64>(from, dims, to, stride),
        _ => None,
    }
    .map_or([0, 0], |()| dims)
}

/// Transposes the first `rows` by `columns` elements as integers `T` of their size. Returns `None`, having done
/// nothing, if the memory is not aligned for `T`, as with `complex64`, which has 8 bytes but is aligned to 4.
fn transpose_as<T: Pod>(
    from: &Matrix<'_>,
    [rows, columns]: [usize; 2],
    to: &mut [u8],
    stride: usize,
) -> Option<()> {
    let values: &[T] = try_cast_slice(from.bytes).ok()?;
    let to: &mut [T] = try_cast_slice_mut(to).ok()?;
    vectorize(
        #[inline(always)]
        || {
            let [mut block, mut halfway] = [(); 2].map(|()| Block([[T::zeroed(); SIDE]; SIDE]));
            // Go down `SIDE` columns at a time. Each is contiguous, so the reads are sequential and prefetch well.
            for left in (0..columns).step_by(SIDE) {
                for top in (0..rows).step_by(SIDE) {
                    for (column, line) in block.0.iter_mut().enumerate() {
                        let source = &values[from.offset(top, left + column)..][..SIDE];
                        prefetch(source, 4 * SIDE);
                        line.copy_from_slice(source);
                    }
                    interleave_quarters(&block, &mut halfway);
                    interleave_quarters(&halfway, &mut block);
                    for (row, line) in block.0.iter().enumerate() {
                        to[(top + row) * stride + left..][..SIDE].copy_from_slice(line);
                    }
                }
            }
        },
    );
    Some(())
}

/// Does half of a transpose: fills `to` with an element from each quarter of `from` in turn. This rotates the bits of
/// an element's index, four of row and four of column, by two. So doing it twice swaps row and column.
#[inline(always)]
fn interleave_quarters<T: Copy>(from: &Block<T>, to: &mut Block<T>) {
    const QUARTER: usize = SIDE * SIDE / 4;
    let (from, to) = (from.0.as_flattened(), to.0.as_flattened_mut());
    for index in 0..QUARTER {
        for quarter in 0..4 {
            to[4 * index + quarter] = from[quarter * QUARTER + index];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::{DType, Element, with_element};

    /// The three sizes test a matrix too small for a 16 by 16 block, whole blocks only, and leftover rows and columns.
    #[test]
    fn a_transposed_matrix_of_any_dtype_is_copied_to_rows() {
        for (dtype, [rows, columns]) in DType::ALL
            .into_iter()
            .flat_map(|dtype| [[15, 40], [32, 16], [37, 50]].map(|dims| (dtype, dims)))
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
