//! How the failure of queued work passes to its results, and to anything that is made from those.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::failures::{Failures, Thread};
use crate::error::{Error, Result};
use crate::place::Place;

/// Whether the queued work that computes a value has succeeded. To *settle* a status, once that work is done, is to
/// collect its own failure and those of its inputs into a final list, which readers of the value then check.
///
/// The default status stands for no work. It only merges the failures of the statuses that it is made to depend on.
#[derive(Default)]
pub(crate) struct CompletionStatus {
    kind: Kind,
    error: OnceLock<Error>,
    /// Callbacks that find out, once the work is done, whether it failed.
    checks: Mutex<Vec<Check>>,
    /// The statuses whose failures this one inherits. The list is cleared once the work is done and they are copied.
    sources: Mutex<Statuses>,
    settled: OnceLock<Failures>,
}

type Check = Box<dyn FnOnce() -> Result<()> + Send>;
type Statuses = SmallVec<[Arc<CompletionStatus>; 2]>;

#[derive(Default)]
enum Kind {
    #[default]
    Sources,
    /// The status of a replay as its in-place writes see it: it inherits from `sources` only if the `Alarm` is raised.
    SourcesIf(Alarm),
    /// The status of the new tensors that one kernel or copy computes, whose own failure goes to every reader. The
    /// thread is the one that queued the work.
    Results(Thread),
    /// The status of a tensor that the given thread wrote in place on the given device, so that a failure goes to that
    /// thread alone. `sources[0]` is the written value's status, and `sources[1]`, if any, that of the old contents.
    Target(Thread, Place),
}

/// A flag that is raised if a kernel fails which a replay's in-place writes depend on. A replay has one status for all
/// its kernels, so without the flag, any kernel's failure would count against the tensors that it writes in place.
#[derive(Clone, Default)]
pub(crate) struct Alarm(Arc<AtomicBool>);

impl CompletionStatus {
    /// Makes the status for the results of work that this thread queues.
    pub(crate) fn on_results() -> Arc<Self> {
        Self::on(Kind::Results(Thread::current()))
    }

    /// Makes the status for a tensor that this thread writes in place, with work on `place`. `value` is the status of
    /// what is written, and `before` that of the old contents.
    pub(crate) fn on_target(
        place: Place,
        value: &Arc<Self>,
        before: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let status = Self::on(Kind::Target(Thread::current(), place));
        status.sources.lock().extend([Arc::clone(value)].into_iter().chain(before));
        status
    }

    /// Makes a status that inherits the failures of `source`, a whole replay, only if a kernel has raised `alarm`. So
    /// the replay's in-place writes are not failed by kernels that they do not depend on.
    pub(crate) fn if_raised(alarm: Alarm, source: &Arc<Self>) -> Arc<Self> {
        let status = Self::on(Kind::SourcesIf(alarm));
        status.depend_on(source);
        status
    }

    /// Makes a status that fails if any of `sources` does.
    pub(crate) fn joined<'a>(sources: impl IntoIterator<Item = &'a Arc<Self>>) -> Arc<Self> {
        let mut sources: Statuses = sources.into_iter().cloned().collect();
        if sources.len() == 1 {
            return sources.remove(0);
        }
        Arc::new(Self { sources: sources.into(), ..Self::default() })
    }

    fn on(kind: Kind) -> Arc<Self> {
        Arc::new(Self { kind, ..Self::default() })
    }

    /// Makes this status fail if `source` does.
    pub(crate) fn depend_on(&self, source: &Arc<Self>) {
        if !source.settled.get().is_some_and(Failures::is_empty) {
            self.sources.lock().push(Arc::clone(source));
        }
    }

    /// Whether something must be called, once the work is done, to learn if it has failed.
    pub(crate) fn has_checks(&self) -> bool {
        !self.checks.lock().is_empty()
    }

    /// Returns the error, if any, that this thread gets for reading the value with this status. Its work must be done.
    pub(crate) fn report(self: &Arc<Self>) -> Result<()> {
        self.settle();
        self.settled.wait().report()
    }

    /// Works out the failures of this status and of all that it depends on. Their work must be done.
    pub(super) fn settle(self: &Arc<Self>) {
        // A chain of statuses that depend on each other can be thousands long, so recursion could overflow the stack.
        let mut waiting: Statuses = smallvec![Arc::clone(self)];
        while let Some(status) = waiting.pop() {
            let open = status.settle_or_list_open_sources();
            if !open.is_empty() {
                waiting.push(status);
                waiting.extend(open);
            }
        }
    }

    fn settle_or_list_open_sources(&self) -> Statuses {
        let mut sources = self.sources.lock();
        let open: Statuses =
            sources.iter().filter(|source| source.settled.get().is_none()).cloned().collect();
        if open.is_empty() {
            self.settled.get_or_init(|| self.failures(&sources));
            sources.clear();
        }
        open
    }

    fn failures(&self, sources: &Statuses) -> Failures {
        for error in self.checks.lock().drain(..).filter_map(|check| check().err()) {
            self.error.get_or_init(|| error);
        }
        let of_source = |index: usize| sources.get(index).map(|source| source.settled.wait());
        let inherited = || Failures::union((0..).map_while(of_source));
        match &self.kind {
            Kind::SourcesIf(alarm) if !alarm.0.load(Acquire) => Failures::default(),
            Kind::Sources | Kind::SourcesIf(_) => inherited(),
            Kind::Results(thread) => inherited().passed_to_result(thread, self.error.get()),
            Kind::Target(thread, place) => Failures::union(of_source(0).into_iter())
                .passed_to_target(thread, *place, of_source(1)),
        }
    }
}

/// A handle by which queued work reports its failure. It can be sent to the thread that runs the work.
#[derive(Clone)]
pub struct Reporter {
    pub(crate) op: &'static str,
    pub(crate) status: Arc<CompletionStatus>,
    /// The flag to raise on failure, if the work is part of a replay whose in-place writes depend on this work.
    pub(crate) alarm: Option<Alarm>,
}

impl Reporter {
    /// The name of the op whose work this reports on.
    pub fn op(&self) -> &'static str {
        self.op
    }

    /// Gives `error`, with the op's name, to whoever reads a result of the work, or anything that is computed from one.
    /// Call it before the stream counts the work as done. Of several errors, the first counts.
    pub fn fail(&self, error: Error) {
        self.status.error.get_or_init(|| error.in_op(self.op));
        self.alarm.iter().for_each(Alarm::raise);
    }

    /// Calls `check` once the work is done, and treats its error as [`Reporter::fail`] does. It suits
    /// hardware that leaves a status in memory. `check` must not use a tensor or a stream.
    pub fn check_when_done(&self, check: impl FnOnce() -> Result<()> + Send + 'static) {
        let (op, alarm) = (self.op, self.alarm.clone());
        let check = move || check().inspect_err(|_| alarm.iter().for_each(Alarm::raise));
        self.status.checks.lock().push(Box::new(move || check().map_err(|error| error.in_op(op))));
    }

    /// Returns the reporter for one recorded kernel in one run of the recording. Its errors name that kernel's op, and
    /// fail that run's results. `self` is the reporter that the kernel was recorded with, and `run` is the one given to
    /// [`Recording::launch`](super::Recording::launch).
    pub fn in_run(&self, run: &Self) -> Self {
        let alarm = run.alarm.clone().filter(|_| self.alarm.is_some());
        Self { op: self.op, status: Arc::clone(&run.status), alarm }
    }
}

impl Alarm {
    fn raise(&self) {
        self.0.store(true, Release);
    }
}
