//! Casts of slices between `f32` and `f16`, with instructions that the compiler does not find by itself.

use std::iter::zip;

use half::f16;

use super::InstructionSet;

/// Defines the function `$name`. It casts whole vectors with the intrinsic listed for the instruction set in use, if there
/// is one, and the remaining elements with `$scalar`.
macro_rules! conversion {
    ($name:ident: $from:ty => $to:ty, $scalar:expr, $($set:ident $feature:literal: $lanes:literal, $intrinsic:expr);*) => {
        pub(crate) fn $name(from: &[$from], to: &mut [$to]) {
            let done = match InstructionSet::current() {
                $(
                    #[cfg(target_arch = "x86_64")]
                    InstructionSet::$set => {
                        #[target_feature(enable = $feature)]
                        fn vectors(from: &[$from], to: &mut [$to]) {
                            use std::arch::x86_64::*;
                            for (from, to) in zip(from.as_chunks::<$lanes>().0, to.as_chunks_mut::<$lanes>().0) {
                                *to = bytemuck::cast($intrinsic(bytemuck::cast(*from)));
                            }
                        }
                        // SAFETY: `$set` is the current instruction set, so the CPU has it. It includes `$feature`.
                        unsafe { vectors(from, to) };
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
    Avx512 "avx512f": 16, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>;
    Avx2 "f16c": 8, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>);

conversion!(widen: f16 => f32, f16::to_f32,
    Avx512 "avx512f": 16, _mm512_cvtph_ps;
    Avx2 "f16c": 8, _mm256_cvtph_ps);
