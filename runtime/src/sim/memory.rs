//! The memory of `sim`, and running host code on it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::races::{Access, Clock, Race, Shadow};
use super::{Sim, State};
use crate::device::{HostCode, Span};
use crate::memory::CacheLine;
use crate::place::Place;

/// The lock keeps a race in the simulated program from being one in this process.
type Bytes = Arc<RwLock<Box<[CacheLine]>>>;

/// One allocation of a [`Sim`].
pub struct SimMemory {
    pub(super) place: Place,
    bytes: Bytes,
    size: usize,
    shadow: Mutex<Shadow>,
    device: Arc<Mutex<State>>,
}

impl SimMemory {
    /// `None` if the device or the host has no room.
    pub(super) fn new(device: &Sim, size: usize) -> Option<Self> {
        let mut state = device.state.lock();
        let used = state.memory_used.checked_add(size)?;
        if state.memory_size.is_some_and(|limit| used > limit) {
            return None;
        }
        let lines = bytemuck::try_zeroed_slice_box(size.div_ceil(size_of::<CacheLine>())).ok()?;
        state.memory_used = used;
        Some(Self {
            place: device.place,
            bytes: Arc::new(RwLock::new(lines)),
            size,
            shadow: Mutex::default(),
            device: Arc::clone(&device.state),
        })
    }

    /// Records `access`, and gives the race if it makes one.
    pub(super) fn watch(&self, access: Access, clock: &Clock) -> Option<Race> {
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

/// The spans of one piece of work, in a form that can wait in a stream.
pub(super) struct Operands {
    reads: Vec<(Bytes, Range<usize>)>,
    writes: Vec<(Bytes, Range<usize>)>,
}

impl Operands {
    /// `None` if a span is out of bounds, or an allocation that is written stands twice.
    pub(super) fn new(
        reads: &[Span<'_, SimMemory>],
        writes: &[Span<'_, SimMemory>],
    ) -> Option<Self> {
        let all = || reads.iter().chain(writes);
        let is_inside = |Span { memory, range }: &Span<'_, SimMemory>| {
            range.start <= range.end && range.end <= memory.size
        };
        let is_alone = |span: &Span<'_, SimMemory>| {
            all().filter(|other| std::ptr::eq(other.memory, span.memory)).count() == 1
        };
        let own = |spans: &[Span<'_, SimMemory>]| {
            spans.iter().map(|span| (Arc::clone(&span.memory.bytes), span.range.clone())).collect()
        };
        (all().all(is_inside) && writes.iter().all(is_alone))
            .then(|| Self { reads: own(reads), writes: own(writes) })
    }

    pub(super) fn run(self, code: HostCode) {
        // Racing work must not deadlock, so it takes all of its locks or none.
        let (reads, mut writes) = loop {
            let reads = self.reads.iter().map(|(bytes, range)| Some((bytes.try_read()?, range)));
            let writes = self.writes.iter().map(|(bytes, range)| Some((bytes.try_write()?, range)));
            match reads.collect::<Option<Vec<_>>>().zip(writes.collect::<Option<Vec<_>>>()) {
                Some(guards) => break guards,
                None => std::thread::yield_now(),
            }
        };
        let reads: Vec<&[u8]> = reads
            .iter()
            .map(|(lines, range)| &bytemuck::cast_slice(lines)[(*range).clone()])
            .collect();
        let mut writes: Vec<&mut [u8]> = (writes.iter_mut())
            .map(|(lines, range)| &mut bytemuck::cast_slice_mut(lines)[(*range).clone()])
            .collect();
        code(&reads, &mut writes);
    }
}
