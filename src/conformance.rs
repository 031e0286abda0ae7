//! The conformance suite for back ends.

use crate::Place;
use crate::ops;
use crate::testing::{Failure, check_device_and_ops};

crate::__private::ops_under_test!();

/// Tests the device at `place`: its memory, copies, streams and events, and then every standard op on it
/// against the CPU's reference kernel. That covers each kernel that is registered for the device, and the
/// fallback of the other ops. The error reports every failure.
pub fn conformance(place: Place) -> Result<(), Failure> {
    check_device_and_ops(place, op_tests::__UNDER_TEST)
}
