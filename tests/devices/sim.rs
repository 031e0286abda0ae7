//! The controls of `sim`, and its race detector on programs that are ordered by hand.

use std::ops::Range;
use std::time::{Duration, Instant};

use opwright::device::{Device, Span};
use opwright::prelude::*;
use opwright::sim::{Sim, SimMemory, SimStream, Step};
use opwright::{device::Stream, ops};

use crate::support::*;

const READ: bool = false;
const WRITE: bool = true;

/// A copy between `memory` and an allocation that only this call uses.
fn access(
    sim: &Sim,
    stream: &SimStream,
    memory: &SimMemory,
    range: Range<usize>,
    writes: bool,
) -> Result<()> {
    let spare =
        Span { memory: &*Box::leak(Box::new(sim.allocate(16)?.unwrap())), range: 0..range.len() };
    let span = Span { memory, range };
    if writes { sim.copy(stream, spare, span) } else { sim.copy(stream, span, spare) }
}

#[test]
fn two_accesses_race_if_they_overlap_one_writes_and_nothing_orders_them() -> Result<()> {
    type Order = fn(&Sim, [&SimStream; 3]) -> Result<()>;
    let through_a_third: Order =
        |sim, [a, b, c]| sim.wait(c, &sim.record(a)?).and_then(|()| sim.wait(b, &sim.record(c)?));
    let orders: [(Order, bool); 5] = [
        (|_, _| Ok(()), false),
        (|sim, [a, b, _]| sim.wait(a, &sim.record(b)?), false),
        (|sim, [a, b, _]| sim.wait(b, &sim.record(a)?), true),
        (through_a_third, true),
        (|sim, [a, ..]| sim.synchronize(&sim.record(a)?), true),
    ];
    let (sim, _) = fresh();
    let [a, b, c] = [sim.create_stream()?, sim.create_stream()?, sim.create_stream()?];
    for (order, is_ordered) in orders {
        for (first, second) in [(READ, READ), (READ, WRITE), (WRITE, READ), (WRITE, WRITE)] {
            for (range, overlaps) in [(7..9, true), (8..16, false)] {
                let (memory, races) = (sim.allocate(16)?.unwrap(), sim.races().len());
                access(sim, &a, &memory, 0..8, first)?;
                order(sim, [&a, &b, &c])?;
                let outcome = access(sim, &b, &memory, range, second);
                let expected = overlaps && (first || second) && !is_ordered;
                assert_eq!(outcome.is_err(), expected);
                assert_eq!(sim.races().len() - races, usize::from(expected));
                sim.synchronize(&sim.record(&a)?)?;
                sim.synchronize(&sim.record(&b)?)?;
            }
        }
    }
    Ok(())
}

#[test]
fn freeing_memory_that_a_stream_may_use_is_a_race() -> Result<()> {
    let (sim, _) = fresh();
    let (stream, memory) = (sim.create_stream()?, sim.allocate(16)?.unwrap());
    assert_refused(access(sim, &stream, &memory, 8..17, READ), &["`copy` goes outside its memory"]);
    access(sim, &stream, &memory, 0..8, READ)?;
    drop(memory);
    assert!(sim.races()[0].to_string().ends_with("reads bytes 0..8, and the host frees them"));
    Ok(())
}

#[test]
fn a_missing_wait_is_reported_though_the_timing_hides_it() -> Result<()> {
    let (sim, place) = fresh();
    // It is kept, since the allocator would ask whether its block is free yet.
    let input = counting(&[2]).to(place)?;
    let x = ops::neg(&input)?;
    // Long enough for `neg` to have run, which the host never learns.
    std::thread::sleep(Duration::from_millis(20));
    sim.fail(Step::Wait, 0);
    assert_refused(Stream::new(place)?.scope(|| ops::abs(&x)), &["abs: a race on memory of"]);
    let race = &sim.races()[0];
    assert_eq!(race.first, format!("`neg` on {place} stream 0 writes bytes 0..8"));
    assert_eq!(race.second, format!("`abs` on {place} stream 1 reads bytes 0..8"));
    Ok(())
}

/// Only lower bounds, which no slow machine can break.
#[test]
fn delays_and_the_link_take_their_time() -> Result<()> {
    let time = |set: fn(&Sim)| {
        let ((sim, place), start) = (fresh(), Instant::now());
        set(sim);
        ops::neg(&counting(&[250]).to(place)?)?.to_vec::<f32>().map(|_| start.elapsed())
    };
    assert!(time(|sim| sim.set_delay(Duration::from_millis(10)))? >= Duration::from_millis(30));
    assert!(time(|sim| sim.set_link_speed(50_000))? >= Duration::from_millis(40));
    Ok(())
}
