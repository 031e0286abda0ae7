//! Explicit vectors from `fearless_simd`, for kernels that the compiler does not vectorise well, such as a matrix product.

use std::sync::LazyLock;

pub use fearless_simd::prelude::*;
pub use fearless_simd::{Level, dispatch, f32x16};

use super::{ALLOWED, InstructionSet};

static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    match *ALLOWED {
        InstructionSet::Portable => Level::baseline(),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => best.as_avx2().map_or(best, Level::Avx2),
        _ => best,
    }
});

/// The best instruction set that this CPU has and `OPWRIGHT_SIMD` allows, for [`dispatch!`].
#[inline]
pub fn level() -> Level {
    *LEVEL
}
