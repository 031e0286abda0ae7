//! The profiler: where the time went, which arguments the runtime converted, and which ops fell back to the CPU.
//!
//! [`record`] profiles a scope. The result prints as tables, and saves as a trace for Perfetto.
//!
//! Each conversion is also a `tracing` event at level `debug`, and the first fallback of an op on a
//! device is one at `warn`. A program without a subscriber of its own sees them on standard error
//! with `RUST_LOG=debug`, if the feature `log` is on.

pub(crate) mod log;
mod records;
mod table;
pub(crate) mod timeline;
#[cfg(feature = "files")]
mod trace;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use log::warn;
pub use records::{Conversion, Fallback, OpTime};
use timeline::{Interval, Label, TimedWork};

use crate::dispatch::Call;
use crate::error::Result;
use crate::intercept::{self, Interceptor, NextCall, Role};
use crate::kernel::erased::Groups;
use crate::place::Place;
use crate::sort::sorted_by_key;
use crate::tensor::Tensor;

/// The timings, conversions of arguments and fallbacks to the CPU of the calls made inside one [`record`].
#[derive(Clone, Debug)]
pub struct Profile {
    start: Instant,
    calls: Vec<HostCall>,
    queued: Vec<Interval>,
    conversions: Vec<Conversion>,
    fallbacks: Vec<Fallback>,
}

/// The time that the calling thread spent in one call of an op.
#[derive(Clone, Debug)]
struct HostCall {
    op: &'static str,
    place: Place,
    start: Instant,
    duration: Duration,
}

impl Profile {
    /// Every copy that the runtime made to move, cast or reorder an op's argument, in the order that they were made.
    pub fn conversions(&self) -> &[Conversion] {
        &self.conversions
    }

    /// Every call that fell back to the CPU, in order.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    /// The total time of each op on each device or the CPU, the longest first.
    pub fn ops(&self) -> Vec<OpTime> {
        let mut totals: Vec<OpTime> = Vec::new();
        for &HostCall { op, place, duration, .. } in &self.calls {
            let first = OpTime { op, place, calls: 1, host: duration, device: Duration::ZERO };
            match totals.iter_mut().find(|total| (total.op, total.place) == (op, place)) {
                Some(total) => (total.calls, total.host) = (total.calls + 1, total.host + duration),
                None => totals.push(first),
            }
        }
        for work in &self.queued {
            let is_its = |total: &&mut OpTime| matches!(work.label, Label::Kernel(op) if (op, work.place) == (total.op, total.place));
            totals.iter_mut().filter(is_its).for_each(|total| total.device += work.duration);
        }
        sorted_by_key(&totals, |total| Reverse(total.host + total.device))
    }
}

/// The interceptor that times the calls of ops inside one [`record`], and collects its profile.
struct Profiler {
    profile: RefCell<Profile>,
    queued: RefCell<Vec<Rc<TimedWork>>>,
}

impl Interceptor for Profiler {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        let start = Instant::now();
        let (op, place) = (call.op().name(), call.resolve()?.choice().home);
        let (outputs, duration) = (next(call)?, start.elapsed());
        self.profile.borrow_mut().calls.push(HostCall { op, place, start, duration });
        Ok(outputs)
    }
}

/// Runs `body`, and profiles the calls that it makes on this thread. Scopes nest.
///
/// Before it returns, it waits for the work that those calls queued on devices, to read its timings.
pub fn record<R>(body: impl FnOnce() -> R) -> (R, Profile) {
    let (calls, queued, conversions, fallbacks) = Default::default();
    let profile = Profile { start: Instant::now(), calls, queued, conversions, fallbacks };
    let profiler = Rc::new(Profiler { profile: profile.into(), queued: RefCell::default() });
    let result = intercept::scope_as(Role::Profiler, profiler.clone(), body);
    let profiler = Rc::into_inner(profiler).expect("the scope has ended");
    let queued = timeline::intervals(&profiler.queued.take());
    (result, Profile { queued, ..profiler.profile.into_inner() })
}

/// Whether this thread is inside [`record`].
pub(crate) fn is_active() -> bool {
    intercept::is_active(Role::Profiler)
}

fn for_each_profile(mut add: impl FnMut(&mut Profile)) {
    intercept::each::<Profiler>().iter().for_each(|it| add(&mut it.profile.borrow_mut()));
}

/// Runs `body`, one step of a graph's replay, and reports its time to open profiles as a call of `op` in `place`.
#[inline]
pub(crate) fn timed_step(
    op: &'static str,
    place: Place,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let start = is_active().then(Instant::now);
    body()?;
    if let Some((start, duration)) = start.map(|start| (start, start.elapsed())) {
        for_each_profile(|profile| profile.calls.push(HostCall { op, place, start, duration }));
    }
    Ok(())
}

/// Reports that an op's argument was moved, cast or reordered, to this thread's open profiles and to the log.
/// `conversion` builds the report, and is not called if none of them wants it.
pub(crate) fn note(conversion: impl Fn() -> Conversion) {
    for_each_profile(|profile| profile.conversions.push(conversion()));
    log::conversion(conversion);
}

pub(crate) fn note_fallback(fallback: Fallback) {
    for_each_profile(|profile| profile.fallbacks.push(fallback));
    log::fallback(fallback);
}
