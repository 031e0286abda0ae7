//! Ranks that are threads of one process.
//!
//! They meet only to hand each other tensors, on which work may still be queued. So a rank waits for
//! the other threads, and never for a device.

use std::sync::Arc;
use std::{mem, panic, thread};

use parking_lot::{Condvar, Mutex};

use super::{CURRENT, Communicator};
use crate::dispatch::{Policy, accumulate};
use crate::error::{Error, Result};
use crate::random;
use crate::tensor::Tensor;

#[derive(Default)]
struct Meeting {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// What each rank has brought to the next exchange.
    brought: Vec<Option<Tensor>>,
    /// The last exchange, and how many there have been.
    last: (Arc<[Tensor]>, u64),
    /// The first rank that will come to no more.
    left: Option<usize>,
}

struct Rank(usize, Arc<Meeting>);

/// Runs `body(rank)` for each of `ranks`, which are a group. The error is that of the rank that ended first.
pub(crate) fn on_threads<R: Send>(
    ranks: usize,
    body: impl Fn(usize) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let meeting = Arc::new(Meeting::default());
    meeting.state.lock().brought.resize(ranks, None);
    // Each rank draws from a seed of its own, so that timing does not decide who gets which numbers.
    let (policy, seeds) = (Policy::current(), random::draw());
    let mut results: Vec<_> = thread::scope(|scope| {
        let start = |rank: usize| {
            let (member, body) = (Rank(rank, Arc::clone(&meeting)), &body);
            thread::Builder::new().spawn_scoped(scope, move || {
                let _membership = Membership::of(member);
                policy.scope(|| random::with_seed(seeds.bits(rank)[0], || body(rank)))
            })
        };
        let threads: Vec<_> = (0..ranks).map(start).collect();
        let finish = |thread: std::io::Result<thread::ScopedJoinHandle<'_, _>>| {
            let thread = thread
                .map_err(|error| Error::unsupported(format!("cannot start a thread: {error}")))?;
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        };
        threads.into_iter().map(finish).collect()
    });
    match meeting.state.lock().left {
        Some(first) if results[first].is_err() => results.swap_remove(first).map(|_| Vec::new()),
        _ => results.into_iter().collect(),
    }
}

/// Makes a rank the thread's, for as long as it lives.
struct Membership;

impl Membership {
    fn of(rank: Rank) -> Self {
        CURRENT.set(Some(Arc::new(rank)));
        Self
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        CURRENT.set(None);
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.1.state.lock().left.get_or_insert(self.0);
        self.1.changed.notify_all();
    }
}

impl Rank {
    /// The tensor of every rank.
    fn exchange(&self, own: Tensor) -> Result<Arc<[Tensor]>> {
        let Self(rank, meeting) = self;
        let mut state = meeting.state.lock();
        let (count, ranks) = (state.last.1, state.brought.len());
        state.brought[*rank] = Some(own);
        if state.brought.iter().all(Option::is_some) {
            state.last = (
                mem::replace(&mut state.brought, vec![None; ranks]).into_iter().flatten().collect(),
                count + 1,
            );
            meeting.changed.notify_all();
        }
        meeting
            .changed
            .wait_while(&mut state, |state| state.last.1 == count && state.left.is_none());
        match state.left {
            Some(other) if state.last.1 == count => {
                Err(Error::invalid(format!("rank {other} has ended without this collective")))
            }
            _ => Ok(Arc::clone(&state.last.0)),
        }
    }
}

impl Communicator for Rank {
    fn all_reduce(&self, term: Tensor) -> Result<Tensor> {
        let place = term.known_holder().place();
        let terms = self.exchange(term)?;
        let (first, form) = (&terms[0], |term: &Tensor| (term.dims().to_vec(), term.dtype()));
        if let Some(rank) = terms.iter().position(|term| form(term) != form(first)) {
            let message = format!(
                "rank 0 has {:?}, but rank {rank} has {:?}",
                first.meta(),
                terms[rank].meta()
            );
            return Err(Error::invalid_argument("x", message));
        }
        let add =
            |total: Tensor, term: &Tensor| accumulate(&total, &term.moved(place)?)?.moved(place);
        Policy::PERMISSIVE.scope(|| terms[1..].iter().try_fold(first.moved(place)?, add))
    }
}
