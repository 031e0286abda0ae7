//! Who waits for what. A stalled stream turns any needless wait of the host into a hang.

use std::thread;

use opwright::device::{self, Stream};
use opwright::prelude::*;
use opwright::{ops, profile};

use crate::support::*;

#[test]
fn ops_and_copies_return_before_the_device_has_run_them() -> Result<()> {
    on_a_sim(|sim, place| {
        let (_, other) = fresh();
        let (stream, stall) = (Stream::current(place)?, stall(sim));
        let x = ops::add(&counting(&[2, 2]).to(place)?.t()?, &vector(&[1f64]).to("pinned")?)?;
        x.select(0, 0)?.fill(7)?;
        let results = [ops::matmul(&x, &x)?.to(other)?, ops::matmul(&x, &x)?.to("pinned")?];
        x.narrow(0, 0, 0)?.to("pinned")?;
        assert!(!stream.is_idle()?);
        drop(stall);
        results.iter().for_each(|result| assert_holds(result, &[63.0, 77.0, 22.0, 30.0]));
        device::synchronize(place)?;
        assert!(stream.is_idle()?);
        Ok(())
    })
}

#[test]
fn a_scope_sets_the_stream_of_one_device_on_one_thread() -> Result<()> {
    let ((_, place), (_, other)) = (fresh(), fresh());
    let (default, outer, inner) =
        (Stream::current(place)?, Stream::new(place)?, Stream::new(place)?);
    let current = |place: Place| Stream::current(place).unwrap();
    let others_default = current(other);
    outer.scope(|| {
        inner.scope(|| {
            assert_eq!((current(place), current(other)), (inner.clone(), others_default))
        });
        assert_eq!(current(place), outer);
        assert_eq!(thread::spawn(move || current(place)).join().unwrap(), default);
    });
    assert!(current(place) == default && default != outer && outer != inner);
    assert_refused(Stream::new("cpu"), &["cpu is not a device"]);
    Ok(())
}

#[test]
fn streams_wait_for_each_other_only_where_they_share_a_write() -> Result<()> {
    on_a_sim(|sim, place| {
        let (slow, fast) = (Stream::new(place)?, Stream::new(place)?);
        let (x, y) = (vector(&[1, 2]).to(place)?, vector(&[5, 5]).to(place)?);
        device::synchronize(place)?;
        let stall = sim.stall(&slow)?;

        let doubled = slow.scope(|| ops::add(&x, &x))?;
        assert_holds(&fast.scope(|| ops::add(&x, &y)?.to(Place::Cpu))?, &[6.0, 7.0]);
        assert_eq!(sim.take_traffic().waits, 0, "two reads need no order");

        // A write after a read, a read after a write, and a write after a write.
        let sum = fast.scope(|| ops::add_(&x, &y).and_then(|x| ops::add(&doubled, &x)))?;
        fast.scope(|| doubled.fill(0))?;
        assert_eq!(sim.traffic().waits, 1, "one wait orders all three");
        drop(stall);
        assert_holds(&ops::concat(&[&x, &sum, &doubled])?, &[6.0, 7.0, 8.0, 11.0, 0.0, 0.0]);
        Ok(())
    })
}

#[test]
fn the_consumer_of_an_upload_does_not_wait_for_the_next_upload() -> Result<()> {
    on_a_sim(|sim, place| {
        let copies = Stream::new(place)?;
        let first = copies.scope(|| vector(&[1]).to(place))?;
        let _stall = sim.stall(&copies)?;
        let _second = copies.scope(|| vector(&[2]).to(place))?;
        assert_holds(&ops::neg(&first)?, &[-1.0]);
        Ok(())
    })
}

#[test]
fn a_tensor_from_another_threads_stream_is_ordered() -> Result<()> {
    let (sim, place) = fresh();
    let producer = Stream::new(place)?;
    let stall = sim.stall(&producer)?;
    let made = thread::spawn(move || producer.scope(|| ops::neg(&vector(&[1, 2]).to(place)?)));
    let squared = ops::square(&made.join().unwrap()?)?;
    drop(stall);
    assert_holds(&squared, &[1.0, 4.0]);
    Ok(())
}

#[test]
fn a_host_write_to_pinned_memory_waits_for_its_upload() -> Result<()> {
    on_a_sim(|sim, place| {
        let (p, stall) = (vector(&[1, 2]).to("pinned")?, stall(sim));
        let uploaded = p.to(place)?;
        assert_holds(&ops::add(&p, &p)?, &[2.0, 4.0]);
        thread::scope(|scope| {
            let writer = scope.spawn(|| ops::add_(&p, &p));
            thread::sleep(std::time::Duration::from_millis(20));
            assert!(!writer.is_finished());
            drop(stall);
        });
        assert_eq!((uploaded.to_vec::<i32>()?, p.to_vec::<i32>()?), (vec![1, 2], vec![2, 4]));
        Ok(())
    })
}

#[test]
fn pageable_memory_may_be_written_as_soon_as_its_upload_is_queued() -> Result<()> {
    on_a_sim(|sim, place| {
        let (x, stall) = (counting(&[100]), stall(sim));
        let uploaded = x.to(place)?;
        x.fill(0)?;
        drop(stall);
        assert_holds(&uploaded, &numbers(&counting(&[100])));
        Ok(())
    })
}

#[test]
fn reading_a_download_waits_for_it() -> Result<()> {
    let (sim, place) = fresh();
    sim.set_delay(std::time::Duration::from_millis(10));
    let fetch = || ops::neg(&vector(&[1, 2]).to(place)?)?.to("pinned");
    assert_eq!(fetch()?.to_vec::<i32>()?, [-1, -2]);
    let (squared, profile) = profile::record(|| ops::square(&fetch()?));
    assert_eq!((squared?.to_vec::<i32>()?, profile.conversions()), (vec![1, 4], &[][..]));
    assert_eq!(fetch()?.to(NPU)?.to_vec::<i32>()?, [-1, -2]);
    Ok(())
}

#[test]
fn a_long_chain_on_two_streams_neither_overflows_nor_loses_a_step() -> Result<()> {
    let (_, place) = fresh();
    let (streams, one) = ([Stream::new(place)?, Stream::new(place)?], vector(&[1]).to(place)?);
    let mut total = one.clone();
    for step in 1..20_000 {
        total = streams[step / 1000 % 2].scope(|| ops::add(&total, &one))?;
    }
    assert_eq!(total.to_scalar::<i32>()?, 20_000);
    Ok(())
}

#[test]
fn a_thread_that_waits_to_read_does_not_hold_up_a_writer() -> Result<()> {
    on_a_sim(|sim, place| {
        let (x, stall) = (vector(&[1]).to(place)?, stall(sim));
        thread::scope(|scope| {
            let reader = scope.spawn(|| x.to("cpu"));
            while sim.traffic().downloaded_bytes == 0 {
                thread::yield_now();
            }
            ops::add_(&x, &x)?;
            drop(stall);
            assert_holds(&ops::concat(&[reader.join().unwrap()?, x.clone()])?, &[1.0, 2.0]);
            Ok(())
        })
    })
}
