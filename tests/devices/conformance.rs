//! The checks of a back end pass a sound one, and catch each fault that is planted in one.

use std::iter::zip;
use std::time::Duration;

use opwright::device::{self, Device, HostSpan, Span, Stream, place_of};
use opwright::prelude::*;
use opwright::sim::{Sim, SimEvent, SimMemory, SimStream};
use opwright::testing::{Failure, check_device, check_device_and_ops};

use crate::odd::ops;
use crate::support::*;

opwright::__private::ops_under_test!("odd");

const WAITS_FOR_NOTHING: u16 = 0;
const IS_ALWAYS_DONE: u16 = 1;
const IGNORES_OFFSETS: u16 = 2;
const HAS_NO_CLOCK: u16 = 3;
const IS_SOUND: u16 = 4;
const IS_LOST: u16 = 5;
const IGNORES_OFFSETS_AND_HAS_NO_CLOCK: u16 = 6;

/// A `sim` behind a driver that has the fault which its index names.
struct Flawed {
    sim: &'static Sim,
    fault: u16,
}

opwright::register_device!(Flawed);

impl Device for Flawed {
    const KIND: &'static str = "flawed";

    type Memory = SimMemory;
    type Stream = SimStream;
    type Event = SimEvent;

    fn count() -> u16 {
        0
    }

    fn open(fault: u16) -> Result<Self> {
        Ok(Self { sim: Sim::fresh()?, fault })
    }

    fn allocate(&self, bytes: usize) -> Result<Option<SimMemory>> {
        self.sim.allocate(bytes)
    }

    fn create_stream(&self) -> Result<SimStream> {
        self.sim.create_stream()
    }

    fn upload(&self, stream: &SimStream, from: HostSpan, to: Span<SimMemory>) -> Result<()> {
        self.sim.upload(stream, from, to)
    }

    fn download(&self, stream: &SimStream, from: Span<SimMemory>, to: HostSpan) -> Result<()> {
        self.sim.download(stream, from, to)
    }

    fn copy(
        &self,
        stream: &SimStream,
        mut from: Span<SimMemory>,
        to: Span<SimMemory>,
    ) -> Result<()> {
        if matches!(self.fault, IGNORES_OFFSETS | IGNORES_OFFSETS_AND_HAS_NO_CLOCK) {
            from.range = 0..from.range.len();
        }
        self.sim.copy(stream, from, to)
    }

    fn record(&self, stream: &SimStream) -> Result<SimEvent> {
        self.sim.record(stream)
    }

    fn wait(&self, stream: &SimStream, event: &SimEvent) -> Result<()> {
        if self.fault == WAITS_FOR_NOTHING { Ok(()) } else { self.sim.wait(stream, event) }
    }

    fn is_reached(&self, event: &SimEvent) -> Result<bool> {
        if self.fault == IS_LOST {
            return Err(Error::device(place_of::<Self>(IS_LOST), "it fell off the bus"));
        }
        Ok(self.fault == IS_ALWAYS_DONE || self.sim.is_reached(event)?)
    }

    fn synchronize(&self, event: &SimEvent) -> Result<()> {
        self.sim.synchronize(event)
    }

    fn elapsed(&self, start: &SimEvent, end: &SimEvent) -> Result<Duration> {
        match self.fault {
            HAS_NO_CLOCK | IGNORES_OFFSETS_AND_HAS_NO_CLOCK => Ok(Duration::ZERO),
            _ => self.sim.elapsed(start, end),
        }
    }
}

#[test]
fn sim_conforms() -> Result<(), Failure> {
    check_device(fresh().1)
}

#[test]
fn only_what_is_counted_is_present() {
    assert_eq!(device::present(), [NPU, place_of::<Sim>(0)]);
}

#[test]
fn each_planted_fault_is_caught() -> Result<(), Failure> {
    for (fault, words) in [
        (WAITS_FOR_NOTHING, "a stream waits for another's event"),
        (IS_ALWAYS_DONE, "flawed:1 fails"),
        (IGNORES_OFFSETS, "copies keep to their spans"),
        (HAS_NO_CLOCK, "events tell the time"),
    ] {
        let failure = check_device(place_of::<Flawed>(fault)).unwrap_err().to_string();
        assert!(failure.contains(words), "{failure}");
    }
    check_device(place_of::<Flawed>(IS_SOUND))
}

#[test]
fn every_check_that_a_device_fails_is_reported() {
    let place = place_of::<Flawed>(IGNORES_OFFSETS_AND_HAS_NO_CLOCK);
    let report = check_device(place).unwrap_err().to_string();
    assert_mentions(report, &["copies keep to their spans", "events tell the time"]);
}

#[kernel(implements = crate::odd::ops::stray, place = flawed, dtypes = [f32, f64])]
fn copies_nothing<T: Element>(
    launch: Launch<Flawed>,
    _x: OnDevice<In<T>>,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    launch.fill(0, &out)
}

#[test]
fn the_suite_goes_on_to_every_op_and_dtype_after_a_failure() {
    let under_test = [op_tests::stray::under_test, op_tests::square_coo::under_test];
    let place = place_of::<Flawed>(HAS_NO_CLOCK);
    let report = check_device_and_ops(place, &under_test).unwrap_err().to_string();
    let failures: Vec<_> = report.split("--- failure").skip(1).collect();
    let expected = ["events tell the time", "float64 kernel", "float32 kernel", "op `square_coo`"];
    let is_each_found = zip(&failures, expected).all(|(failure, words)| failure.contains(words));
    assert!(failures.len() == expected.len() && is_each_found, "{report}");
}

#[test]
fn a_lost_device_is_an_error_and_takes_no_more_work() -> Result<()> {
    let x = counting(&[2]).to(place_of::<Flawed>(IS_LOST))?;
    assert_refused(Stream::current(x.place()?)?.is_idle(), &["fell off the bus"]);
    assert_refused((0..100).try_for_each(|_| x.copy().map(drop)), &["fell off the bus"]);
    Ok(())
}

#[test]
fn a_generated_test_catches_a_kernel_on_the_wrong_stream() -> Result<()> {
    let stream = Stream::current(fresh().1)?;
    crate::odd::DEFAULT_STREAM.with(|default| default.set(stream.clone())).unwrap();
    let failure = op_tests::stray::under_test().test_on(stream.place()).unwrap_err().to_string();
    assert!(failure.contains("on the stream of its launch"), "{failure}");
    Ok(())
}

#[test]
fn a_generated_test_shows_the_repeats_that_a_kernel_forgets() {
    let failure = op_tests::square_coo::under_test().test().unwrap_err().to_string();
    assert_mentions(failure, &["repeated entries must be added up", "[6.0, -3.0]"]);
}
