//! The memory of `sim`, and running host code on it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::races::{Access, Clock, Race, Shadow};
use super::{Sim, State};
use crate::device::{self, HostCode};
use crate::memory::{CacheLine, DisjointBorrows, Loan};
use crate::place::Place;

/// The bytes of an allocation. The lock keeps a race in the simulated program from being a real data race.
type Bytes = Arc<Mutex<Box<[CacheLine]>>>;

pub(super) type Span<'a> = device::Span<'a, SimMemory>;

/// One allocation of a [`Sim`].
pub struct SimMemory {
    pub(super) place: Place,
    bytes: Bytes,
    size: usize,
    shadow: Mutex<Shadow>,
    device: Arc<Mutex<State>>,
}

impl SimMemory {
    /// Allocates `size` bytes. Returns `None` if the device or the host has no room.
    pub(super) fn new(device: &Sim, size: usize) -> Option<Self> {
        let mut state = device.state.lock();
        let used = state.memory_used.checked_add(size)?;
        if state.memory_size.is_some_and(|limit| used > limit) {
            return None;
        }
        let lines = bytemuck::try_zeroed_slice_box(size.div_ceil(size_of::<CacheLine>())).ok()?;
        state.memory_used = used;
        let (bytes, shadow) = (Arc::new(Mutex::new(lines)), Mutex::default());
        Some(Self { place: device.place, bytes, size, shadow, device: Arc::clone(&device.state) })
    }

    /// Records `access`. Returns a race if it conflicts with an earlier access that `clock` does not order before it.
    pub(super) fn add_access(&self, access: Access, clock: &Clock) -> Option<Race> {
        let rival = self.shadow.lock().add(access.clone(), clock)?;
        Some(self.report(&rival, access.to_string()))
    }

    fn report(&self, first: &Access, second: String) -> Race {
        let race = Race { place: self.place, first: first.to_string(), second };
        self.device.lock().races.push(race.clone());
        race
    }
}

impl Drop for SimMemory {
    fn drop(&mut self) {
        if let Some(access) = self.shadow.get_mut().unfinished().cloned() {
            self.report(&access, "the host frees them".to_owned());
        }
        self.device.lock().memory_used -= self.size;
    }
}

impl fmt::Debug for SimMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on {}", self.size, self.place)
    }
}

/// The byte ranges that a kernel or copy reads and writes. It keeps their memory alive while the work is queued.
pub(super) struct Operands {
    reads: Vec<(Bytes, Range<usize>)>,
    writes: Vec<(Bytes, Range<usize>)>,
}

impl Operands {
    /// Returns `None` if a span is out of bounds, or if one that is written overlaps another.
    pub(super) fn new(reads: &[Span<'_>], writes: &[Span<'_>]) -> Option<Self> {
        let all = || reads.iter().chain(writes);
        let is_inside = |it: &Span<'_>| (it.range.start..=it.memory.size).contains(&it.range.end);
        let is_alone = |span: &Span<'_>| {
            let overlaps = |other: &&Span<'_>| {
                std::ptr::eq(other.memory, span.memory)
                    && other.range.start < span.range.end
                    && span.range.start < other.range.end
            };
            all().filter(overlaps).count() <= 1
        };
        let own = |spans: &[Span<'_>]| {
            spans.iter().map(|span| (Arc::clone(&span.memory.bytes), span.range.clone())).collect()
        };
        (all().all(is_inside) && writes.iter().all(is_alone))
            .then(|| Self { reads: own(reads), writes: own(writes) })
    }

    pub(super) fn run(self, code: HostCode) {
        let id = |bytes: &Bytes| Arc::as_ptr(bytes).addr();
        let mut all: Vec<_> = self.reads.iter().chain(&self.writes).map(|span| &span.0).collect();
        all.sort_unstable_by_key(|bytes| id(bytes));
        all.dedup_by_key(|bytes| id(bytes));
        // Locking in address order keeps even racing work from deadlocking.
        let mut guards: Vec<_> = all.into_iter().map(|bytes| (id(bytes), bytes.lock())).collect();
        let lent = guards.iter_mut().map(|(id, lines)| (*id, bytemuck::cast_slice_mut(lines)));
        let mut loans: Vec<_> = lent.map(|(id, bytes)| (id, Loan::Exclusive(bytes))).collect();

        let [reads, writes] = [&self.reads, &self.writes]
            .map(|spans| spans.iter().map(|(bytes, range)| (id(bytes), range.clone())));
        let mut borrows = DisjointBorrows::new(&mut loans, writes.clone());
        let reads: Vec<_> = reads.map(|(id, range)| borrows.read(id, range)).collect();
        code(&reads, &mut writes.map(|(id, range)| borrows.write(id, range)).collect::<Vec<_>>());
    }
}
