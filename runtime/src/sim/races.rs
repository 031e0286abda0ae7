//! The race detector. It judges work as it is queued, by vector clocks, so timing plays no part.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use parking_lot::Mutex;

use crate::place::Place;

/// The work that the host knows to be done. Whatever the host queues from then on comes after it, on any device.
pub(super) static SEEN_BY_HOST: Mutex<Clock> = Mutex::new(Clock(BTreeMap::new()));

/// Identifies a stream: the index of its device, and its index among that device's streams.
pub(super) type StreamId = (u16, usize);

/// A vector clock: for each stream, how many pieces of its work are ordered before some moment.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(BTreeMap<StreamId, u64>);

impl Clock {
    /// Counts one more piece of work on `stream`, and gives its number.
    pub(super) fn tick(&mut self, stream: StreamId) -> u64 {
        let count = self.0.entry(stream).or_default();
        *count += 1;
        *count
    }

    pub(super) fn join(&mut self, other: &Self) {
        for (&stream, &count) in &other.0 {
            let own = self.0.entry(stream).or_default();
            *own = count.max(*own);
        }
    }

    fn covers(&self, access: &Access) -> bool {
        self.0.get(&access.stream).is_some_and(|&count| count >= access.number)
    }
}

/// A read or write of a range of one allocation, by the kernel or copy that is number `number` on `stream`.
#[derive(Clone, Debug)]
pub(super) struct Access {
    pub(super) what: &'static str,
    pub(super) stream: StreamId,
    pub(super) number: u64,
    pub(super) range: Range<usize>,
    pub(super) writes: bool,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, stream: (device, stream), range, .. } = self;
        let verb = if self.writes { "writes" } else { "reads" };
        write!(f, "`{what}` on sim:{device} stream {stream} {verb} bytes {range:?}")
    }
}

/// Two uses of the same memory, one of them a write, that nothing puts in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Race {
    /// The place of the memory that both use.
    pub place: Place,
    /// The use that was queued first.
    pub first: String,
    /// The use that was queued second.
    pub second: String,
}

impl fmt::Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a race on memory of {}: {}, and {}", self.place, self.first, self.second)
    }
}

/// The accesses to one allocation that a later one could still race with.
#[derive(Debug, Default)]
pub(super) struct Shadow(Vec<Access>);

impl Shadow {
    /// Records `new`, which is ordered after the work that `clock` counts. Returns an access that it races with.
    pub(super) fn add(&mut self, new: Access, clock: &Clock) -> Option<Access> {
        self.forget_finished();
        let overlaps =
            |old: &Access| old.range.start < new.range.end && new.range.start < old.range.end;
        let conflicts = |old: &&Access| (old.writes || new.writes) && overlaps(old);
        let rival = self.0.iter().filter(conflicts).find(|old| !clock.covers(old)).cloned();
        // The new access supersedes an old one that is ordered before it and lies within its bytes, since whatever
        // would race with the old one races with the new one too. A read does not supersede a write.
        self.0.retain(|old| {
            let is_inside = new.range.start <= old.range.start && old.range.end <= new.range.end;
            !(is_inside && new.writes >= old.writes && clock.covers(old))
        });
        self.0.push(new);
        rival
    }

    /// Returns an access that the host does not know to be done. If there is one, freeing the memory now is a race.
    pub(super) fn unfinished(&mut self) -> Option<&Access> {
        self.forget_finished();
        self.0.first()
    }

    fn forget_finished(&mut self) {
        let seen = SEEN_BY_HOST.lock();
        self.0.retain(|access| !seen.covers(access));
    }
}
