//! Ranks that are threads of one process.
//!
//! The threads meet only to hand each other tensors, on which work may still be queued. So a rank waits for the other
//! threads, and never for a device.

use std::collections::HashMap;
use std::sync::Arc;
use std::{mem, panic, thread};

use parking_lot::{Condvar, Mutex};

use super::{Collective, Communicator, Group, Pending, with_communicator};
use crate::dispatch::{Policy, accumulate};
use crate::error::{Error, Result};
use crate::intercept::{self, untracked};
use crate::tensor::Tensor;
use crate::{ensure, random};

struct Rendezvous {
    ranks: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    groups: HashMap<Group, Exchanges>,
    /// The ranks whose threads have finished, the earliest first.
    ended: Vec<usize>,
    /// For each waiting rank, its group and how many collectives that had finished when the rank arrived. If the count
    /// has grown since, the rank is about to wake, so the check for a deadlock does not take it for blocked.
    waiting: HashMap<usize, (Group, u64)>,
}

type Contribution = (Collective, Tensor);

/// The state of one group's exchanges. In each, the ranks' threads meet and hand each other a collective's inputs.
#[derive(Default)]
struct Exchanges {
    /// The inputs handed in so far for the group's next collective, each with its rank's position in the group.
    arrived: Vec<(usize, Contribution)>,
    last: Arc<[Contribution]>,
    count: u64,
}

struct Rank(usize, Arc<Rendezvous>);

/// Runs `body(rank)` on `ranks` threads, which are the ranks of its collectives, and gives their results in
/// order. Each draws its own random numbers. The error is that of the first rank to end with one.
pub fn on_threads<R: Send>(
    ranks: usize,
    body: impl Fn(usize) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let rendezvous =
        Arc::new(Rendezvous { ranks, state: Mutex::default(), changed: Condvar::new() });
    // Each rank gets its own random seed, so that its random numbers do not depend on how the threads are scheduled.
    let (policy, seeds) = (Policy::current(), random::draw());
    // If the caller is inside `untracked`, which hides its calls from all tapes, the new threads are hidden too.
    let is_untracked = intercept::is_untracked();
    let body = |rank| if is_untracked { untracked(|| body(rank)) } else { body(rank) };
    let results: Vec<_> = thread::scope(|scope| {
        let start = |rank: usize| {
            let (member, body) = (Arc::new(Rank(rank, Arc::clone(&rendezvous))), &body);
            thread::Builder::new().spawn_scoped(scope, move || {
                with_communicator(member, || {
                    policy.scope(|| random::with_seed(seeds.bits(rank)[0], || body(rank)))
                })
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
    let ended = mem::take(&mut rendezvous.state.lock().ended);
    let first_error = ended.iter().find_map(|&rank| results[rank].as_ref().err().cloned());
    first_error.map_or_else(|| results.into_iter().collect(), Err)
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.1.state.lock().ended.push(self.0);
        self.1.changed.notify_all();
    }
}

impl State {
    /// Returns an error message if `group` is deadlocked: a member has ended, or all running ranks are waiting.
    fn obstacle(&self, group: &Group, ranks: usize) -> Option<String> {
        if let Some(other) = self.ended.iter().find(|&&rank| group.position(rank).is_some()) {
            return Some(format!("rank {other} has ended without this collective"));
        }
        let stuck =
            self.waiting.values().filter(|(group, count)| self.groups[group].count == *count);
        (stuck.count() + self.ended.len() == ranks)
            .then(|| "the ranks wait for each other in different groups".into())
    }
}

impl Rank {
    /// Hands in this rank's input to a collective, waits for the rest of `group`, and returns all inputs in its order.
    fn exchange(&self, group: &Group, own: Contribution) -> Result<Arc<[Contribution]>> {
        let (Self(rank, rendezvous), position) = (self, group.own_position()?);
        let mut state = rendezvous.state.lock();
        let exchanges = state.groups.entry(group.clone()).or_default();
        let count = exchanges.count;
        exchanges.arrived.push((position, own));
        if exchanges.arrived.len() == group.size() {
            exchanges.arrived.sort_by_key(|it| it.0);
            exchanges.last = mem::take(&mut exchanges.arrived).into_iter().map(|it| it.1).collect();
            exchanges.count += 1;
            rendezvous.changed.notify_all();
        }
        state.waiting.insert(*rank, (group.clone(), count));
        let result = loop {
            if state.groups[group].count != count {
                break Ok(Arc::clone(&state.groups[group].last));
            }
            if let Some(obstacle) = state.obstacle(group, rendezvous.ranks) {
                let exchanges = state.groups.entry(group.clone()).or_default();
                exchanges.arrived.retain(|it| it.0 != position);
                break Err(Error::invalid(obstacle));
            }
            rendezvous.changed.wait(&mut state);
        };
        state.waiting.remove(rank);
        result
    }
}

impl Communicator for Rank {
    fn rank(&self) -> usize {
        self.0
    }

    fn ranks(&self) -> usize {
        self.1.ranks
    }

    fn start(&self, collective: Collective, group: &Group, x: Tensor) -> Result<Pending> {
        let (place, meta) = (x.known_holder().place(), collective.result(x.meta(), group.size())?);
        let (position, contributions) =
            (group.own_position()?, self.exchange(group, (collective, x))?);
        check_agreement(group, &contributions)?;

        let part = |(_, x): &Contribution| match collective {
            Collective::ReduceScatter | Collective::AllToAll => x.select(0, position),
            _ => Ok(x.clone()),
        };
        let parts = contributions.iter().map(part).collect::<Result<Vec<_>>>()?;
        if collective.sums() {
            let add = |sum: Tensor, it: &Tensor| accumulate(&sum, &it.moved(place)?)?.moved(place);
            return parts[1..].iter().try_fold(parts[0].moved(place)?, add).map(Pending::ready);
        }
        let result = Tensor::blank(place, meta)?;
        match collective {
            Collective::Broadcast(root) => result.copy_from(&parts[root])?,
            _ => (0..).zip(&parts).try_for_each(|(at, it)| result.select(0, at)?.copy_from(it))?,
        }
        Ok(Pending::ready(result))
    }
}

fn check_agreement(group: &Group, contributions: &[Contribution]) -> Result<()> {
    let (first, (expected, model)) = (group.ranks()[0], &contributions[0]);
    for (rank, (found, x)) in group.ranks().iter().zip(contributions) {
        if found != expected {
            let cause = format!("rank {first} makes {expected:?}, but rank {rank} makes {found:?}");
            return Err(Error::invalid(cause));
        }
        let are_alike = (x.dims(), x.dtype()) == (model.dims(), model.dtype());
        let (expected, found) = (model.meta(), x.meta());
        ensure!(are_alike, "x", "rank {first} has {expected:?}, but rank {rank} has {found:?}");
    }
    Ok(())
}
