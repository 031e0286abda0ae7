//! Streams, and the thread's current one.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Context, Device, Queue, report_failed_writes};
use crate::error::{Error, Result, in_op};
use crate::place::{IntoPlace, Place};

/// A queue of one device. Work on different streams may run at the same time.
///
/// Each device has a default stream, which all threads share. [`Stream::scope`] puts another in its
/// place. Tensors may be used on any stream: the runtime adds the waits that this takes.
///
/// ```
/// # use opwright_runtime::{Tensor, device::Stream};
/// let copies = Stream::new("sim:0")?;
/// let x = copies.scope(|| Tensor::from_vec(vec![1, 2], &[2])?.to("sim:0"))?;
/// assert_eq!(x.flip(0)?.to_vec::<i32>()?, [2, 1]);
/// # Ok::<(), opwright_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    queue: &'static Queue,
    _owner: Option<Arc<Owner>>,
}

/// Returns a stream's queue to its device, for reuse, when the last clone of the `Stream` is dropped.
struct Owner {
    queue: &'static Queue,
    give_back: fn(&Context, &'static Queue),
}

impl Drop for Owner {
    fn drop(&mut self) {
        (self.give_back)(self.queue.device, self.queue);
    }
}

thread_local! {
    /// The streams of the `Stream::scope` calls that this thread is inside, the innermost last.
    static SCOPES: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) };
}

impl Stream {
    /// Makes an additional stream on the device at `place`. Dropping the stream does not cancel its work.
    pub fn new(place: impl IntoPlace) -> Result<Self> {
        let queue = Context::of(place.into_place()?)?.take_queue()?;
        Ok(Self::owning(queue, Context::give_back))
    }

    /// Makes a stream that is used only to record a plan's work, as into a CUDA graph, and never runs any.
    pub(crate) fn for_recording(place: Place) -> Result<Self> {
        let queue = Context::of(place)?.take_recording_queue()?;
        Ok(Self::owning(queue, Context::give_back_recording_queue))
    }

    fn owning(queue: &'static Queue, give_back: fn(&Context, &'static Queue)) -> Self {
        Self { queue, _owner: Some(Arc::new(Owner { queue, give_back })) }
    }

    /// Makes a stream that stands for another library's on the device at `place`, until its last clone is dropped. The
    /// back end must point its [native](Stream::native) object at that stream. Those objects are recycled, and `native`
    /// is called only if a new one is needed.
    ///
    /// Work on it that uses only [borrowed memory](crate::memory::Holder::borrowed) is *external*: the other library
    /// orders it, so the runtime records no event for it and never waits for it. Dropping the stream waits for the rest.
    pub fn borrowed<D: Device>(place: Place, native: impl FnOnce() -> D::Stream) -> Result<Self> {
        let device = Context::of(place)?;
        device.typed::<D>()?;
        let queue = device.take_borrowing_queue(|| Box::new(native()));
        Ok(Self::owning(queue, Context::give_back_borrowing_queue))
    }

    /// Runs `body` in the scope of a [borrowed](Stream::borrowed) stream, and then gives the stream back. Unlike a drop,
    /// this returns the error of any work that it waits for.
    pub fn scope_once<R>(self, body: impl FnOnce() -> R) -> Result<R> {
        let result = self.scope(body);
        if self.queue.is_borrowed {
            self.queue.leave_stream()?;
        }
        Ok(result)
    }

    /// The stream that this thread's work on the device at `place` is queued on.
    pub fn current(place: impl IntoPlace) -> Result<Self> {
        let device = Context::of(place.into_place()?)?;
        Ok(innermost(device, Self::clone)
            .unwrap_or_else(|| Self { queue: device.default_queue(), _owner: None }))
    }

    /// Runs `body` with this as the thread's current stream for its device.
    pub fn scope<R>(&self, body: impl FnOnce() -> R) -> R {
        struct Leave;

        impl Drop for Leave {
            fn drop(&mut self) {
                SCOPES.with_borrow_mut(Vec::pop);
            }
        }

        SCOPES.with_borrow_mut(|scopes| scopes.push(self.clone()));
        let _leave = Leave;
        body()
    }

    /// The place of the stream's device.
    pub fn place(&self) -> Place {
        self.queue.device.place
    }

    /// Whether every op and copy that is queued on the stream is done.
    pub fn is_idle(&self) -> Result<bool> {
        self.queue.end().is_reached()
    }

    /// Blocks until all that is queued on the stream is done, and reports failures as
    /// [`synchronize`](super::synchronize) does. Reading a tensor needs no such call.
    pub fn synchronize(&self) -> Result<()> {
        self.queue.synchronize()?;
        in_op("synchronize", || report_failed_writes(self.place()))
    }

    /// Runs `body` in this stream's scope, waits for the work that it queues here, and returns the time that
    /// the device took for that work.
    pub fn time(&self, body: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let (driver, start) = (&self.queue.device.driver, self.queue.event_now()?);
        self.scope(body)?;
        let end = self.queue.event_now()?;
        driver.synchronize(&*end)?;
        if !(driver.is_reached(&*start)? && driver.is_reached(&*end)?) {
            return Err(Error::device(self.place(), "an awaited event is not reached"));
        }
        driver.elapsed(&*start, &*end)
    }

    pub(crate) fn queue(&self) -> &'static Queue {
        self.queue
    }

    /// The back end's own object for this stream, or `None` if the device's back end is not `D`.
    pub fn native<D: Device>(&self) -> Option<&D::Stream> {
        self.queue.device.typed::<D>().ok().and(self.queue.native.downcast_ref())
    }
}

impl Context {
    /// The queue of the thread's current stream.
    pub(crate) fn current_queue(&self) -> &'static Queue {
        innermost(self, |stream| stream.queue).unwrap_or_else(|| self.default_queue())
    }
}

fn innermost<R>(device: &Context, pick: impl FnOnce(&Stream) -> R) -> Option<R> {
    // A thread that is ending may have lost its thread-locals, and then uses the device's default stream.
    let found = SCOPES.try_with(|scopes| {
        scopes.borrow().iter().rfind(|stream| stream.queue.device == device).map(pick)
    });
    found.ok().flatten()
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.queue == other.queue
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queue.fmt(f)
    }
}
