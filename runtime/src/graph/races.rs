//! The race checker for a plan's streams and memory. It shares no logic with the passes that planned them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::passes::StreamName;
use super::steps::{Access, Memory, Step};
use crate::error::{Error, Result};
use crate::place::Place;

/// Checks a plan's `steps` for races: that its streams and events order every two uses of the same bytes if one of them
/// writes; that no value is overwritten while it is needed; and that each mark of control flow is ordered against all
/// streams. Every compiled plan has passed this check.
pub fn check_races(steps: &[Step]) -> Result<()> {
    let mut checker = Checker { steps, order: Order::default(), memories: HashMap::new() };
    (0..steps.len()).try_for_each(|index| checker.check(index)).map_err(Error::faulty)
}

struct Checker<'a> {
    steps: &'a [Step],
    order: Order,
    /// The last accesses to each block of memory. The key is a place with `None` for that place's arena, and a place
    /// with a buffer's number for a buffer outside the arenas.
    memories: HashMap<(Place, Option<usize>), Shadow>,
}

/// The vector clock of a step or an event: for each stream, the index of its last step that is sure to be done by then.
type Clock = HashMap<StreamName, usize>;

#[derive(Default)]
struct Order {
    clocks: HashMap<StreamName, Clock>,
    events: HashMap<usize, Clock>,
    last_mark: Option<usize>,
}

/// For each byte range of one arena or tensor, keyed by its start: the last step that wrote it, and the reads since.
#[derive(Default)]
struct Shadow(BTreeMap<usize, Cell>);

#[derive(Clone)]
struct Cell {
    end: usize,
    value: usize,
    write: Option<usize>,
    reads: Vec<usize>,
}

impl Checker<'_> {
    fn check(&mut self, index: usize) -> Result<(), String> {
        let (steps, step) = (self.steps, &self.steps[index]);
        let name = |index: usize| format!("step {index}, `{}`", steps[index].name);
        let unordered =
            |earlier| format!("nothing orders {}, before {}", name(earlier), name(index));
        let clock = self.order.advance(index, step).map_err(|event| {
            format!("{}, waits for event {event} before it is recorded", name(index))
        })?;
        // Whether this step is ordered after step `earlier`. It is if either is a host step: those run in list order.
        let is_after = |earlier: usize| match (steps[earlier].stream, step.stream) {
            (Some(stream), Some(_)) => clock.get(&stream) >= Some(&earlier),
            _ => true,
        };

        let reads = step.reads.iter().map(|it| (it, false));
        for (access, is_written) in reads.chain(step.writes.iter().map(|it| (it, true))) {
            let Access { value, place, memory, .. } = *access;
            if access.meta.numel() == 0 {
                continue;
            }
            let key = (place, (memory != Memory::Arena).then_some(value));
            let shadow = self.memories.entry(key).or_default();
            for cell in shadow.starts(&access.bytes).iter().map(|start| &shadow.0[start]) {
                let mut rivals = cell.write.iter().chain(cell.reads.iter().filter(|_| is_written));
                if let Some(&rival) = rivals.find(|&&rival| !place.is_host() && !is_after(rival)) {
                    let cause = unordered(rival);
                    return Err(format!("a race on value {value} on {place}: {cause}"));
                }
                if let Some(writer) = cell.write.filter(|_| !is_written && cell.value != value) {
                    let (reader, writer) = (name(index), name(writer));
                    return Err(format!(
                        "{reader}, reads value {value}, which {writer}, has overwritten"
                    ));
                }
            }
            shadow.note(access, index, is_written, |other| steps[other].stream == step.stream);
        }

        let tails =
            self.order.clocks.iter().filter(|_| step.is_mark).map(|(stream, clock)| clock[stream]);
        let required = self.order.last_mark.into_iter().chain(tails);
        if let Some(earlier) = required.filter(|&earlier| !is_after(earlier)).min() {
            return Err(format!("a race: {}", unordered(earlier)));
        }
        self.order.last_mark = step.is_mark.then_some(index).or(self.order.last_mark);
        Ok(())
    }
}

impl Order {
    /// Applies the event waits of step `index` to its stream's vector clock, and returns that clock. The error is the
    /// number of an event that the step waits for before it is recorded.
    fn advance(&mut self, index: usize, step: &Step) -> Result<Clock, usize> {
        let Some(stream) = step.stream else { return Ok(Clock::new()) };
        let clock = self.clocks.entry(stream).or_default();
        for event in &step.waits {
            for (&other, &reached) in self.events.get(event).ok_or(*event)? {
                clock.entry(other).and_modify(|own| *own = reached.max(*own)).or_insert(reached);
            }
        }
        clock.insert(stream, index);
        self.events.extend(step.record.map(|event| (event, clock.clone())));
        Ok(clock.clone())
    }
}

impl Shadow {
    /// The start offsets of the tracked byte ranges that overlap `bytes`.
    fn starts(&self, bytes: &Range<usize>) -> Vec<usize> {
        let before_end = self.0.range(..bytes.end).rev();
        before_end.take_while(|(_, cell)| cell.end > bytes.start).map(|it| *it.0).collect()
    }

    /// Notes that `step` reads or writes the bytes of `access`. A read supersedes earlier reads on the same stream.
    fn note(
        &mut self,
        access: &Access,
        step: usize,
        is_written: bool,
        shares_stream: impl Fn(usize) -> bool,
    ) {
        let Range { start, end } = access.bytes;
        let new_cell = |write| Cell { end, value: access.value, write, reads: Vec::new() };
        if !is_written {
            let cell = self.0.entry(start).or_insert_with(|| new_cell(None));
            cell.reads.retain(|&other| !shares_stream(other));
            return cell.reads.push(step);
        }
        for old_start in self.starts(&access.bytes) {
            let old = self.0.remove(&old_start).expect("it was just found");
            self.0.extend((old.end > end).then(|| (end, old.clone())));
            self.0.extend((old_start < start).then_some((old_start, Cell { end: start, ..old })));
        }
        self.0.insert(start, new_cell(Some(step)));
    }
}
