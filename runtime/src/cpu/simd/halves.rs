//! Explicit vectors of 16-bit floats: loads that widen them, and the dot product of pairs.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[cfg(target_arch = "x86_64")]
use bytemuck::{cast, cast_slice, pod_read_unaligned};
use fearless_simd::prelude::*;
use half::{bf16, f16};

use crate::dtype::halves::{widen_bf16, widen_f16};

/// The first elements of `values`, widened.
///
/// # Panics
/// If they are fewer than a vector has.
#[inline(always)]
pub fn load_bf16<S: Simd>(simd: S, values: &[bf16]) -> S::f32s {
    let values = &values[..<S::f32s as SimdBase<S>>::LEN];
    S::f32s::from_fn(
        simd,
        #[inline(always)]
        |lane| widen_bf16(values[lane]),
    )
}

/// As [`load_bf16`].
#[inline(always)]
pub fn load_f16<S: Simd>(simd: S, values: &[f16]) -> S::f32s {
    let values = &values[..<S::f32s as SimdBase<S>>::LEN];
    #[cfg(target_arch = "x86_64")]
    if values.len() == 16 && simd.level().as_avx512().is_some() {
        // SAFETY: the token shows that the CPU has AVX-512.
        let wide = unsafe { _mm512_cvtph_ps(pod_read_unaligned(cast_slice(values))) };
        return S::f32s::from_slice(simd, &cast::<_, [f32; 16]>(wide));
    } else if values.len() == 8 && simd.level().as_avx2().is_some() {
        // SAFETY: the token shows that the CPU has AVX2 and F16C.
        let wide = unsafe { _mm256_cvtph_ps(pod_read_unaligned(cast_slice(values))) };
        return S::f32s::from_slice(simd, &cast::<_, [f32; 8]>(wide));
    }
    S::f32s::from_fn(
        simd,
        #[inline(always)]
        |lane| widen_f16(values[lane]),
    )
}

/// Proof that the CPU multiplies pairs of `bf16` in vectors of 16 lanes, at twice its rate for `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Bf16Dot(());

impl Bf16Dot {
    /// `None` unless [`level`](super::level) is AVX-512 and the CPU is AMD's. Intel's have the instruction too, but it
    /// has not been timed there.
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            static IS_PRESENT: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
                super::level().as_avx512().is_some()
                    && is_x86_feature_detected!("avx512bf16")
                    && __cpuid(0).ebx.to_le_bytes() == *b"Auth"
            });
            IS_PRESENT.then_some(Self(()))
        }
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    /// Adds to each lane of `sums` the two products of the pairs whose bits `a` and `b` have there. Subnormal numbers
    /// count as zero.
    ///
    /// # Panics
    /// If the vectors do not have 16 lanes.
    #[inline(always)]
    pub fn mul_add<S: Simd>(self, a: S::f32s, b: S::f32s, sums: S::f32s) -> S::f32s {
        #[cfg(target_arch = "x86_64")]
        if <S::f32s as SimdBase<S>>::LEN == 16 {
            let raw = |vector: S::f32s| pod_read_unaligned(cast_slice(vector.as_slice()));
            // SAFETY: `self` shows that the CPU has AVX-512 with the instruction.
            let total = unsafe { dot(raw(a), raw(b), raw(sums)) };
            return S::f32s::from_slice(sums.token(), &cast::<_, [f32; 16]>(total));
        }
        unreachable!("{a:?}, {b:?} and {sums:?} are not vectors of AVX-512")
    }
}

/// The intrinsic would be inlined only into code that is compiled for `avx512bf16`, and [`super::dispatch!`] makes none.
///
/// # Safety
/// The CPU has `avx512bf16`.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
#[inline]
unsafe fn dot(a: __m512, b: __m512, mut sums: __m512) -> __m512 {
    // SAFETY: the instruction touches only these registers, and the caller vouches for it.
    unsafe {
        std::arch::asm!(
            "vdpbf16ps {}, {}, {}",
            inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
