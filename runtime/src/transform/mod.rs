//! The strided copy: making a view contiguous, changing its layout and casting it, in one pass.
//!
//! `copy.rs` merges axes and cuts the work into matrices. `matrix.rs` copies each in cache-sized tiles: it gathers a
//! tile into rows (`gather.rs`), casts it (`convert.rs`) and stores it. All of this works on bytes and dtypes, so it is
//! compiled once, here, and not in each crate that defines a kernel.

mod convert;
mod copy;
mod gather;
mod matrix;
mod view;

pub(crate) use convert::convert;
pub use convert::{cast_slice, narrow_with, same_type, same_type_mut, widen};
pub(crate) use copy::keeping_in_cache;
pub use matrix::Matrix;
pub use view::{View, ViewMut};
