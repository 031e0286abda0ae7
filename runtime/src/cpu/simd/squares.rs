//! Transposes a matrix one square at a time, in vector registers. The compiler does not find these shuffles itself.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::{Zeroable, bytes_of, cast, pod_read_unaligned};

#[cfg(target_arch = "x86_64")]
use super::InstructionSet;
use crate::cpu::prefetch;

/// The most elements on a square's side. A larger square would not fit the registers.
const MOST_SIDE: usize = 16;

/// Copies a matrix of `dims`, whose columns `column` gives by index, to rows that start every `stride` elements of `to`.
/// An element has `SIZE` bytes. Returns `false`, having done nothing, if no vector's square fits the matrix.
pub(crate) fn transpose<'a, const SIZE: usize>(
    dims: [usize; 2],
    column: impl Fn(usize) -> &'a [[u8; SIZE]],
    to: &mut [[u8; SIZE]],
    stride: usize,
) -> bool {
    let fits = |vector_bytes: usize| vector_bytes / SIZE <= dims[0].min(dims[1]);
    // The `const` tests avoid compiling squares that are never used.
    #[cfg(target_arch = "x86_64")]
    if const { matches!(SIZE, 4 | 8) }
        && fits(64)
        && InstructionSet::current() >= InstructionSet::Avx512
    {
        // SAFETY: the check above shows that the CPU has AVX-512.
        unsafe { avx512(dims, column, to, stride) };
        return true;
    } else if const { matches!(SIZE, 2 | 4 | 8) }
        && fits(32)
        && InstructionSet::current() >= InstructionSet::Avx2
    {
        // SAFETY: the check above shows that the CPU has AVX2.
        unsafe { avx2(dims, column, to, stride) };
        return true;
    }
    let is_vectorized = const { SIZE <= 8 } && fits(16);
    if is_vectorized {
        // SAFETY: every x86-64 CPU has SSE2, and every AArch64 one has NEON.
        unsafe { baseline(dims, column, to, stride) };
    }
    is_vectorized
}

/// Where the squares start along a dim of `len`. The last one overlaps the one before it, so that nothing is left over.
#[inline(always)]
fn starts(len: usize, side: usize) -> impl Iterator<Item = usize> {
    (0..len).step_by(side).map(move |start| start.min(len - side))
}

/// Defines [`transpose`] for one vector type. Each pair `$low`, `$high` interleaves elements of `$size` bytes, but only
/// within 16-byte lanes. `$join` then puts the lanes of its two results in order.
macro_rules! squares {
    ($name:ident, $feature:literal, $vector:ty, $($size:literal: $low:ident $high:ident),*; $join:expr) => {
        #[target_feature(enable = $feature)]
        fn $name<'a, const SIZE: usize>(
            [rows, columns]: [usize; 2],
            column: impl Fn(usize) -> &'a [[u8; SIZE]],
            to: &mut [[u8; SIZE]],
            stride: usize,
        ) {
            let side = size_of::<$vector>() / SIZE;
            // Go down `side` columns at a time. Each is contiguous, so the reads are sequential and prefetch well.
            for left in starts(columns, side) {
                for top in starts(rows, side) {
                    let mut square = [<$vector>::zeroed(); MOST_SIDE];
                    for index in 0..side {
                        let elements = &column(left + index)[top..][..side];
                        prefetch(elements, 4 * side);
                        square[index] = pod_read_unaligned(elements.as_flattened());
                    }
                    // Each round rotates the bits of an element's index by one, until row and column have swapped.
                    for _ in 0..side.ilog2() {
                        let before = square;
                        for index in 0..side / 2 {
                            let (a, b) = (before[index], before[index + side / 2]);
                            [square[2 * index], square[2 * index + 1]] = match SIZE {
                                $($size => $join(cast($low(cast(a), cast(b))), cast($high(cast(a), cast(b)))),)*
                                _ => unreachable!("`transpose` uses this vector for no other size"),
                            };
                        }
                    }
                    for index in 0..side {
                        let row = &mut to[(top + index) * stride + left..][..side];
                        row.as_flattened_mut().copy_from_slice(bytes_of(&square[index]));
                    }
                }
            }
        }
    };
}

#[cfg(target_arch = "aarch64")]
squares!(baseline, "neon", uint8x16_t,
    1: vzip1q_u8 vzip2q_u8, 2: vzip1q_u16 vzip2q_u16, 4: vzip1q_u32 vzip2q_u32, 8: vzip1q_u64 vzip2q_u64;
    |low, high| [low, high]);

#[cfg(target_arch = "x86_64")]
squares!(baseline, "sse2", __m128i,
    1: _mm_unpacklo_epi8 _mm_unpackhi_epi8,
    2: _mm_unpacklo_epi16 _mm_unpackhi_epi16,
    4: _mm_unpacklo_epi32 _mm_unpackhi_epi32,
    8: _mm_unpacklo_epi64 _mm_unpackhi_epi64;
    |low, high| [low, high]);

#[cfg(target_arch = "x86_64")]
squares!(avx2, "avx2", __m256i,
    2: _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
    4: _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    8: _mm256_unpacklo_epi64 _mm256_unpackhi_epi64;
    |low, high| [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]);

#[cfg(target_arch = "x86_64")]
squares!(avx512, "avx512f", __m512i,
4: _mm512_unpacklo_epi32 _mm512_unpackhi_epi32,
8: _mm512_unpacklo_epi64 _mm512_unpackhi_epi64;
|low, high| [
    _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), high),
    _mm512_permutex2var_epi64(low, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), high),
]);
