//! Lets every thread see which holders each open tape *follows*: those that depend on the tape's parameters.
//!
//! A tape holds the calls of one thread. When another thread makes a call on a followed holder, the tape notes only
//! which holders that call wrote. It keeps no tensor alive and refuses no call, so another thread can still run
//! inference with the weights, or save them. The only error is a gradient that reaches such a call's results.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use super::weak_view::Versions;
use crate::dispatch::Call;
use crate::dtype::DType;
use crate::error::Result;
use crate::intercept::{Composite, Interceptor, Next, NextCall, SharedScope};
use crate::kernel::erased::{Group, Groups};
use crate::memory::Holder;
use crate::place::Place;
use crate::tensor::Tensor;

/// Every tape that is open, on any thread.
static OPEN: RwLock<Vec<Arc<Shared>>> = RwLock::new(Vec::new());

/// The holders that a tape follows: its parameters, and all that is computed from them, even if overwritten since.
/// Until this is dropped, other threads add to it the holders that they compute from its members.
pub(super) struct Followed {
    shared: Arc<Shared>,
    _watching: SharedScope,
}

struct Shared {
    owner: ThreadId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The serial numbers of the holders that the tape *follows*: its parameters, and what is computed from them.
    holders: HashSet<u64>,
    /// The subset of `holders` that other threads must not export, since a gradient would be lost: the recorded
    /// function's results, the parameters given to `Tape::claim`, and all that derives from them.
    private: HashSet<u64>,
    /// The calls that other threads have made on `holders`, in order, and that the tape has not yet added as entries.
    foreign_writes: Vec<ForeignWrite>,
}

/// A call that used a holder which depends on a tape's parameters, made by another thread than the tape's.
pub(super) struct ForeignWrite {
    pub(super) op: &'static str,
    /// The serial numbers of the holders that the call has written.
    pub(super) holders: Vec<u64>,
}

impl Followed {
    pub(super) fn open(holders: impl Iterator<Item = u64>) -> Self {
        let state = Mutex::new(State { holders: holders.collect(), ..State::default() });
        let shared = Arc::new(Shared { owner: thread::current().id(), state });
        OPEN.write().push(Arc::clone(&shared));
        Self { shared, _watching: SharedScope::open(&Reporter) }
    }

    pub(super) fn contains(&self, holder: &Holder) -> bool {
        holder.has_serial() && self.shared.state.lock().holders.contains(&holder.serial())
    }

    /// Adds holders, by serial number, that the recorded function has computed from the parameters. Unlike a shared
    /// parameter, they make `Tensor::is_private_to_another_tape` true on other threads.
    pub(super) fn extend(&self, holders: impl IntoIterator<Item = u64>) {
        let mut state = self.shared.state.lock();
        for holder in holders {
            state.holders.insert(holder);
            state.private.insert(holder);
        }
    }

    pub(super) fn take_foreign_writes(&self) -> Vec<ForeignWrite> {
        std::mem::take(&mut self.shared.state.lock().foreign_writes)
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        OPEN.write().retain(|other| !Arc::ptr_eq(other, &self.shared));
    }
}

impl Tensor {
    /// Whether this tensor derives from a result of the function that another thread's open tape is recording, so that
    /// exporting its values would lose a gradient. It is false for parameters that threads share, and for what other
    /// threads compute from those alone.
    pub fn is_private_to_another_tape(&self) -> bool {
        let holder = self.differentiable_holder().filter(|holder| holder.has_serial());
        let Some(serial) = holder.map(Holder::serial) else { return false };
        let own = thread::current().id();
        OPEN.read().iter().any(|it| it.owner != own && it.state.lock().private.contains(&serial))
    }

    /// Tells other threads' tapes that this tensor shares memory with `source` under another holder, as a DLPack import
    /// can. If `source` depends on a tape's parameters, a gradient that reaches this tensor is then an error.
    pub fn report_as_alias_of(&self, source: &Self) {
        let (Some(alias), Some(source)) = (self.differentiable_holder(), source.holder()) else {
            return;
        };
        let (own, alias, source) = (thread::current().id(), alias.serial(), source.serial());
        for tape in OPEN.read().iter().filter(|tape| tape.owner != own) {
            let mut state = tape.state.lock();
            if state.holders.contains(&source) && state.holders.insert(alias) {
                state.foreign_writes.push(ForeignWrite { op: "from_dlpack", holders: vec![alias] });
            }
        }
    }
}

/// The interceptor that tells other threads' tapes what this thread has computed from their parameters and results.
struct Reporter;

impl Interceptor for Reporter {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        report_step(call.op.name(), &call.inputs(), &|| next(call))
    }

    fn composite(
        &self,
        step: &Composite<'_>,
        next: Next<'_, Groups<Tensor>>,
    ) -> Result<Groups<Tensor>> {
        report_step(step.name, step.inputs, next)
    }

    fn copy(
        &self,
        source: &Tensor,
        _: (Place, DType, &[isize]),
        next: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        next().inspect(|copy| report_copy(&(source, copy)))
    }

    fn write(&self, pairs: &[(&Tensor, &Tensor)], next: Next<'_, ()>) -> Result<()> {
        next().map(|()| pairs.iter().for_each(report_copy))
    }

    fn on_replay(&self, reads: &[&Holder], writes: &[&Holder]) {
        report("graph", reads.iter().copied(), writes.iter().copied());
    }
}

fn report_step(
    op: &'static str,
    inputs: &[Group<&Tensor>],
    run: Next<'_, Groups<Tensor>>,
) -> Result<Groups<Tensor>> {
    let inputs = || inputs.iter().flat_map(Group::items).copied();
    let reads = || inputs().filter_map(Tensor::differentiable_holder);
    // A holder gets a serial number when a tape tracks it, so a call whose inputs have none concerns no tape.
    if !reads().any(Holder::has_serial) {
        return run();
    }
    let (versions, results) = (Versions::of(inputs()), run()?);
    let written =
        results.iter().flat_map(Group::items).filter(|it| !versions.is_only_viewed_by(it));
    report(op, reads(), written.filter_map(Tensor::differentiable_holder));
    Ok(results)
}

fn report_copy((source, target): &(&Tensor, &Tensor)) {
    report("copy", source.differentiable_holder(), target.differentiable_holder());
}

/// Tells the tapes of other threads that `op` has just computed `writes` from `reads`.
fn report<'a>(
    op: &'static str,
    reads: impl IntoIterator<Item = &'a Holder>,
    writes: impl IntoIterator<Item = &'a Holder>,
) {
    let writes: SmallVec<[_; 4]> = writes.into_iter().collect();
    let used = reads.into_iter().chain(writes.iter().copied()).filter(|it| it.has_serial());
    let used: SmallVec<[_; 4]> = used.map(Holder::serial).collect();
    if used.is_empty() || writes.is_empty() {
        return;
    }
    let own = thread::current().id();
    for tape in OPEN.read().iter().filter(|tape| tape.owner != own) {
        let mut state = tape.state.lock();
        if used.iter().any(|holder| state.holders.contains(holder)) {
            let holders: Vec<_> = writes.iter().map(|holder| holder.serial()).collect();
            state.holders.extend(&holders);
            if used.iter().any(|holder| state.private.contains(holder)) {
                state.private.extend(&holders);
            }
            state.foreign_writes.push(ForeignWrite { op, holders });
        }
    }
}
