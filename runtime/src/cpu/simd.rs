//! The SIMD instruction set that CPU kernels use, chosen once at run time.
//!
//! Code uses that instruction set in one of two ways. [`vectorize`] compiles a plain loop for each instruction set.
//! `dispatch!(level(), simd => ...)` gives explicit vectors, from `fearless_simd`.

use std::sync::LazyLock;

pub use fearless_simd::prelude::*;
pub use fearless_simd::{Level, dispatch, f32x16};

static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    let parse = |name: &str| match name {
        "portable" => Some(Level::baseline()),
        "avx2" => Some(at_most_avx2(best)),
        "avx512" => Some(best),
        _ => None,
    };
    super::setting("OPWRIGHT_SIMD", "portable, avx2 or avx512", parse).unwrap_or(best)
});

fn at_most_avx2(level: Level) -> Level {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = level.as_avx2() {
        return Level::Avx2(avx2);
    }
    level
}

/// The best instruction set that this CPU has and `OPWRIGHT_SIMD` allows.
#[inline]
pub fn level() -> Level {
    *LEVEL
}

/// The name of [`level`], as `OPWRIGHT_SIMD` spells it.
pub fn name() -> &'static str {
    match level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => "avx2",
        _ => "portable",
    }
}

/// Runs `body` compiled for [`level`], so that its loops use the widest vectors.
///
/// Only code that inlines is affected: mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorize<R>(body: impl FnOnce() -> R) -> R {
    vectorize_or(
        body,
        #[inline(always)]
        |body| body(),
        #[inline(always)]
        |body| body(),
    )
}

/// Runs `wide(state)`, compiled for AVX2 or AVX-512 and so with fused multiply-add, if one of those is the instruction
/// set in use. Otherwise it runs `portable(state)`.
#[inline(always)]
pub fn vectorize_or<S, R>(state: S, wide: impl FnOnce(S) -> R, portable: impl FnOnce(S) -> R) -> R {
    match level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(simd) => simd.vectorize(
            #[inline(always)]
            || wide(state),
        ),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(simd) => simd.vectorize(
            #[inline(always)]
            || wide(state),
        ),
        _ => {
            drop(wide);
            portable(state)
        }
    }
}
