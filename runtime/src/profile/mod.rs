//! Seeing where the time went, and what the runtime did unasked.
//!
//! [`record`] profiles a scope. The result prints as tables, and saves as a trace for Perfetto.
//!
//! Each conversion is also a `tracing` event at level `debug`, and the first fallback of an op on a
//! device is one at `warn`. A program without a subscriber of its own sees them on standard error
//! with `RUST_LOG=debug`.

pub(crate) mod log;
mod records;
mod table;
mod trace;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

pub use records::{Conversion, Fallback, OpTime};

use crate::device::timeline::{Interval, Label, Timeline};
use crate::place::Place;

/// What happened in the scope of [`record`].
#[derive(Clone, Debug)]
pub struct Profile {
    start: Instant,
    calls: Vec<HostCall>,
    queued: Vec<Interval>,
    conversions: Vec<Conversion>,
    fallbacks: Vec<Fallback>,
}

/// The time that the calling thread spent in one call.
#[derive(Clone, Debug)]
struct HostCall {
    op: &'static str,
    place: Place,
    start: Instant,
    duration: Duration,
}

impl Profile {
    /// Every conversion, in order.
    pub fn conversions(&self) -> &[Conversion] {
        &self.conversions
    }

    /// Every call that fell back to the CPU, in order.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    /// The time of each op in each place, the longest first.
    pub fn ops(&self) -> Vec<OpTime> {
        let mut totals: Vec<OpTime> = Vec::new();
        for &HostCall { op, place, duration, .. } in &self.calls {
            match totals.iter_mut().find(|total| (total.op, total.place) == (op, place)) {
                Some(total) => (total.calls, total.host) = (total.calls + 1, total.host + duration),
                None => totals.push(OpTime {
                    op,
                    place,
                    calls: 1,
                    host: duration,
                    device: Duration::ZERO,
                }),
            }
        }
        for work in &self.queued {
            let is_its = |total: &&mut OpTime| matches!(work.label, Label::Kernel(op) if (op, work.place) == (total.op, total.place));
            totals.iter_mut().filter(is_its).for_each(|total| total.device += work.duration);
        }
        totals.sort_by_key(|total| std::cmp::Reverse(total.host + total.device));
        totals
    }
}

thread_local! {
    /// One profile for each open scope.
    static OPEN: RefCell<Vec<Profile>> = const { RefCell::new(Vec::new()) };
    /// How many those are. Unlike them, it can be read with one instruction.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Runs `body`, and profiles the calls that it makes on this thread. Scopes nest.
///
/// At its end it waits for the work that those calls queued.
pub fn record<R>(body: impl FnOnce() -> R) -> (R, Profile) {
    struct Scope;

    impl Drop for Scope {
        fn drop(&mut self) {
            DEPTH.set(DEPTH.get() - 1);
            OPEN.with_borrow_mut(|open| open.truncate(DEPTH.get()));
        }
    }

    let (calls, queued, conversions, fallbacks) = Default::default();
    let profile = Profile { start: Instant::now(), calls, queued, conversions, fallbacks };
    OPEN.with_borrow_mut(|open| open.push(profile));
    DEPTH.set(DEPTH.get() + 1);
    let (_scope, timeline) = (Scope, Timeline::open());
    let result = body();
    let profile = OPEN.with_borrow_mut(Vec::pop).expect("scopes end in order");
    (result, Profile { queued: timeline.close(), ..profile })
}

#[inline(always)]
pub(crate) fn is_recording() -> bool {
    DEPTH.get() > 0
}

fn for_each_open(add: impl FnMut(&mut Profile)) {
    if is_recording() {
        OPEN.with_borrow_mut(|open| open.iter_mut().for_each(add));
    }
}

/// The time now, if anyone wants the call timed.
#[inline]
pub(crate) fn start_call() -> Option<Instant> {
    is_recording().then(Instant::now)
}

pub(crate) fn finish_call(op: &'static str, place: Place, start: Instant) {
    let duration = start.elapsed();
    for_each_open(|profile| profile.calls.push(HostCall { op, place, start, duration }));
}

/// Tells whoever is watching. `conversion` is not called if nobody is.
pub(crate) fn note(conversion: impl Fn() -> Conversion) {
    for_each_open(|profile| profile.conversions.push(conversion()));
    log::conversion(conversion);
}

pub(crate) fn note_fallback(fallback: Fallback) {
    for_each_open(|profile| profile.fallbacks.push(fallback));
    log::fallback(fallback);
}
