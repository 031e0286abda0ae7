//! The trait for a transport of collectives between ranks, such as MPI, and which transport this thread uses.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{Collective, Group};
use crate::dispatch::forget_resolved_calls;
use crate::ensure;
use crate::error::{Error, Result};
use crate::memory::computing_results;
use crate::meta::Meta;
use crate::tensor::Tensor;

/// One rank's connection to the others, over which it makes collectives: MPI, say, or memory that threads share.
pub trait Communicator: Send + Sync {
    /// The number of this rank.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn ranks(&self) -> usize;

    /// This rank's number among those on its machine. By default all ranks are on one.
    fn local_rank(&self) -> usize {
        self.rank()
    }

    /// Starts this rank's part in a collective. `group` has this rank and at least one other. `x` is contiguous, has a
    /// valid shape for the collective, and nothing else uses it. The result is a new tensor with the same place as `x`.
    ///
    /// Every rank gets an error if the ranks disagree on the collective, shape or dtype, or if a rank has ended.
    fn start(&self, collective: Collective, group: &Group, x: Tensor) -> Result<Pending>;
}

/// The result of a collective that may still be going on.
#[must_use]
pub struct Pending(Box<dyn FnOnce() -> Result<Tensor>>);

impl Pending {
    /// Wraps `wait`, which blocks until it has the result tensor. The work that fills that tensor may still be queued.
    pub fn new(wait: impl FnOnce() -> Result<Tensor> + 'static) -> Self {
        Self(Box::new(wait))
    }

    /// Wraps the result of a collective that has already finished.
    pub fn ready(result: Tensor) -> Self {
        Self::new(|| Ok(result))
    }

    /// Blocks until the collective's result is available, and returns it.
    pub fn wait(self) -> Result<Tensor> {
        self.0()
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Communicator>>> = const { RefCell::new(None) };
}

/// Runs `body` with `communicator` as this thread's, which gives the thread its rank and carries its collectives.
pub fn with_communicator<R>(communicator: Arc<dyn Communicator>, body: impl FnOnce() -> R) -> R {
    struct Restore(Option<Arc<dyn Communicator>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
            forget_resolved_calls();
        }
    }

    let _restore = Restore(CURRENT.replace(Some(communicator)));
    // Empty the dispatch cache: its output shapes may depend on the rank or the number of ranks, which just changed.
    forget_resolved_calls();
    body()
}

/// This thread's communicator, if it has one.
pub fn current() -> Option<Arc<dyn Communicator>> {
    CURRENT.with_borrow(Clone::clone)
}

/// This thread's rank, counted from 0.
pub fn rank() -> usize {
    CURRENT.with_borrow(|current| current.as_ref().map_or(0, |it| it.rank()))
}

/// This thread's number among the ranks on its machine, counted from 0. It tells a rank which GPU is its own.
pub fn local_rank() -> usize {
    CURRENT.with_borrow(|current| current.as_ref().map_or(0, |it| it.local_rank()))
}

/// How many ranks there are.
pub fn ranks() -> usize {
    CURRENT.with_borrow(|current| current.as_ref().map_or(1, |it| it.ranks()))
}

impl Group {
    /// The group of all ranks.
    pub fn all() -> Self {
        Self::of_distinct(0..ranks())
    }

    /// This rank's position in the group. It is an error if the rank is not in it, or a member does not exist.
    pub(super) fn own_position(&self) -> Result<usize> {
        let (count, members) = (ranks(), self.ranks());
        let exist = members.iter().all(|&member| member < count);
        ensure!(exist, "ranks", "there are {count} ranks, so not all of {members:?}");
        self.position_of("ranks", rank())
    }

    /// The position of `rank` in the group. If it is no member, the error blames `argument`.
    pub(super) fn position_of(&self, argument: &'static str, rank: usize) -> Result<usize> {
        let cause = || format!("rank {rank} is not among {:?}", self.ranks());
        self.position(rank).ok_or_else(|| Error::invalid_argument(argument, cause()))
    }
}

/// Calls [`Communicator::start`] on this thread's communicator. A group of one rank has nothing to exchange, so its
/// result is just `x`, reshaped as the collective requires.
pub(crate) fn start(collective: Collective, group: &Group, x: Tensor) -> Result<Pending> {
    group.own_position()?;
    let result = collective.result(x.meta(), group.size())?;
    match current().filter(|_| group.size() > 1) {
        Some(communicator) => computing_results(|| communicator.start(collective, group, x)),
        None => x.reshape(result.dims()).map(Pending::ready),
    }
}

/// Hashes a collective's kind, shape and dtype to a positive number, which ranks compare to check that they agree.
pub(crate) fn signature(collective: Collective, x: &Meta) -> i64 {
    let digest = Sha256::digest(format!("{collective:?} {:?} {}", x.dims(), x.dtype()));
    digest.iter().take(7).fold(1, |number, &byte| number << 8 | i64::from(byte))
}

/// The error for when this rank makes `collective` on a tensor like `x`, but another rank makes a different call.
pub(crate) fn disagreement(collective: Collective, x: &Meta) -> Error {
    Error::invalid(format!(
        "rank {} makes {collective:?} on {x:?}, but another rank makes another call, or has ended",
        rank()
    ))
}
