//! When queued work really ran, by the device's own clock.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Native, Queue};
use crate::error::Result;
use crate::place::Place;

/// What a piece of queued work is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Label {
    Kernel(&'static str),
    /// Which way it goes, and its bytes.
    Copy(&'static str, usize),
}

/// One piece of work, as it ran.
#[derive(Clone, Debug)]
pub(crate) struct Interval {
    pub(crate) label: Label,
    pub(crate) place: Place,
    pub(crate) stream: usize,
    pub(crate) start: Instant,
    pub(crate) duration: Duration,
}

struct Bracket {
    label: Label,
    queue: &'static Queue,
    start: Box<Native>,
    end: Box<Native>,
}

thread_local! {
    /// For each open timeline.
    static OPEN: RefCell<Vec<Vec<Rc<Bracket>>>> = const { RefCell::new(Vec::new()) };
}

/// While it lives, the work that this thread queues is put between two events.
pub(crate) struct Timeline(());

impl Timeline {
    pub(crate) fn open() -> Self {
        OPEN.with_borrow_mut(|open| open.push(Vec::new()));
        Self(())
    }

    /// Waits for the work. That of a device which has failed is left out.
    pub(crate) fn close(self) -> Vec<Interval> {
        let mut brackets = OPEN.with_borrow_mut(|open| open.last_mut().map(std::mem::take));
        let brackets = brackets.get_or_insert_default();
        brackets.sort_by_key(|bracket| std::ptr::from_ref(bracket.queue));
        let by_queue = brackets.chunk_by(|a, b| a.queue == b.queue);
        by_queue.flat_map(|brackets| intervals(brackets).unwrap_or_default()).collect()
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(Vec::pop);
    }
}

/// The brackets are of one queue. An event on the idle queue ties its clock to the host's.
fn intervals(brackets: &[Rc<Bracket>]) -> Result<Vec<Interval>> {
    let queue = brackets[0].queue;
    let driver = &queue.device.driver;
    queue.synchronize()?;
    let anchor = driver.record(&*queue.native)?;
    driver.synchronize(&*anchor)?;
    let now = Instant::now();
    let interval = |bracket: &Rc<Bracket>| {
        Ok(Interval {
            label: bracket.label,
            place: queue.device.place,
            stream: queue.index,
            start: now.checked_sub(driver.elapsed(&*bracket.start, &*anchor)?).unwrap_or(now),
            duration: driver.elapsed(&*bracket.start, &*bracket.end)?,
        })
    };
    brackets.iter().map(interval).collect()
}

/// Runs `enqueue`, and times what it puts on `queue` if a timeline is open.
pub(crate) fn timed<R>(
    queue: &'static Queue,
    label: Label,
    enqueue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if OPEN.try_with(|open| open.borrow().is_empty()).unwrap_or(true) {
        return enqueue();
    }
    let record = || queue.device.driver.record(&*queue.native);
    let start = record()?;
    let result = enqueue()?;
    // The work is queued, so the call has succeeded whether or not it can be timed.
    if let Ok(end) = record() {
        let bracket = Rc::new(Bracket { label, queue, start, end });
        OPEN.with_borrow_mut(|open| open.iter_mut().for_each(|it| it.push(Rc::clone(&bracket))));
    }
    Ok(result)
}
