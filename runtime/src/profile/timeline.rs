//! When queued work really ran, by the device's own clock.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Profiler;
use crate::device::{Native, Queue};
use crate::error::Result;
use crate::intercept;
use crate::place::Place;
use crate::sort::sorted_by_key;

/// What a profile shows a piece of queued work as: a kernel, by its op's name, or a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Label {
    Kernel(&'static str),
    /// A copy, with its direction and its size in bytes.
    Copy(&'static str, usize),
}

/// When one kernel or copy ran on a device's stream, and for how long.
#[derive(Clone, Debug)]
pub(crate) struct Interval {
    pub(crate) label: Label,
    pub(crate) place: Place,
    pub(crate) stream: usize,
    pub(crate) start: Instant,
    pub(crate) duration: Duration,
}

/// A queued kernel or copy, with the events that were recorded just before and after it to time it.
pub(super) struct TimedWork {
    label: Label,
    queue: &'static Queue,
    start: Box<Native>,
    end: Box<Native>,
}

/// Waits for each piece of `work`, and returns when it ran on its device. The work of a failed device is left out.
pub(super) fn intervals(work: &[Rc<TimedWork>]) -> Vec<Interval> {
    let work = sorted_by_key(work, |it| std::ptr::from_ref(it.queue));
    let by_queue = work.chunk_by(|a, b| a.queue == b.queue);
    by_queue.flat_map(|work| intervals_of_queue(work).unwrap_or_default()).collect()
}

/// Returns when each piece of one stream's work ran, by the host's clock. A device reports only the time between two
/// events. So this drains the stream, records an event at a known host time, and measures back from that event.
fn intervals_of_queue(all_work: &[Rc<TimedWork>]) -> Result<Vec<Interval>> {
    let queue = all_work[0].queue;
    let driver = &queue.device.driver;
    queue.synchronize()?;
    let anchor = queue.event_now()?;
    driver.synchronize(&*anchor)?;
    let now = Instant::now();
    let interval = |work: &Rc<TimedWork>| {
        Ok(Interval {
            label: work.label,
            place: queue.device.place,
            stream: queue.index,
            start: now.checked_sub(driver.elapsed(&*work.start, &*anchor)?).unwrap_or(now),
            duration: driver.elapsed(&*work.start, &*work.end)?,
        })
    };
    all_work.iter().map(interval).collect()
}

/// Runs `enqueue`, and times what it puts on `queue` if this thread is being profiled.
pub(crate) fn timed(
    queue: &'static Queue,
    label: Label,
    enqueue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let profilers = intercept::each::<Profiler>();
    if profilers.is_empty() {
        return enqueue();
    }
    let start = queue.event_now()?;
    enqueue()?;
    // The work is already queued, so a failure to record its end event loses the timing but must not fail the call.
    if let Ok(end) = queue.event_now() {
        let work = Rc::new(TimedWork { label, queue, start, end });
        profilers.iter().for_each(|it| it.queued.borrow_mut().push(Rc::clone(&work)));
    }
    Ok(())
}
