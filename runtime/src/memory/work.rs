//! One piece of work on its way into a stream.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use smallvec::SmallVec;

use super::enclosure::inside;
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
        match inside(|inside| (inside.encloses(holder), inside.recording.is_some())) {
            Some((true, _)) => Ok(()),
            Some((false, true)) => self.keep(holder),
            _ => self
                .admit(holder, kind)
                .map(|()| self.uses.borrow_mut().push((holder.clone(), kind))),
        }
    }

    pub(super) fn admit(&self, holder: &Holder, kind: Use) -> Result<()> {
        block_of(holder).admit(kind, self.queue, &self.verdict)
    }

    /// Notes `uses`, which were admitted before.
    pub(super) fn finish_with(mut self, uses: Vec<(Holder, Use)>) {
        *self.uses.get_mut() = uses.into();
        self.is_queued.set(true);
    }

    /// Makes `holder` a part of the recording.
    fn keep(&self, holder: &Holder) -> Result<()> {
        block_of(holder).block_until_unused()?;
        inside(|inside| {
            let kept = &mut inside.recording.as_mut()?.kept;
            kept.iter().all(|it| it.1 != *holder).then(|| kept.push((self.queue, holder.clone())))
        });
        Ok(())
    }

    /// Scratch memory of at least `bytes` that earlier recorded work on this stream is done with.
    pub(crate) fn spare(&self, bytes: usize) -> Option<Holder> {
        let is_spare = |(queue, holder): &&(&Queue, Holder)| {
            *queue == self.queue
                && holder.place() == queue.device.place
                && holder.size() >= bytes
                && holder.is_unique()
        };
        inside(|inside| {
            let spares = inside.recording.as_ref()?.kept.iter().filter(is_spare);
            spares.map(|it| &it.1).min_by_key(|holder| holder.size()).cloned()
        })?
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
        self.queue.device.check_process()?;
        self.queue.lost.get().cloned().map_or(Ok(()), Err)?;
        match inside(|inside| (inside.queue, inside.recording.is_some())) {
            Some((_, true)) => enqueue(&self)?,
            // A copy between two devices may take a step on the one that the plan has no stream for.
            Some((planned, _)) if planned != self.queue => {
                self.queue.await_event(planned, &*planned.event_now()?)?;
                timeline::timed(self.queue, self.label, || enqueue(&self))?;
                planned.await_event(self.queue, &*self.queue.event_now()?)?;
            }
            _ => timeline::timed(self.queue, self.label, || enqueue(&self))?,
        }
        self.is_queued.set(true);
        Ok(())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let is_recorded = inside(|inside| {
            if inside.recording.is_none() {
                self.verdict
                    .depend_on(&std::mem::replace(&mut inside.latest, Arc::clone(&self.verdict)));
            }
            inside.recording.is_some()
        });
        if is_recorded == Some(true) {
            return;
        }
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
