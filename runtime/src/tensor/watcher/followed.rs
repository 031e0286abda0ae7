//! Which holders each open tape follows, kept where every thread can see it.
//!
//! A tape records the calls of one thread. When another thread computes from a holder that the tape follows, the
//! tape learns which holders that has written, and no more: it keeps nothing alive and refuses no call. So a
//! thread that serves or saves the weights runs as ever, and only a gradient that reaches its results is an error.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use crate::dtype::Family;
use crate::memory::Holder;
use crate::scope;
use crate::tensor::Tensor;

static OPEN: RwLock<Vec<Arc<Shared>>> = RwLock::new(Vec::new());
/// The length of `OPEN`, which a call can read without a lock. Whatever hands a thread a tape's tensor also
/// orders this count before it.
static OPEN_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static UNREPORTED: Cell<Option<()>> = const { Cell::new(None) };
}

/// The holders that depend on a tape's parameters, or have done so. Other threads add to them until it is dropped.
pub(crate) struct Followed(Arc<Shared>);

struct Shared {
    owner: ThreadId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Their serial numbers.
    holders: HashSet<u64>,
    /// Those of them that only the recorded function can have handed to another thread.
    private: HashSet<u64>,
    /// Those that the tape has not taken yet, in order.
    foreign_writes: Vec<ForeignWrite>,
}

/// A call by another thread that has used a followed holder.
pub(crate) struct ForeignWrite {
    pub(crate) op: &'static str,
    /// The serial numbers of the holders that it has written.
    pub(crate) holders: Vec<u64>,
}

impl Followed {
    pub(crate) fn open(holders: impl Iterator<Item = u64>) -> Self {
        let state = Mutex::new(State { holders: holders.collect(), ..State::default() });
        let shared = Arc::new(Shared { owner: thread::current().id(), state });
        OPEN.write().push(Arc::clone(&shared));
        OPEN_COUNT.fetch_add(1, Relaxed);
        Self(shared)
    }

    pub(crate) fn contains(&self, holder: u64) -> bool {
        self.0.state.lock().holders.contains(&holder)
    }

    /// Adds holders that the recorded function has made or written.
    pub(crate) fn extend(&self, holders: impl Iterator<Item = u64>) {
        let mut state = self.0.state.lock();
        for holder in holders {
            state.holders.insert(holder);
            state.private.insert(holder);
        }
    }

    pub(crate) fn take_foreign_writes(&self) -> Vec<ForeignWrite> {
        std::mem::take(&mut self.0.state.lock().foreign_writes)
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        OPEN.write().retain(|other| !Arc::ptr_eq(other, &self.0));
        OPEN_COUNT.fetch_sub(1, Relaxed);
    }
}

impl Tensor {
    /// Whether the tape of another thread follows it, and only the function which that records can have handed it out.
    /// That is not so for shared parameters, nor for what other threads compute from those alone.
    pub fn is_private_to_another_tape(&self) -> bool {
        let holder = self.differentiable_holder().filter(|holder| may_be_followed(holder));
        holder.is_some_and(|holder| {
            let (own, serial) = (thread::current().id(), holder.serial());
            OPEN.read()
                .iter()
                .any(|it| it.owner != own && it.state.lock().private.contains(&serial))
        })
    }

    /// Tells the tapes of other threads that it has bytes of `source` in another holder. If one follows `source`, a
    /// gradient that reaches what this thread computes from it is then an error.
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

    /// The holder of its values, if those can have a gradient.
    #[inline]
    pub(crate) fn differentiable_holder(&self) -> Option<&Holder> {
        self.value_part().holder().filter(|_| self.dtype().family() >= Family::Float)
    }
}

/// A quick test that rules out nearly all holders which no tape follows: a tape gives each of its own a serial
/// number.
#[inline(always)]
pub(crate) fn may_be_followed(holder: &Holder) -> bool {
    holder.has_serial() && OPEN_COUNT.load(Relaxed) > 0
}

/// Runs `body` without telling the tapes of other threads.
pub(super) fn unreported<R>(body: impl FnOnce() -> R) -> R {
    scope::with(&UNREPORTED, (), body)
}

/// Whether this thread is inside [`unreported`].
pub(crate) fn is_unreported() -> bool {
    UNREPORTED.get().is_some()
}

/// Tells the tapes of other threads that `op` has just computed `writes` from `reads`.
#[inline]
pub(crate) fn report<'a>(
    op: &'static str,
    reads: impl IntoIterator<Item = &'a Holder>,
    writes: impl IntoIterator<Item = &'a Holder>,
) {
    if OPEN_COUNT.load(Relaxed) == 0 || is_unreported() {
        return;
    }
    let writes: SmallVec<[_; 4]> = writes.into_iter().collect();
    let used = reads.into_iter().chain(writes.iter().copied()).filter(|it| it.has_serial());
    let used: SmallVec<[_; 4]> = used.map(Holder::serial).collect();
    if !used.is_empty() && !writes.is_empty() {
        note_foreign_write(op, &used, &writes);
    }
}

fn note_foreign_write(op: &'static str, used: &[u64], writes: &[&Holder]) {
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
