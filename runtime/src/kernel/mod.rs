//! The parameter types that kernels are written with.
//!
//! A general kernel states the dtype and layout that it needs by the types of its parameters, and the runtime converts
//! the inputs to match. So a kernel cannot misread a view, and checks neither dtype nor strides.
//!
//! | input | output | the elements |
//! |---|---|---|
//! | [`In<T>`] | [`Out<T>`] | a slice in row-major order |
//! | [`ChannelsLast<T>`] | [`OutChannelsLast<T>`] | a slice in N, H, W, C order |
//! | [`Strided<T>`] | | any strides, so never copied for them |
//! | [`Widened<T>`] | | a [`View`] of `T` or of a narrower float |
//! | [`View`] | [`ViewMut`] | any dtype and any strides |
//! | [`&Meta`](crate::Meta) | | none: only dims, dtype and LoD |
//! | | [`Tiled<T>`], [`TiledChannelsLast<T>`] | a matrix in tiles, onto which a graph fuses element-wise ops |
//! | | [`InOut<T>`] | a row-major slice that starts as the input which the output reuses |
//! | | [`StridedInOut<T>`] | the same with any strides |
//! | | [`Unsized<T>`] | a row-major slice, once the kernel has said how long |
//! | | [`Alias`] | none: the output is a `view` that the kernel leaves alone |
//! | [`SelectedRows<T>`] | [`OutSelectedRows<T>`] | row numbers, and the rows as a slice |
//! | [`Coo<T>`] | [`OutCoo<T>`] | coordinates, and the values as a slice |
//! | [`Csr<T>`] | [`OutCsr<T>`] | row offsets, columns, and the values as a slice |
//!
//! A kernel for a device runs on the host, and queues work. It takes a [`Launch`] first, and wraps
//! each of the types above to say where the tensor must be: [`OnDevice`], [`OnHost`], [`Anywhere`],
//! or for an output that the kernel sizes, [`ToAllocate`].

mod arguments;
mod attr;
mod device_argument;
pub(crate) mod elementwise;
mod gradient;
mod group;
mod inputs;
pub(crate) mod interpreter;
mod launch;
pub(crate) mod lookup;
mod outputs;
mod placed;
pub(crate) mod program;
mod registry;
mod requirement;
mod sparse;
mod strip;
pub(crate) mod tiled;
mod tracer;
mod unallocated;

pub use device_argument::{AsDeviceArgument, DeviceArgument};
pub use inputs::{ChannelsLast, In, Strided, Widened};
pub use launch::{AnyDevice, Launch};
pub use outputs::{Alias, InOut, Out, OutChannelsLast, StridedInOut, Unsized};
pub use placed::{Anywhere, DeviceTensor, OnDevice, OnHost, ToAllocate};
pub use program::Rows;
pub use registry::Tier;
pub(crate) use registry::not_supplied;
pub use sparse::{Coo, Csr, Indices, OutCoo, OutCsr, OutSelectedRows, SelectedRows};
pub use tiled::{BLOCK_COLUMNS, Block, PREFETCHED_ROWS, Task, Tiled, TiledChannelsLast, Tiles};

pub use crate::transform::{
    Matrix, View, ViewMut, cast_slice, narrow_with, same_type, same_type_mut, widen,
};

/// The untyped interface through which the runtime calls kernels, shape rules and functions. The macros use it.
pub mod erased {
    pub use super::arguments::{Arguments, Frame};
    pub use super::attr::{Attr, FromAttr};
    pub use super::gradient::Gradient;
    pub(crate) use super::group::Absent;
    pub use super::group::{FromGroup, Group, Groups, IntoGroup};
    pub use super::inputs::{Argument, InputParam};
    pub use super::launch::{LaunchParam, suits};
    pub use super::outputs::{OutputParam, Slot};
    pub use super::program::Port;
    pub use super::registry::{
        Body, FunctionBody, FunctionName, Kernel, KernelName, REGISTRY, Registration, RuleBody,
        RuleName,
    };
    pub use super::requirement::{Form, Requirement, Site};
    pub use super::strip::{Lane, Strip, StripLoop, run_strip};
    pub use super::tracer::Tracer;
    pub use super::unallocated::Unallocated;
    pub use crate::cpu::simd::vectorize_halves;
    pub use crate::math::symbol::{Condition, Symbol, Traced};
}
