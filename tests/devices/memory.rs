//! The allocators of devices and of pinned memory.

use std::thread;
use std::time::Duration;

use opwright::device::{self, Stream};
use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{Cause, ops};

use crate::support::*;

#[test]
fn a_block_is_not_reused_while_another_stream_reads_it() -> Result<()> {
    on_a_sim(|sim, place| {
        let (x, b) = (vector(&[1i64, 2]).to(place)?, Stream::new(place)?);
        let stall = sim.stall(&b)?;
        let copy = b.scope(|| x.copy())?;
        drop(x);
        let nines = ops::full::with().place(place).call(&[2], 9)?;
        assert_holds(&nines, &[9.0, 9.0]);
        drop(stall);
        assert_holds(&copy, &[1.0, 2.0]);
        Ok(())
    })
}

#[test]
fn one_stream_reuses_its_blocks_at_once() -> Result<()> {
    on_a_sim(|sim, place| {
        let (mut x, stall) = (counting(&[64]).to(place)?, stall(sim));
        for _ in 0..100 {
            x = ops::neg(&x)?;
        }
        assert_eq!(Allocator::of(place)?.statistics().system_allocations, 2);
        assert_eq!(sim.memory_used(), 512);
        drop(stall);
        assert_holds(&x, &numbers(&counting(&[64])));
        Ok(())
    })
}

#[test]
fn a_full_device_waits_for_its_cache_before_it_gives_an_error() -> Result<()> {
    on_a_sim(|sim, place| {
        sim.set_memory_size(4096);
        let (x, b) = (counting(&[512]).to(place)?, Stream::new(place)?);
        let stall = sim.stall(&b)?;
        let fetched = b.scope(|| x.to("pinned"))?;
        drop(x);

        let large = thread::spawn(move || counting(&[768]).to(place));
        thread::sleep(Duration::from_millis(20));
        assert!(!large.is_finished(), "the only room is in a block that a stream still reads");
        drop(stall);
        let large = large.join().unwrap()?;
        assert_holds(&fetched, &numbers(&counting(&[512])));

        let error = ops::neg(&large).unwrap_err();
        let message = format!("neg: out of memory on {place}: cannot allocate 3072 bytes");
        assert_eq!(error.to_string(), message);
        assert!(
            matches!(*error.cause(), Cause::OutOfMemory { place: at, bytes: 3072 } if at == place)
        );
        assert_holds(&ops::neg(&large.narrow(0, 1, 2)?)?, &[-1.0, -2.0]);
        Ok(())
    })
}

#[test]
fn the_cache_limit_frees_only_blocks_that_no_stream_uses() -> Result<()> {
    on_a_sim(|sim, place| {
        let (allocator, stall) = (Allocator::of(place)?, stall(sim));
        allocator.set_cache_limit(0);
        drop(counting(&[256]).to(place)?);
        assert_eq!(sim.memory_used(), 1024);
        drop(stall);
        device::synchronize(place)?;
        allocator.set_cache_limit(0);
        assert_eq!((sim.memory_used(), allocator.statistics().cached_bytes), (0, 0));
        Ok(())
    })
}

#[test]
fn pinned_memory_is_not_reused_while_an_upload_reads_it() -> Result<()> {
    on_a_sim(|sim, place| {
        let stall = stall(sim);
        let upload = |value| vector(&[value; 8]).to("pinned")?.to(place);
        let uploads = (0..20).map(upload).collect::<Result<Vec<_>>>()?;
        drop(stall);
        for (value, upload) in (0..).zip(uploads) {
            assert_eq!(upload.to_vec::<i32>()?, [value; 8]);
        }
        Ok(())
    })
}

#[test]
fn all_of_a_devices_memory_can_be_used_and_idle_blocks_go_first() -> Result<()> {
    on_a_sim(|sim, place| {
        sim.set_memory_size(1_000_000);
        let bytes = |count: usize| Tensor::zeros(&[count], DType::U8)?.to(place);
        drop(bytes(990_000)?);
        device::synchronize(place)?;

        let _stall = stall(sim);
        drop(bytes(100)?);
        bytes(500_000).map(drop)
    })
}
