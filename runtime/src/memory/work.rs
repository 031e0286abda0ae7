//! One piece of work on its way into a stream.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Holder, Tracked, Use};
use crate::device::timeline::{self, Label};
use crate::device::{Context, Native, Queue, Reporter, Verdict};
use crate::error::Result;

/// Dropping it records its uses, so they count even if it fails or panics half queued.
pub struct Work {
    queue: &'static Queue,
    label: Label,
    verdict: Arc<Verdict>,
    uses: RefCell<SmallVec<[(Holder, Use); 4]>>,
    is_queued: Cell<bool>,
}

impl Work {
    /// Work for the thread's current stream of `device`.
    pub(crate) fn new(device: &Context, label: Label) -> Self {
        Self {
            queue: device.current_queue(),
            label,
            verdict: Arc::default(),
            uses: RefCell::default(),
            is_queued: Cell::new(false),
        }
    }

    /// Orders it after what else uses `holder`, which is locked until the work is dropped.
    pub(crate) fn uses(&self, holder: &Holder, kind: Use) -> Result<()> {
        block_of(holder).admit(kind, self.queue, &self.verdict)?;
        self.uses.borrow_mut().push((holder.clone(), kind));
        Ok(())
    }

    pub(crate) fn device(&self) -> &'static Context {
        self.queue.device
    }

    /// The back end's stream.
    pub(crate) fn stream(&self) -> &'static Native {
        &*self.queue.native
    }

    pub(crate) fn reporter(&self) -> Reporter {
        let (Label::Kernel(op) | Label::Copy(op, _)) = self.label;
        Reporter { op, verdict: Arc::clone(&self.verdict) }
    }

    /// `enqueue` hands the work to the device.
    pub(crate) fn submit(self, enqueue: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.queue.lost.get().cloned().map_or(Ok(()), Err)?;
        timeline::timed(self.queue, self.label, || enqueue(&self))?;
        self.is_queued.set(true);
        Ok(())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let point = self.queue.enter(Arc::clone(&self.verdict));
        let verdict = self.is_queued.get().then_some(&self.verdict);
        let mut crosses = false;
        for (holder, kind) in self.uses.get_mut() {
            block_of(holder).record(*kind, point, verdict);
            crosses |= holder.place() != self.queue.device.place;
        }
        // What crosses a link is usually awaited elsewhere, while this stream goes on.
        if crosses {
            point.mark();
        }
    }
}

fn block_of(holder: &Holder) -> &Tracked {
    holder.tracked().expect("streams use only pinned memory and that of devices")
}
