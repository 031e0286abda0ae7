//! Runs all tests of one device, and gathers their failures.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;

use opwright_runtime::{Place, catching_panics};

use crate::device_checks::run_checks;
use crate::{Failure, OpUnderTest};

/// Runs [`check_device`](crate::check_device), and then the generated test of each of `ops` at `place`.
///
/// It reports every check that fails, and of each op every kernel and dtype that does. Only a device that cannot
/// be opened, or that hangs in a check, ends it early.
pub fn check_device_and_ops(place: Place, ops: &[fn() -> OpUnderTest]) -> Result<(), Failure> {
    let mut failures = Vec::new();
    match run_checks(place, &mut failures) {
        Ok(()) => failures.extend(failures_of_ops(place, ops)),
        Err(fatal) => failures.push(fatal),
    }
    Failure::unless_none(failures)
}

/// Tests the ops on several threads, since a device that compiles its kernels spends most of the time compiling.
fn failures_of_ops(place: Place, ops: &[fn() -> OpUnderTest]) -> impl Iterator<Item = Failure> {
    let (next, (sender, receiver)) = (AtomicUsize::new(0), mpsc::channel());
    let work = || {
        while let index = next.fetch_add(1, Relaxed)
            && let Some(tested) = ops.get(index)
        {
            _ = sender.send((index, failures_of(&tested(), place)));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    let mut found: Vec<_> = receiver.try_iter().collect();
    found.sort_by_key(|&(index, _)| index);
    found.into_iter().flat_map(|(_, failures)| failures)
}

fn failures_of(tested: &OpUnderTest, place: Place) -> Vec<Failure> {
    let mut failures = Vec::new();
    let mut keep = |failure| {
        failures.push(failure);
        Ok(())
    };
    let last = catching_panics("its test", || Ok(tested.check_on(place, &mut keep)))
        .unwrap_or_else(|error| Err(tested.failure(error)));
    failures.extend(last.err());
    failures
}
