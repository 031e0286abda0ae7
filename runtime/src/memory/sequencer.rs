//! Lets a caller that has planned the order of some work keep that order itself.
//!
//! Normally each [`Work`](super::Work) is ordered by the access history of every block that it uses. While a
//! [`Sequencer`] is installed on a thread, that thread's work asks the sequencer first.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::Holder;
use crate::device::{Alarm, CompletionStatus, Queue};
use crate::error::Result;

/// Keeps some work in order, in place of the access histories of its memory.
pub(crate) trait Sequencer {
    /// Offers a use of `holder` by work on `queue`. Returns whether the sequencer takes care of ordering it.
    fn takes_over(&mut self, holder: &Holder, queue: &'static Queue) -> Result<bool>;

    /// Returns the queue that new work must stay in order with, or `None` if a device only records the work.
    fn queue(&self) -> Option<&'static Queue>;

    /// Adds work to the sequence, so that its `status` inherits the failures of the work before it.
    fn append(&mut self, status: &Arc<CompletionStatus>);

    /// Returns the alarm that new work must raise if it fails.
    fn alarm(&self) -> Option<Alarm>;

    /// Returns scratch memory of at least `bytes` that earlier work on `queue` has finished with.
    fn spare(&self, queue: &Queue, bytes: usize) -> Option<Holder>;

    /// Notes that the work does something, named by `obstacle`, that a device's recording could not repeat.
    fn spoil_recording(&mut self, obstacle: &'static str);
}

type Shared = Rc<RefCell<dyn Sequencer>>;

thread_local! {
    static CURRENT: RefCell<Option<Shared>> = const { RefCell::new(None) };
}

/// Installs `sequencer` on this thread, and returns the one that it replaces.
pub(crate) fn replace_sequencer(sequencer: Option<Shared>) -> Option<Shared> {
    CURRENT.replace(sequencer)
}

/// Calls `body` on this thread's sequencer, if it has one.
pub(super) fn with_sequencer<R>(body: impl FnOnce(&mut dyn Sequencer) -> R) -> Option<R> {
    let current = CURRENT.try_with(|current| current.borrow().clone()).ok()??;
    Some(body(&mut *current.borrow_mut()))
}

/// Makes the recording that a device is taking of this thread's work, if any, fail because of `obstacle`.
pub(crate) fn spoil_recording(obstacle: &'static str) {
    with_sequencer(|sequencer| sequencer.spoil_recording(obstacle));
}
