//! The runtime of opwright: tensors, memory, the strided copy and dispatch. Use it through the
//! `opwright` crate, which re-exports it.
//!
//! Dependencies point one way. From the bottom: dtypes and shapes; `cpu` and `device`; `memory`;
//! `transform`; `tensor`; `kernel`; `dispatch`; `distributed` and `sim`; `graph`; `autograd`.
//! A lower layer reaches a higher one only through `intercept` and `profile`.

// Some items are used only by feature-gated modules, so only a build with all features checks for dead code.
#![cfg_attr(not(feature = "full"), allow(dead_code, unused_imports))]

#[cfg(target_endian = "big")]
compile_error!("opwright supports only little-endian targets");

#[cfg(feature = "atomic-file")]
pub mod atomic_file;
#[cfg(feature = "autograd")]
pub mod autograd;
pub mod cpu;
pub mod device;
pub mod dispatch;
#[cfg(feature = "distributed")]
pub mod distributed;
mod dtype;
mod error;
#[doc(hidden)]
pub mod generated;
#[cfg(feature = "graph")]
pub mod graph;
pub mod intercept;
pub mod kernel;
mod lod;
pub mod math;
pub mod memory;
mod meta;
mod place;
mod process;
pub mod profile;
pub mod random;
mod ranks;
#[cfg(feature = "files")]
pub mod safetensors;
mod scope;
pub mod shape;
#[cfg(feature = "sim")]
pub mod sim;
mod sort;
mod tensor;
mod transform;

pub use dispatch::Policy;
pub use dtype::{
    AnalyticElement, Bool, DType, Element, Family, FloatElement, RealElement, Scalar, Value, c64,
    c128,
};
pub use error::{Cause, Error, Result, catching_panics};
pub use half::{bf16, f16};
pub use lod::Lod;
pub use meta::Meta;
pub use place::{DeviceKind, IntoPlace, Place};
pub use shape::Layout;
pub use tensor::{Kind, Tensor};
