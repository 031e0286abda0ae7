//! Declare a tensor op in `ops.yaml`, write only its maths, and `cargo build` generates the rest:
//! the typed call, the preparation of each input, and the kernel's registration.
//!
//! ```
//! use opwright::{ops, prelude::*};
//!
//! let x = Tensor::from_vec(vec![1.0f32, -2.0, 3.0, -4.0], &[2, 2])?;
//! let y = ops::matmul(&ops::relu(&x)?, &x.t()?)?;
//! assert_eq!(ops::sum::with().axes(&[0]).call(&y)?.to_vec::<f32>()?, [4.0, 12.0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! - To **call** ops, see [`Tensor`] and the standard ops in `ops`.
//! - To **add** one, see [`include_ops!`], [`macro@kernel`] and [`macro@infer_meta`], with the types
//!   in [`mod@kernel`] and the traits in [`math`].
//! - To run **quantised** weights, or to add a format of them, see `quantized` and `gguf`.
//! - To see the time of each op and what was **converted** on the way, see [`profile`]; to forbid
//!   conversions, [`Policy`].
//! - To use or add a **device**, see [`device`]; to test without one, [`sim`].

// Generated code and the macros name this crate as any user's does.
extern crate self as opwright;

#[cfg(feature = "cuda")]
#[doc(inline)]
pub use opwright_cuda as cuda;
#[cfg(feature = "testing")]
pub use opwright_macros::test_ops;
pub use opwright_macros::{function, include_ops, infer_meta, kernel};
pub use opwright_runtime::*;
#[cfg(feature = "testing")]
pub use opwright_testing as testing;

// The glob above covers these modules. They are named so that the error for a missing one names its feature.
#[cfg(feature = "autograd")]
pub use opwright_runtime::autograd;
#[cfg(feature = "distributed")]
pub use opwright_runtime::distributed;
#[cfg(feature = "graph")]
pub use opwright_runtime::graph;
#[cfg(feature = "files")]
pub use opwright_runtime::safetensors;
#[cfg(feature = "sim")]
pub use opwright_runtime::sim;

/// Gives each op a test, with the feature `testing`. That feature is off, so building the tests is an error.
#[cfg(not(feature = "testing"))]
#[macro_export]
macro_rules! test_ops {
    ($($name:literal)?) => {
        #[cfg(test)]
        ::core::compile_error!(
            "`test_ops!` needs opwright's feature `testing`. Add this line under `[dev-dependencies]`, \
             with the same `version`, `git` or `path` as under `[dependencies]`:\n\
             opwright = { version = \"0.1\", default-features = false, features = [\"testing\"] }"
        );
    };
}

/// Has the error for `cuda:0` name the feature.
#[cfg(not(feature = "cuda"))]
#[generated::linkme::distributed_slice(device::LEFT_OUT)]
#[linkme(crate = generated::linkme)]
static CUDA_IS_LEFT_OUT: &str = "cuda";

/// Has the error for `sim:0` name the feature.
#[cfg(not(feature = "sim"))]
#[generated::linkme::distributed_slice(device::LEFT_OUT)]
#[linkme(crate = generated::linkme)]
static SIM_IS_LEFT_OUT: &str = "sim";

#[cfg(feature = "standard-ops")]
include_ops!();

#[cfg(feature = "standard-ops")]
mod standard;

#[cfg(feature = "gguf")]
pub mod gguf;
#[cfg(feature = "standard-ops")]
pub mod quantized;

#[cfg(feature = "conformance")]
mod conformance;
#[cfg(feature = "conformance")]
pub use conformance::conformance;

/// What most programs and kernels use: `use opwright::prelude::*`.
pub mod prelude {
    #[cfg(feature = "cuda")]
    pub use opwright_cuda::CudaLaunch as _;
    pub use opwright_macros::{function, infer_meta, kernel};

    pub use crate::kernel::{
        Alias, Anywhere, ChannelsLast, Coo, Csr, In, InOut, Launch, OnDevice, OnHost, Out,
        OutChannelsLast, OutCoo, OutCsr, OutSelectedRows, SelectedRows, Strided, StridedInOut,
        Tiled, TiledChannelsLast, ToAllocate, Unsized, View, ViewMut, Widened,
    };
    pub use crate::math::{Analytic, Bits, Float, Integer, Mask, Number, Real, row};
    pub use crate::random::Generator;
    pub use crate::shape::Axis;
    pub use crate::{
        AnalyticElement, Bool, DType, Element, Error, FloatElement, Kind, Layout, Meta, Place,
        RealElement, Result, Scalar, Tensor, bf16, c64, c128, ensure, f16,
    };
}

#[doc(hidden)]
pub mod __private {
    pub use opwright_macros::{declare, ops_under_test, second_stage};
}
