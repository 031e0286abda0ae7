//! The code of damaged specs that pass the check. The test is that it compiles, with no warning.
#![deny(warnings)]

include!(concat!(env!("OUT_DIR"), "/mutants.rs"));
