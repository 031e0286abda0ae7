//! Explicit vectors of 32-bit words, with a lane for each of several rows of bytes. Quantised weights are decoded in these.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use fearless_simd::prelude::*;
use half::f16;

use crate::dtype::halves::widen_f16;

/// The bytes of each row that [`ByteRows::window`] reads.
pub const WINDOW: usize = 16;

const fn lanes<S: Simd>() -> usize {
    <S::i32s as SimdBase<S>>::LEN
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn has_avx512<S: Simd>(simd: S) -> bool {
    lanes::<S>() == 16 && simd.level().as_avx512().is_some()
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn has_avx2<S: Simd>(simd: S) -> bool {
    lanes::<S>() == 8 && simd.level().as_avx2().is_some()
}

/// A vector as the type that intrinsics take.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn raw<S: Simd, R: Pod>(vector: S::i32s) -> R {
    pod_read_unaligned(cast_slice(vector.as_slice()))
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn wrapped<S: Simd, V: SimdBase<S, Element: Pod>, R: Pod>(simd: S, raw: R) -> V {
    V::from_slice(simd, cast_slice(&[raw]))
}

/// As many rows of bytes as a vector of `S` has 32-bit lanes, evenly spaced in memory.
#[derive(Clone, Copy, Debug)]
pub struct ByteRows<'a, S> {
    simd: S,
    /// It reaches to the end of the last row, on which the loads rely.
    bytes: &'a [u8],
    stride: usize,
    len: usize,
}

impl<'a, S: Simd> ByteRows<'a, S> {
    /// The first rows of `bytes`, each of `len` bytes and with no gap before the next. It is `None` if there are too few.
    #[inline(always)]
    pub fn new(simd: S, bytes: &'a [u8], len: usize) -> Option<Self> {
        Some(Self { simd, bytes: bytes.get(..len.checked_mul(lanes::<S>())?)?, stride: len, len })
    }

    /// The `len` bytes from `start` of each row.
    ///
    /// # Panics
    /// If the rows end before that.
    #[inline(always)]
    #[must_use]
    pub fn part(self, start: usize, len: usize) -> Self {
        assert!(len <= self.len && start <= self.len - len, "the part lies inside the rows");
        Self { bytes: &self.bytes[start..], len, ..self }
    }

    /// The four words from byte `at` of each row, as a vector for each word.
    ///
    /// # Panics
    /// If the rows end before those.
    #[inline(always)]
    pub fn window(self, at: usize) -> [S::i32s; 4] {
        let Self { simd, bytes, stride, .. } = self.part(at, WINDOW);

        /// Transposes the words of four vectors, within each 128 bits.
        #[cfg(target_arch = "x86_64")]
        macro_rules! transposed {
            ($load:ident, $low:ident, $high:ident, $first:ident, $second:ident) => {{
                let [a, b, c, d] = [$load!(0), $load!(1), $load!(2), $load!(3)];
                let [ab, cd, later_ab, later_cd] =
                    [$low(a, b), $low(c, d), $high(a, b), $high(c, d)];
                [
                    wrapped(simd, $first(ab, cd)),
                    wrapped(simd, $second(ab, cd)),
                    wrapped(simd, $first(later_ab, later_cd)),
                    wrapped(simd, $second(later_ab, later_cd)),
                ]
            }};
        }
        #[cfg(target_arch = "x86_64")]
        macro_rules! row {
            ($row:expr) => {
                _mm_loadu_si128(bytes.as_ptr().add($row * stride).cast())
            };
        }
        #[cfg(target_arch = "x86_64")]
        if has_avx512(simd) {
            macro_rules! load {
                ($row:literal) => {{
                    let rows = _mm512_castsi128_si512(row!($row));
                    let rows = _mm512_inserti32x4::<1>(rows, row!($row + 4));
                    let rows = _mm512_inserti32x4::<2>(rows, row!($row + 8));
                    _mm512_inserti32x4::<3>(rows, row!($row + 12))
                }};
            }
            // SAFETY: the token shows that the CPU has AVX-512, and `part` that each of the 16 rows has the window.
            return unsafe {
                transposed!(
                    load,
                    _mm512_unpacklo_epi32,
                    _mm512_unpackhi_epi32,
                    _mm512_unpacklo_epi64,
                    _mm512_unpackhi_epi64
                )
            };
        } else if has_avx2(simd) {
            macro_rules! load {
                ($row:literal) => {
                    _mm256_set_m128i(row!($row + 4), row!($row))
                };
            }
            // SAFETY: the token shows that the CPU has AVX2, and `part` that each of the 8 rows has the window.
            return unsafe {
                transposed!(
                    load,
                    _mm256_unpacklo_epi32,
                    _mm256_unpackhi_epi32,
                    _mm256_unpacklo_epi64,
                    _mm256_unpackhi_epi64
                )
            };
        }
        let mut words = [[0; 16]; 4];
        for row in 0..lanes::<S>() {
            let window: [i32; 4] = pod_read_unaligned(&bytes[row * stride..][..WINDOW]);
            (0..4).for_each(|word| words[word][row] = window[word]);
        }
        words.map(|word| S::i32s::from_slice(simd, &word[..lanes::<S>()]))
    }
}

/// The `f16` whose bits are the low half of each lane.
#[inline(always)]
pub fn widen_f16_bits<S: Simd>(simd: S, bits: S::i32s) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    if has_avx512(simd) {
        // SAFETY: the token shows that the CPU has AVX-512.
        return wrapped(simd, unsafe { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(raw::<S, _>(bits))) });
    } else if has_avx2(simd) {
        let [low, high] = raw::<S, [__m128i; 2]>(bits & 0xffff);
        // SAFETY: the token shows that the CPU has AVX2 and F16C.
        return wrapped(simd, unsafe { _mm256_cvtph_ps(_mm_packus_epi32(low, high)) });
    }
    S::f32s::from_fn(simd, |lane| widen_f16(f16::from_bits(bits.as_slice()[lane] as u16)))
}

/// For each lane, the entry of `table` at that index, counted modulo `N`, which is a power of two.
#[inline(always)]
pub fn look_up<S: Simd, const N: usize>(simd: S, table: &[f32; N], indices: S::i32s) -> S::f32s {
    const { assert!(N.is_power_of_two(), "the length of a table must be a power of two") };
    #[cfg(target_arch = "x86_64")]
    {
        let repeated: [f32; 32] = std::array::from_fn(|index| table[index % N]);
        if N <= 32 && has_avx512(simd) {
            let ([low, high], indices) = (bytemuck::cast(repeated), raw::<S, _>(indices));
            // SAFETY: the token shows that the CPU has AVX-512.
            return wrapped(simd, unsafe {
                match N {
                    32 => _mm512_permutex2var_ps(low, indices, high),
                    _ => _mm512_permutexvar_ps(indices, low),
                }
            });
        } else if N <= 16 && has_avx2(simd) {
            let ([low, high, _, _], is_high) = (bytemuck::cast(repeated), indices << 28);
            // SAFETY: the token shows that the CPU has AVX2.
            return wrapped(simd, unsafe {
                let low = _mm256_permutevar8x32_ps(low, raw::<S, _>(indices));
                let high = _mm256_permutevar8x32_ps(high, raw::<S, _>(indices));
                if N == 16 { _mm256_blendv_ps(low, high, raw::<S, _>(is_high)) } else { low }
            });
        }
    }
    S::f32s::from_fn(simd, |lane| table[indices.as_slice()[lane] as usize % N])
}

/// Gives `vector` back, at this point of the code. The compiler would otherwise compute all the terms of a long sum first,
/// which do not fit the registers.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
#[inline]
fn opaque(mut vector: __m256i) -> __m256i {
    // SAFETY: it is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags))
    };
    vector
}

/// Gives `sum` back, and has it computed here. In long code without branches, that keeps its terms from piling up.
#[inline(always)]
pub fn in_order<S: Simd>(simd: S, sum: S::f32s) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    if has_avx2(simd) {
        // SAFETY: the token shows that the CPU has AVX2.
        return wrapped(simd, unsafe { opaque(raw::<S, _>(sum.bitcast())) });
    }
    let _ = simd;
    sum
}

/// In each lane, a sum of up to 32 products of a *code*, an unsigned number of some `bits`, and a *factor* from -127 to 127.
/// Both come four to a word. Each code counts less a *zero*, which for codes of 8 bits must be 128.
#[derive(Clone, Copy, Debug)]
pub struct ByteDot<S: Simd> {
    simd: S,
    bits: u32,
    sums: S::i32s,
}

impl<S: Simd> ByteDot<S> {
    /// An empty sum. `correction` is minus the zero, times the sum of all the factors that will follow.
    #[inline(always)]
    pub fn new(simd: S, bits: u32, correction: i32) -> Self {
        #[cfg(target_arch = "x86_64")]
        let correction = if has_avx2(simd) && !(5..8).contains(&bits) { 0 } else { correction };
        Self { simd, bits, sums: S::i32s::splat(simd, correction) }
    }

    /// Adds four products to each lane.
    #[inline(always)]
    pub fn add(&mut self, codes: S::i32s, factors: i32) {
        let Self { simd, sums, .. } = *self;
        #[cfg(target_arch = "x86_64")]
        if has_avx512(simd) {
            let (sums, codes) = (raw::<S, _>(sums), raw::<S, _>(codes));
            // SAFETY: the token shows that the CPU has AVX-512 with VNNI.
            let sums = unsafe { _mm512_dpbusd_epi32(sums, codes, _mm512_set1_epi32(factors)) };
            return self.sums = wrapped(simd, sums);
        } else if has_avx2(simd) {
            let (sums, codes) = (raw::<S, _>(sums), raw::<S, _>(codes));
            // SAFETY: the token shows that the CPU has AVX2.
            return self.sums = wrapped(simd, unsafe {
                let factors = _mm256_set1_epi32(factors);
                // Pairs are added in 16 bits, which two codes of 8 bits could overflow, but not their magnitudes.
                let pairs = if self.bits == 8 {
                    let signed = _mm256_xor_si256(codes, _mm256_set1_epi8(i8::MIN));
                    _mm256_maddubs_epi16(_mm256_abs_epi8(signed), _mm256_sign_epi8(factors, signed))
                } else {
                    _mm256_maddubs_epi16(codes, factors)
                };
                opaque(match self.bits {
                    ..=4 => _mm256_add_epi16(sums, pairs),
                    _ => _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))),
                })
            });
        }
        let [codes, factors]: [S::i16s; 2] =
            [codes.bitcast(), S::i32s::splat(simd, factors).bitcast()];
        let even = (codes & 0xff).pairwise_dot_product(factors << 8 >> 8);
        self.sums = sums + even + (codes >> 8 & 0xff).pairwise_dot_product(factors >> 8);
    }

    /// The sums. `correction` is that of [`ByteDot::new`] again, which spares a register meanwhile.
    #[inline(always)]
    pub fn finish(self, correction: i32) -> S::i32s {
        #[cfg(target_arch = "x86_64")]
        if has_avx2(self.simd) && self.bits <= 4 {
            // SAFETY: the token shows that the CPU has AVX2.
            let sums = unsafe { _mm256_madd_epi16(raw::<S, _>(self.sums), _mm256_set1_epi16(1)) };
            return wrapped::<S, S::i32s, _>(self.simd, sums) + correction;
        }
        let _ = (self.bits, correction);
        self.sums
    }
}
