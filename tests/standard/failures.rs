//! Reading a float32 tensor that a failed kernel has written in place.

use opwright::prelude::*;
use support::assert_refused;

/// The elements, after a first read has reported a failure whose message has each of `parts`.
#[track_caller]
pub fn after_failure(target: &Tensor, parts: &[&str]) -> Vec<f32> {
    assert_refused(target.to_vec::<f32>(), parts);
    target.to_vec().unwrap()
}

/// The elements, whether or not a failure was still to be reported.
#[track_caller]
pub fn after_any_failure(target: &Tensor) -> Vec<f32> {
    target.to_vec().or_else(|_| target.to_vec()).unwrap()
}
