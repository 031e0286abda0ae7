//! The conformance suite for back ends.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

use crate::Place;
use crate::ops;
use crate::testing::{Failure, check_device};

crate::__private::op_subjects!();

/// Tests the device at `place`, up to the first failure: its memory, copies, streams and events, and
/// then every standard op on it against the CPU's reference kernel. That covers each kernel that is
/// registered for the device, and the fallback of the other ops.
pub fn conformance(place: Place) -> Result<(), Failure> {
    check_device(place)?;
    // On a device that compiles its kernels, that takes most of the time.
    let (subjects, next) = (op_tests::__SUBJECTS, AtomicUsize::new(0));
    let first_failure = || {
        loop {
            let index = next.fetch_add(1, Relaxed);
            if let Err(failure) = subjects.get(index)?().test_on(place) {
                next.store(subjects.len(), Relaxed);
                return Some((index, failure));
            }
        }
    };
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(first_failure)).collect();
        let failures = workers
            .into_iter()
            .filter_map(|it| it.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        failures.min_by_key(|&(index, _)| index).map_or(Ok(()), |(_, failure)| Err(failure))
    })
}
