//! The streams and events of `sim`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use std::{io, thread};

use parking_lot::Mutex;

use super::races::{Clock, SEEN_BY_HOST, StreamId};

type Task = Box<dyn FnOnce() + Send>;

/// A stream of the simulated device: a thread that runs the queued work in order.
#[derive(Debug)]
pub struct SimStream {
    id: StreamId,
    tasks: Sender<Task>,
    /// How much of each stream's work is ordered before this stream's next. It is locked while work is queued.
    clock: Mutex<Clock>,
}

/// A position in a [`SimStream`].
#[derive(Debug)]
pub struct SimEvent {
    clock: Clock,
    reached: Arc<OnceLock<Instant>>,
}

/// Holds up a stream until it is dropped.
#[derive(Debug)]
#[must_use = "the stream goes on as soon as this is dropped"]
pub struct Stall {
    _hold: Sender<()>,
}

impl SimStream {
    pub(super) fn spawn(id: StreamId) -> io::Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        // A task that panics, as a user's kernel may, must not end the stream's thread. The panic hook has printed it.
        let work =
            move || queue.into_iter().for_each(|task| _ = catch_unwind(AssertUnwindSafe(task)));
        thread::Builder::new().name(format!("sim:{} stream {}", id.0, id.1)).spawn(work)?;
        Ok(Self { id, tasks, clock: Mutex::default() })
    }

    /// Queues `task`, unless the race check `check` refuses it. `check` gets this stream's id, the task's number on it,
    /// and the vector clock that says which work is ordered before the task.
    pub(super) fn queue<E>(
        &self,
        check: impl FnOnce(StreamId, u64, &Clock) -> Result<(), E>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<(), E> {
        let mut clock = self.clock.lock();
        let number = clock.tick(self.id);
        check(self.id, number, &clock).map(|()| self.send(task))
    }

    pub(super) fn record(&self) -> SimEvent {
        let clock = self.clock.lock();
        let reached = Arc::new(OnceLock::new());
        let event = SimEvent { clock: clock.clone(), reached: Arc::clone(&reached) };
        self.send(move || _ = reached.set(Instant::now()));
        event
    }

    pub(super) fn wait(&self, event: &SimEvent) {
        let mut clock = self.clock.lock();
        clock.join(&event.clock);
        let reached = Arc::clone(&event.reached);
        self.send(move || _ = reached.wait());
    }

    pub(super) fn stall(&self) -> Stall {
        let (hold, released) = mpsc::channel();
        self.send(move || _ = released.recv());
        Stall { _hold: hold }
    }

    fn send(&self, task: impl FnOnce() + Send + 'static) {
        self.tasks.send(Box::new(task)).expect("the thread lives as long as its stream");
    }
}

impl SimEvent {
    pub(super) fn is_reached(&self) -> bool {
        self.reached.get().inspect(|_| _ = self.block()).is_some()
    }

    /// Waits until the stream reaches the event, and returns the time at which it did.
    pub(super) fn block(&self) -> Instant {
        let time = *self.reached.wait();
        SEEN_BY_HOST.lock().join(&self.clock);
        time
    }
}
