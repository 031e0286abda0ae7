//! A page that defines ops, which must be at the root of a crate.
#![expect(unsafe_code, reason = "nothing checks CUDA C")]

include!(concat!(env!("OUT_DIR"), "/cuda.rs"));
