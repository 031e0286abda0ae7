//! The allocators of devices and of pinned memory.

use std::thread;
use std::time::Duration;

use opwright::device::{self, Stream};
use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{Cause, ops, random};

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

/// `len` bytes on a device, which a kernel fills with `value`.
fn filled(place: Place, len: usize, value: u8) -> Result<Tensor> {
    ops::full::with().dtype(DType::U8).place(place).call(&[len as i64], value)
}

/// Calls `step` on 300 random lengths from 1 to 2,048. It returns the most bytes that it had alive. Asserts that the device
/// never held more than 1.5 times the most of those.
fn assert_holds_little(
    seed: u64,
    mut step: impl FnMut(Place, usize) -> Result<usize> + Send + 'static,
) -> Result<()> {
    on_a_sim(move |sim, place| {
        let (generator, mut alive, mut held) = (random::with_seed(seed, random::draw), 0, 0);
        for request in 0..300 {
            alive = alive.max(step(place, 1 + (generator.uniform(request) * 2048.0) as usize)?);
            held = held.max(sim.memory_used());
        }
        println!(
            "seed {seed}: {held} bytes held for {alive} alive: {}",
            held as f64 / alive as f64
        );
        assert!(2 * held <= 3 * alive, "seed {seed}: {held} bytes are held for {alive} alive");
        Ok(())
    })
}

#[test]
fn requests_of_random_lengths_hold_little_more_than_the_longest_needs() -> Result<()> {
    // These are the activations of two layers of a transformer, whose scores grow with the square of the length.
    let request = |place, tokens: usize| {
        let (mut hidden, mut most) = (filled(place, 64 * tokens, 0)?, 0);
        for _ in 0..2 {
            for sizes in [[192 * tokens, tokens * tokens / 8], [256 * tokens; 2]] {
                let _both = [filled(place, sizes[0], 1)?, filled(place, sizes[1], 2)?];
                most = most.max(sizes[0] + sizes[1] + 2 * hidden.numel());
                hidden = hidden.copy()?;
            }
        }
        device::synchronize(place).map(|()| most)
    };
    (0..4).try_for_each(|seed| assert_holds_little(seed, request))
}

#[test]
fn tensors_of_random_lengths_and_lives_hold_little_more_than_their_peak() -> Result<()> {
    (0..4).try_for_each(|seed| {
        let mut slots = vec![None; 16];
        assert_holds_little(seed, move |place, len| {
            slots[len % 16] = None;
            slots[len % 16] = Some(filled(place, 256 * len, 1)?);
            device::synchronize(place)?;
            Ok(slots.iter().flatten().map(Tensor::numel).sum())
        })
    })
}

#[test]
fn the_parts_of_a_block_keep_their_own_bytes_and_join_again() -> Result<()> {
    on_a_sim(|sim, place| {
        drop(filled(place, 4096, 9)?);
        let mut parts =
            (0..4).map(|value| filled(place, 1024, value).map(Some)).collect::<Result<Vec<_>>>()?;
        for value in [1, 3, 0, 2] {
            assert_eq!(parts[value].take().unwrap().to_vec::<u8>()?, [value as u8; 1024]);
            // What is in use keeps the whole allocation.
            assert_eq!(sim.memory_used(), 4096);
        }
        drop(filled(place, 4096, 7)?);
        assert_eq!(Allocator::of(place)?.statistics().system_allocations, 1);
        Allocator::of(place)?.empty_cache();
        assert_eq!(sim.memory_used(), 0);
        Ok(())
    })
}

#[test]
fn a_joined_block_remembers_the_streams_of_each_part() -> Result<()> {
    for read_part in 0..3 {
        on_a_sim(move |sim, place| {
            let (target, b) = (filled(place, 1024, 0)?, Stream::new(place)?);
            drop(filled(place, 3072, 0)?);
            let parts = [filled(place, 1024, 1)?, filled(place, 1024, 2)?, filled(place, 1024, 3)?];
            let stall = sim.stall(&b)?;
            b.scope(|| target.copy_from(&parts[read_part]))?;
            drop(parts);
            let nines = [filled(place, 1024, 9)?, filled(place, 3072, 9)?];
            assert_eq!(nines[1].to_vec::<u8>()?, [9; 3072]);
            drop(stall);
            assert_eq!(target.to_vec::<u8>()?, [read_part as u8 + 1; 1024]);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn what_is_left_of_a_split_block_remembers_its_stream() -> Result<()> {
    on_a_sim(|sim, place| {
        let (b, stall) = (Stream::new(place)?, stall(sim));
        drop(filled(place, 2048, 1)?);
        let _first_half = filled(place, 1024, 2)?;
        // The stalled stream has yet to fill the other half with ones.
        let threes = b.scope(|| filled(place, 1024, 3))?;
        b.synchronize()?;
        drop(stall);
        device::synchronize(place)?;
        assert_eq!(threes.to_vec::<u8>()?, [3; 1024]);
        Ok(())
    })
}
