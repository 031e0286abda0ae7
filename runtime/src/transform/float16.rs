//! Casts between `f32` and `f16`, with instructions that the compiler does not find by itself.

use std::iter::zip;

use half::f16;

/// Defines `$name`, which converts whole vectors with an intrinsic where it can, and the rest one
/// by one.
macro_rules! conversion {
    ($name:ident: $from:ty => $to:ty, $scalar:expr, $($level:ident: $lanes:literal, $intrinsic:expr);*) => {
        pub(super) fn $name(from: &[$from], to: &mut [$to]) {
            let done = match crate::cpu::simd::level() {
                $(
                    #[cfg(target_arch = "x86_64")]
                    fearless_simd::Level::$level(simd) => {
                        fearless_simd::kernel!(
                            fn vectors(_simd: $level, from: &[$from], to: &mut [$to]) {
                                use std::arch::x86_64::*;
                                for (from, to) in zip(from.as_chunks::<$lanes>().0, to.as_chunks_mut::<$lanes>().0) {
                                    *to = bytemuck::cast($intrinsic(bytemuck::cast(*from)));
                                }
                            }
                        );
                        vectors(simd, from, to);
                        from.len() / $lanes * $lanes
                    }
                )*
                _ => 0,
            };
            zip(&from[done..], &mut to[done..]).for_each(|(&from, to)| *to = $scalar(from));
        }
    };
}

conversion!(narrow: f32 => f16, f16::from_f32,
    Avx512: 16, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>;
    Avx2: 8, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>);

conversion!(widen: f16 => f32, f16::to_f32, Avx512: 16, _mm512_cvtph_ps; Avx2: 8, _mm256_cvtph_ps);
