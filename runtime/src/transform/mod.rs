//! The strided copy: making a view contiguous, changing its layout and casting it, in one pass.
//!
//! `copy` merges axes and cuts the work into tiles. `matrix` moves one tile while it stays in the cache, through the
//! stages `gather`, `convert` and a store. All of this works on bytes and dtypes, so it is compiled once, here, and not
//! in each crate that defines a kernel.

mod convert;
mod copy;
mod gather;
mod matrix;
mod transpose;
mod view;

pub(crate) use convert::convert;
pub use convert::{cast_slice, narrow_with, same_type, same_type_mut, widen};
pub use matrix::Matrix;
pub use view::{View, ViewMut};
