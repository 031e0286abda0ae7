//! The runtime's account of one stream: what was queued, and how much of it is known to be done.
//!
//! Work is numbered as it is queued. An event for each piece would cost as much as a small launch,
//! so one is recorded only when something asks about a number that no event covers yet.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use parking_lot::Mutex;

use super::{CompletionStatus, Context, Native};
use crate::error::{Error, Result};

/// A stream records an event after this many pieces of work, to learn which are done and drop their statuses.
const WORK_PER_EVENT: u64 = 64;

/// The host waits when a stream has this many unfinished pieces of work, which bounds the completion statuses kept.
const MAX_IN_FLIGHT: u64 = 4096;

pub(crate) struct Queue {
    pub(crate) device: &'static Context,
    /// The stream's index among those of its device. The default stream is 0.
    pub(crate) index: usize,
    pub(crate) native: Box<Native>,
    /// Whether the queue stands for other libraries' streams, one after another.
    pub(crate) is_borrowed: bool,
    /// The number of the last piece of work that is known to be done. A stream numbers its work from 1.
    done: AtomicU64,
    state: Mutex<State>,
    /// The error, if asking the device about this stream's progress has failed. The queue then takes no more work.
    pub(crate) lost: OnceLock<Error>,
}

#[derive(Default)]
struct State {
    queued: u64,
    /// The completion statuses of the work that is not yet known to be done, oldest first.
    statuses: VecDeque<Arc<CompletionStatus>>,
    /// The recorded events, each with the number of the last work before it.
    events: VecDeque<(u64, Arc<Native>)>,
    /// For each other queue, the latest position in it that this one already waits for, so that no wait is repeated.
    awaited: Vec<Point>,
    /// The number of the last work whose end the runtime must learn of, which is all work but the external.
    watched: u64,
}

/// A position in a stream: the end of the piece of work with this number. Unlike an event, it costs the device nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Point {
    pub(crate) queue: &'static Queue,
    number: u64,
}

impl Queue {
    pub(super) fn new(device: &'static Context, index: usize, native: Box<Native>) -> Self {
        let (done, state, lost) = Default::default();
        Self { device, index, native, is_borrowed: false, done, state, lost }
    }

    pub(super) fn borrowed(device: &'static Context, index: usize, native: Box<Native>) -> Self {
        Self { is_borrowed: true, ..Self::new(device, index, native) }
    }

    /// Gives the next number to work that has just been handed to the device, and returns the position of its end.
    /// Work that [`is_external`](crate::memory::Work::is_external) causes no event, unless statuses pile up.
    pub(crate) fn enter(&'static self, status: Arc<CompletionStatus>, is_external: bool) -> Point {
        let mut state = self.state.lock();
        state.queued += 1;
        state.statuses.push_back(status);
        let is_watched = !is_external || state.statuses.len() as u64 > MAX_IN_FLIGHT;
        if is_watched {
            state.watched = state.queued;
        }
        let point = Point { queue: self, number: state.queued };
        drop(state);
        let oldest = Point { number: point.number.saturating_sub(MAX_IN_FLIGHT), ..point };
        if is_watched
            && point.number.is_multiple_of(WORK_PER_EVENT)
            && let Err(error) = point.is_reached().and_then(|_| oldest.block())
        {
            self.lost.get_or_init(|| error);
        }
        point
    }

    /// Whether work queued now would come after `point`, with no further wait.
    pub(crate) fn follows(&self, point: Point) -> bool {
        let covers = |other: &Point| other.queue == point.queue && other.number >= point.number;
        self == point.queue
            || point.is_known_reached()
            || self.state.lock().awaited.iter().any(covers)
    }

    /// Makes all work that is queued here from now on wait for `point`, which may be in another stream.
    pub(crate) fn follow(&self, point: Point) -> Result<()> {
        if self.follows(point) {
            return Ok(());
        }
        if !self.device.reaches(point.queue.device) {
            return point.block();
        }
        let Some((covered, event)) = point.event()? else { return Ok(()) };
        self.device.driver.wait(&*self.native, &*event)?;
        let mut state = self.state.lock();
        match state.awaited.iter_mut().find(|other| other.queue == point.queue) {
            Some(other) => other.number = other.number.max(covered),
            None => state.awaited.push(Point { number: covered, ..point }),
        }
        Ok(())
    }

    /// Records an event after all work now on the stream, for a caller that waits for it or times it by itself.
    pub(crate) fn event_now(&self) -> Result<Box<Native>> {
        self.device.driver.record(&*self.native)
    }

    /// Makes this queue's later work wait for `event`, which [`Queue::event_now`] has recorded on `other`.
    pub(crate) fn await_event(&self, other: &Self, event: &Native) -> Result<()> {
        if self.device.reaches(other.device) {
            self.device.driver.wait(&*self.native, event)
        } else {
            other.device.driver.synchronize(event)
        }
    }

    /// Returns the point after all the work that is queued now.
    pub(crate) fn end(&'static self) -> Point {
        Point { queue: self, number: self.state.lock().queued }
    }

    /// Blocks until the stream is idle. That includes work which was queued on it without the runtime's knowledge.
    pub(crate) fn synchronize(&'static self) -> Result<()> {
        let end = self.end();
        self.device.driver.synchronize(&*self.event_now()?)?;
        self.retire(end.number);
        Ok(())
    }

    /// Forgets the stream that a borrowed queue has stood for. It first waits for the work that is not external, and
    /// returns the error of any that has failed.
    pub(super) fn leave_stream(&'static self) -> Result<()> {
        let mut state = self.state.lock();
        state.awaited.clear();
        let (end, watched) = (state.queued, Point { queue: self, number: state.watched });
        let open = (!watched.is_known_reached()).then(|| CompletionStatus::joined(&state.statuses));
        drop(state);
        let waited = watched.block();
        self.retire(end);
        waited.and_then(|()| open.map_or(Ok(()), |status| status.report()))
    }

    /// Asks the device, without waiting, which of this stream's events are reached, and marks earlier work as done.
    pub(crate) fn poll(&self) -> Result<()> {
        let oldest = || self.state.lock().events.front().cloned();
        while let Some((covered, event)) = oldest()
            && self.device.driver.is_reached(&*event)?
        {
            self.retire(covered);
        }
        Ok(())
    }

    /// Notes that the work up to `number` is done: finds its failures, and drops its completion statuses and events.
    fn retire(&self, number: u64) {
        let mut state = self.state.lock();
        let Some(count) = number.checked_sub(self.done.load(Acquire)) else { return };
        state.statuses.drain(..count as usize).for_each(|status| status.settle());
        state.events.retain(|&(covered, _)| covered > number);
        self.done.store(number, Release);
    }
}

impl Point {
    /// Asks the device, without waiting, whether the stream's work up to this point is done.
    pub(crate) fn is_reached(self) -> Result<bool> {
        if self.is_known_reached() || self.event()?.is_none() {
            return Ok(true);
        }
        self.queue.poll().map(|()| self.is_known_reached())
    }

    /// Blocks the host until the stream's work up to this point is done.
    pub(crate) fn block(self) -> Result<()> {
        if let Some((covered, event)) = self.event()? {
            self.queue.device.driver.synchronize(&*event)?;
            self.queue.retire(covered);
        }
        Ok(())
    }

    /// Records an event for this point now. If that were left until something waits for the point, the event would come
    /// after any work queued meanwhile, and the wait would include that work.
    pub(crate) fn mark(self) {
        // If recording the event fails, whoever needs it later tries again and gets the error.
        let _ = self.event();
    }

    /// The later of two points of one queue.
    pub(crate) fn or_later(self, other: Self) -> Self {
        Self { number: self.number.max(other.number), ..self }
    }

    fn is_known_reached(self) -> bool {
        self.queue.done.load(Acquire) >= self.number
    }

    /// Returns the first event at or after this point, and the number of the last work before that event. It records
    /// one if there is none. `None` means that the work up to this point is already known to be done.
    fn event(self) -> Result<Option<(u64, Arc<Native>)>> {
        let Queue { device, native, state, .. } = self.queue;
        let mut state = state.lock();
        if self.is_known_reached() {
            return Ok(None);
        }
        let index = state.events.partition_point(|&(covered, _)| covered < self.number);
        if index == state.events.len() {
            let event = (state.queued, device.driver.record(&**native)?.into());
            state.events.push_back(event);
        }
        Ok(Some(state.events[index].clone()))
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} stream {}", self.device.place, self.index)
    }
}
