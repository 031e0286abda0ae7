//! How the failure of queued work passes to its results, and to anything that is made from those.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::failures::{Failures, Thread};
use crate::error::{Error, Result};
use crate::place::Place;

/// Whether a value that is queued is true. That is known once the work which computes it is done.
///
/// The default only joins the statuses that it is made to depend on.
#[derive(Default)]
pub(crate) struct CompletionStatus {
    subject: Subject,
    error: OnceLock<Error>,
    /// What finds out, once the work is done, whether it failed.
    checks: Mutex<Vec<Check>>,
    /// The statuses on its inputs, until it is settled.
    sources: Mutex<Verdicts>,
    settled: OnceLock<Failures>,
}

type Check = Box<dyn FnOnce() -> Result<()> + Send>;
type Verdicts = SmallVec<[Arc<CompletionStatus>; 2]>;

#[derive(Default)]
enum Subject {
    #[default]
    Sources,
    /// Its sources count only if the alarm has been raised.
    SourcesIf(Alarm),
    /// The results of work that this thread has queued.
    Results(Thread),
    /// A tensor that this thread writes in place, with work on this device. The sources are the status on the new
    /// value, and then any on the old contents.
    Target(Thread, Place),
}

/// It is raised when any of some kernels fails.
#[derive(Clone, Default)]
pub(crate) struct Alarm(Arc<AtomicBool>);

impl CompletionStatus {
    /// For the results of work that this thread queues.
    pub(crate) fn on_results() -> Arc<Self> {
        Self::on(Subject::Results(Thread::current()))
    }

    /// For a tensor into which this thread writes `value`, with work on `place`.
    pub(crate) fn on_target(
        place: Place,
        value: &Arc<Self>,
        before: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let status = Self::on(Subject::Target(Thread::current(), place));
        status.sources.lock().extend([Arc::clone(value)].into_iter().chain(before));
        status
    }

    /// It is `source` if that work raises `alarm`, and otherwise clear.
    pub(crate) fn if_raised(alarm: Alarm, source: &Arc<Self>) -> Arc<Self> {
        let status = Self::on(Subject::SourcesIf(alarm));
        status.depend_on(source);
        status
    }

    /// It fails if any of `sources` does.
    pub(crate) fn joined<'a>(sources: impl IntoIterator<Item = &'a Arc<Self>>) -> Arc<Self> {
        let mut sources: Verdicts = sources.into_iter().cloned().collect();
        if sources.len() == 1 {
            return sources.remove(0);
        }
        Arc::new(Self { sources: sources.into(), ..Self::default() })
    }

    fn on(subject: Subject) -> Arc<Self> {
        Arc::new(Self { subject, ..Self::default() })
    }

    /// Makes it fail if `source` does.
    pub(crate) fn depend_on(&self, source: &Arc<Self>) {
        if !source.settled.get().is_some_and(Failures::is_empty) {
            self.sources.lock().push(Arc::clone(source));
        }
    }

    /// Gives the error that a read of the value on this thread is due. The work must be done.
    pub(crate) fn report(self: &Arc<Self>) -> Result<()> {
        self.settle();
        self.settled.wait().report()
    }

    /// The work must be done, and so is all that it depends on.
    pub(super) fn settle(self: &Arc<Self>) {
        // A chain of sources can be thousands long, which rules out recursion.
        let mut waiting: Verdicts = smallvec![Arc::clone(self)];
        while let Some(status) = waiting.pop() {
            let open = status.settle_or_list_open_sources();
            if !open.is_empty() {
                waiting.push(status);
                waiting.extend(open);
            }
        }
    }

    fn settle_or_list_open_sources(&self) -> Verdicts {
        let mut sources = self.sources.lock();
        let open: Verdicts =
            sources.iter().filter(|source| source.settled.get().is_none()).cloned().collect();
        if open.is_empty() {
            self.settled.get_or_init(|| self.failures(&sources));
            sources.clear();
        }
        open
    }

    fn failures(&self, sources: &Verdicts) -> Failures {
        for error in self.checks.lock().drain(..).filter_map(|check| check().err()) {
            self.error.get_or_init(|| error);
        }
        let of_source = |index: usize| sources.get(index).map(|source| source.settled.wait());
        let inherited = || Failures::union((0..).map_while(of_source));
        match &self.subject {
            Subject::SourcesIf(alarm) if !alarm.0.load(Acquire) => Failures::default(),
            Subject::Sources | Subject::SourcesIf(_) => inherited(),
            Subject::Results(thread) => inherited().passed_to_result(thread, self.error.get()),
            Subject::Target(thread, place) => Failures::union(of_source(0).into_iter())
                .passed_to_target(thread, *place, of_source(1)),
        }
    }
}

/// The means for queued work to say that it failed. It can be sent to the thread that runs it.
#[derive(Clone)]
pub struct Reporter {
    pub(crate) op: &'static str,
    pub(crate) status: Arc<CompletionStatus>,
    /// It is there if the work is a step of a graph, and its results go into a tensor that is written in place.
    pub(crate) alarm: Option<Alarm>,
}

impl Reporter {
    /// Gives `error`, with the op's name, to whoever reads a result of the work, or anything that
    /// is computed from one. Call it before the stream moves on. Of several errors, the first counts.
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

    /// Turns the reporter that a kernel took while it was recorded into that kernel's reporter for one run of the
    /// recording. `run` is the reporter that [`Recording::launch`](super::Recording::launch) is given.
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
