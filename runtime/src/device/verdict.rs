//! How the failure of queued work reaches those who read its result, or anything made from that.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::error::{Error, Result};

/// Whether one piece of queued work gave a true result. It is known once the work is done.
#[derive(Default)]
pub(crate) struct Verdict {
    failure: OnceLock<Error>,
    /// What finds out, once the work is done, whether it failed.
    checks: Mutex<Vec<Check>>,
    /// The verdicts on its inputs, until it is settled.
    sources: Mutex<SmallVec<[Arc<Verdict>; 2]>>,
    settled: OnceLock<Result<()>>,
}

type Check = Box<dyn FnOnce() -> Result<()> + Send>;

impl Verdict {
    /// Makes it fail if `source` does.
    pub(crate) fn depend_on(&self, source: &Arc<Self>) {
        if !matches!(source.settled.get(), Some(Ok(()))) {
            self.sources.lock().push(Arc::clone(source));
        }
    }

    /// The work must be done, and so is all that it depends on.
    pub(crate) fn settle(self: &Arc<Self>) -> Result<()> {
        // A chain of sources can be thousands long, which rules out recursion.
        let mut waiting = SmallVec::<[Arc<Self>; 2]>::new();
        let mut current = Arc::clone(self);
        loop {
            if let Some(source) = current.settle_or_find_open_source() {
                waiting.push(std::mem::replace(&mut current, source));
            } else if let Some(next) = waiting.pop() {
                current = next;
            } else {
                return self.settled.wait().clone();
            }
        }
    }

    fn settle_or_find_open_source(&self) -> Option<Arc<Self>> {
        let mut sources = self.sources.lock();
        if let Some(open) = sources.iter().find(|source| source.settled.get().is_none()) {
            return Some(Arc::clone(open));
        }
        for error in self.checks.lock().drain(..).filter_map(|check| check().err()) {
            self.failure.get_or_init(|| error);
        }
        // A failure on a false input is only a symptom, so the input's comes first.
        self.settled.get_or_init(|| {
            sources.iter().try_for_each(|source| source.settled.wait().clone())?;
            self.failure.get().cloned().map_or(Ok(()), Err)
        });
        sources.clear();
        None
    }
}

/// The means for queued work to say that it failed. It can be sent to the thread that runs it.
#[derive(Clone)]
pub struct Reporter {
    pub(crate) op: &'static str,
    pub(crate) verdict: Arc<Verdict>,
}

impl Reporter {
    /// Gives `error`, with the op's name, to whoever reads a result of the work, or anything that
    /// is computed from one. Call it before the stream moves on. Of several errors, the first counts.
    pub fn fail(&self, error: Error) {
        self.verdict.failure.get_or_init(|| error.in_op(self.op));
    }

    /// Calls `check` once the work is done, and treats its error as [`Reporter::fail`] does. It suits
    /// hardware that leaves a status in memory. `check` must not use a tensor or a stream.
    pub fn check_when_done(&self, check: impl FnOnce() -> Result<()> + Send + 'static) {
        let op = self.op;
        self.verdict.checks.lock().push(Box::new(move || check().map_err(|error| error.in_op(op))));
    }
}
