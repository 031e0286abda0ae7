//! Ranks that are threads of one process.
//!
//! They meet only to hand each other tensors, on which work may still be queued. So a rank waits for
//! the other threads, and never for a device.

use std::collections::HashMap;
use std::sync::Arc;
use std::{mem, panic, thread};

use parking_lot::{Condvar, Mutex};

use super::{Collective, Communicator, Group, Pending, with_communicator};
use crate::dispatch::{Policy, accumulate};
use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::tensor::watcher::{followed, unwatched};
use crate::{ensure, random};

struct Meeting {
    ranks: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    tables: HashMap<Group, Table>,
    /// The ranks that will come to no more, in the order that they ended in.
    ended: Vec<usize>,
    /// For each rank that waits, the group, and how many exchanges that had had when it came.
    waiting: HashMap<usize, (Group, u64)>,
}

type Offer = (Collective, Tensor);

/// The exchanges of one group.
#[derive(Default)]
struct Table {
    /// What ranks have brought to the next, with their positions.
    brought: Vec<(usize, Offer)>,
    last: Arc<[Offer]>,
    count: u64,
}

struct Rank(usize, Arc<Meeting>);

/// Runs `body(rank)` on `ranks` threads, which are the ranks of its collectives, and gives their results in
/// order. Each draws its own random numbers. The error is that of the first rank to end with one.
pub fn on_threads<R: Send>(
    ranks: usize,
    body: impl Fn(usize) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let meeting = Arc::new(Meeting { ranks, state: Mutex::default(), changed: Condvar::new() });
    // Each rank draws from a seed of its own, so that timing does not decide who gets which numbers.
    let (policy, seeds) = (Policy::current(), random::draw());
    // Ranks that are started inside `untracked` are a part of it.
    let is_untracked = followed::is_unreported();
    let body = |rank| if is_untracked { unwatched(|| body(rank)) } else { body(rank) };
    let results: Vec<_> = thread::scope(|scope| {
        let start = |rank: usize| {
            let (member, body) = (Arc::new(Rank(rank, Arc::clone(&meeting))), &body);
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
    let first_error =
        meeting.state.lock().ended.iter().find_map(|&rank| results[rank].as_ref().err().cloned());
    first_error.map_or_else(|| results.into_iter().collect(), Err)
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.1.state.lock().ended.push(self.0);
        self.1.changed.notify_all();
    }
}

impl State {
    /// Why the next exchange of `group` will never happen, if that is so.
    fn obstacle(&self, group: &Group, ranks: usize) -> Option<String> {
        if let Some(other) = self.ended.iter().find(|&&rank| group.position(rank).is_some()) {
            return Some(format!("rank {other} has ended without this collective"));
        }
        let stuck =
            self.waiting.values().filter(|(group, count)| self.tables[group].count == *count);
        (stuck.count() + self.ended.len() == ranks)
            .then(|| "the ranks wait for each other in different groups".into())
    }
}

impl Rank {
    /// The offer of every rank of `group`.
    fn exchange(&self, group: &Group, own: Offer) -> Result<Arc<[Offer]>> {
        let (Self(rank, meeting), position) = (self, group.own_position()?);
        let mut state = meeting.state.lock();
        let table = state.tables.entry(group.clone()).or_default();
        let count = table.count;
        table.brought.push((position, own));
        if table.brought.len() == group.size() {
            table.brought.sort_by_key(|it| it.0);
            table.last = mem::take(&mut table.brought).into_iter().map(|it| it.1).collect();
            table.count += 1;
            meeting.changed.notify_all();
        }
        state.waiting.insert(*rank, (group.clone(), count));
        let result = loop {
            if state.tables[group].count != count {
                break Ok(Arc::clone(&state.tables[group].last));
            }
            if let Some(obstacle) = state.obstacle(group, meeting.ranks) {
                state
                    .tables
                    .get_mut(group)
                    .into_iter()
                    .for_each(|table| table.brought.retain(|it| it.0 != position));
                break Err(Error::invalid(obstacle));
            }
            meeting.changed.wait(&mut state);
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
        let (position, offers) = (group.own_position()?, self.exchange(group, (collective, x))?);
        check_agreement(group, &offers)?;

        let part = |(_, x): &Offer| match collective {
            Collective::ReduceScatter | Collective::AllToAll => x.select(0, position),
            _ => Ok(x.clone()),
        };
        let parts = offers.iter().map(part).collect::<Result<Vec<_>>>()?;
        if collective.sums() {
            let add = |total: Tensor, term: &Tensor| {
                accumulate(&total, &term.moved(place)?)?.moved(place)
            };
            return parts[1..].iter().try_fold(parts[0].moved(place)?, add).map(Pending::ready);
        }
        let result = Tensor::blank(place, meta)?;
        match collective {
            Collective::Broadcast(root) => result.copy_from(&parts[root])?,
            _ => (0..)
                .zip(&parts)
                .try_for_each(|(index, part)| result.select(0, index)?.copy_from(part))?,
        }
        Ok(Pending::ready(result))
    }
}

fn check_agreement(group: &Group, offers: &[Offer]) -> Result<()> {
    let (first, (expected, model)) = (group.ranks()[0], &offers[0]);
    for (rank, (found, x)) in group.ranks().iter().zip(offers) {
        if found != expected {
            return Err(Error::invalid(format!(
                "rank {first} makes {expected:?}, but rank {rank} makes {found:?}"
            )));
        }
        let are_alike = (x.dims(), x.dtype()) == (model.dims(), model.dtype());
        ensure!(
            are_alike,
            "x",
            "rank {first} has {:?}, but rank {rank} has {:?}",
            model.meta(),
            x.meta()
        );
    }
    Ok(())
}
