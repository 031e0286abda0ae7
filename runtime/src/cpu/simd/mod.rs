//! The SIMD instruction set that CPU kernels use, chosen once at run time.
//!
//! Code uses that instruction set in one of two ways. [`vectorize`] compiles a plain loop for each instruction set.
//! With the feature `simd`, `dispatch!(level(), simd => ...)` gives explicit vectors, from `fearless_simd`. The runtime
//! itself does without that crate, which would add a fifth to the clean build of a small crate of ops.
#![cfg_attr(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    expect(unsafe_code, reason = "the compiler cannot see that the CPU has an instruction")
)]

#[cfg(feature = "simd")]
mod explicit;
pub(crate) mod float16;
#[cfg(feature = "simd")]
mod halves;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) mod squares;
#[cfg(feature = "simd")]
mod words;

use std::sync::LazyLock;

use crate::dtype::{DType, Element};
#[cfg(feature = "simd")]
pub use explicit::*;
// The glob covers these too. They are named so that the error for a missing one names the feature.
#[cfg(feature = "simd")]
pub use explicit::{Level, dispatch, f32x16, level};
#[cfg(feature = "simd")]
pub use halves::{Bf16Dot, load_bf16, load_f16};
#[cfg(feature = "simd")]
pub use words::{ByteDot, ByteRows, WINDOW, in_order, look_up, widen_f16_bits};

/// The instruction sets that kernels are compiled for. A CPU that has one also has those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InstructionSet {
    Portable,
    Avx2,
    Avx512,
}

impl InstructionSet {
    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// The best instruction set that this CPU has.
    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if avx2::is_detected() {
            return if avx512::is_detected() { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Portable
    }

    /// The best instruction set that this CPU has and `OPWRIGHT_SIMD` allows. Unsafe code relies on the CPU having it.
    #[inline]
    pub(crate) fn current() -> Self {
        static CURRENT: LazyLock<InstructionSet> =
            LazyLock::new(|| InstructionSet::detect().min(*ALLOWED));
        *CURRENT
    }
}

/// The best instruction set that `OPWRIGHT_SIMD` allows.
static ALLOWED: LazyLock<InstructionSet> = LazyLock::new(|| {
    use InstructionSet::{Avx2, Avx512, Portable};
    let parse = |name: &str| [Portable, Avx2, Avx512].into_iter().find(|set| set.name() == name);
    super::setting("OPWRIGHT_SIMD", "portable, avx2 or avx512", parse).unwrap_or(Avx512)
});

/// Defines a module for an instruction set. One list gives both the features that the CPU is checked for and those that
/// code is compiled with, so the two cannot differ.
macro_rules! x86_features {
    ($module:ident: $($feature:tt)*) => {
        #[cfg(target_arch = "x86_64")]
        mod $module {
            pub(super) fn is_detected() -> bool {
                $(is_x86_feature_detected!($feature))&&*
            }

            /// Runs `body`. Code that is inlined into this function is compiled with the instruction set's features.
            #[inline]
            $(#[target_feature(enable = $feature)])*
            pub(super) fn run<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
        }
    };
}

x86_features!(avx2: "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe" "popcnt");
// VBMI2 came with Ice Lake. Earlier CPUs lower their clock for AVX-512, so they use AVX2.
x86_features!(avx512: "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512vbmi" "avx512vbmi2" "avx512vnni"
    "bmi1" "bmi2" "lzcnt" "movbe" "popcnt");

/// The name of the instruction set in use, as `OPWRIGHT_SIMD` spells it.
pub fn name() -> &'static str {
    InstructionSet::current().name()
}

/// Runs `body` compiled for the instruction set in use, so that its loops use the widest vectors.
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

/// Runs `body` as [`vectorize`] does if `T` is a 16-bit float, and otherwise plainly.
#[doc(hidden)]
#[inline(always)]
pub fn vectorize_halves<T: Element, R>(body: impl FnOnce() -> R) -> R {
    if const { matches!(T::DTYPE, DType::F16 | DType::BF16) } { vectorize(body) } else { body() }
}

/// Runs `wide(state)`, compiled for AVX2 or AVX-512 and so with fused multiply-add, if one of those is the instruction
/// set in use. Otherwise it runs `portable(state)`.
#[inline(always)]
pub fn vectorize_or<S, R>(state: S, wide: impl FnOnce(S) -> R, portable: impl FnOnce(S) -> R) -> R {
    match InstructionSet::current() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: this instruction set is current only if `avx512::is_detected`.
        InstructionSet::Avx512 => unsafe {
            avx512::run(
                #[inline(always)]
                || wide(state),
            )
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: this instruction set is current only if `avx2::is_detected`.
        InstructionSet::Avx2 => unsafe {
            avx2::run(
                #[inline(always)]
                || wide(state),
            )
        },
        _ => {
            drop(wide);
            portable(state)
        }
    }
}
