//! Quantised weights: the formats that they are stored in, and [`Weight`], which is a layer's weight in any of those.
//!
//! A format is one function, marked [`#[weight_format]`](macro@weight_format), that gives an element from the bytes
//! of its block. The function is generic over the [`Block`], so it is also called on vectors, for the CPU's kernels, and
//! on symbols, for a GPU's.
//!
//! ```
//! use opwright::prelude::*;
//! use opwright::quantized::{Block, Value, Weight, weight_format};
//!
//! /// A scale, and then a signed byte for each element.
//! #[weight_format(elements = 12, bytes = 16)]
//! fn scaled_bytes<B: Block>(block: B, index: usize) -> Value<B> {
//!     block.f32(0) * block.i8(4 + index).to_float()
//! }
//!
//! let bytes = [&0.5f32.to_le_bytes()[..], &[3; 12]].concat();
//! let weight = Weight::quantized(Tensor::from_vec(bytes, &[1, 16])?, "scaled_bytes")?;
//! let out = weight.linear(&Tensor::ones(&[12], DType::F32)?, None)?;
//! assert_eq!(out.to_vec::<f32>()?, [18.0]);
//! # Ok::<(), Error>(())
//! ```

mod block;
#[cfg(feature = "testing")]
mod check;
mod floats;
mod format;
#[expect(
    unsafe_code,
    reason = "linkme names a section for each entry, which the lint sees in the list's own crate"
)]
mod ggml;
mod integers;
mod panels;
pub(crate) mod trace;
mod weight;

pub use block::{Block, Code, Value};
#[cfg(feature = "testing")]
pub use check::check;
pub use format::Format;
#[doc(hidden)]
pub use format::{Decodes, FORMATS};
pub use integers::Integers;
pub(crate) use integers::RoundedGroup;
pub use opwright_macros::weight_format;
pub(crate) use panels::Strip;
pub use weight::Weight;
