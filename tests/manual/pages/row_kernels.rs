//! A page that defines ops, which must be at the root of a crate.

include!(concat!(env!("OUT_DIR"), "/row_kernels.rs"));
