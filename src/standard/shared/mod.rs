//! What several families of ops use. No op is defined here.

#[cfg(feature = "cuda")]
pub(super) mod cuda;
pub(super) mod gemm;
pub(super) mod grad;
pub(super) mod lanes;
pub(super) mod taps;
pub(super) mod window;
