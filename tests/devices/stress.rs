//! Random programs on several threads, streams and devices, each step mirrored on plain vectors.
//! The test has a process of its own, since the count of pinned memory is the whole process's.

use std::iter::zip;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::thread;
use std::time::Duration;

use opwright::device::Stream;
use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::sim::{Sim, Step};
use opwright::{Cause, ops};

use crate::support::process::alone;
use crate::support::*;

const PROGRAMS: u64 = 1000;
const THREADS: u64 = 3;
const STEPS: usize = 24;
const LEN: usize = 96;
/// Room for twelve tensors.
const MEMORY: usize = 12 * 512;

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// A tensor, and what it should hold.
#[derive(Clone)]
struct Variable(Tensor, Vec<i32>);

impl Variable {
    fn new(dice: &mut Dice, place: Place) -> Result<Self> {
        let values: Vec<_> = (0..LEN).map(|_| dice.below(1000) as i32).collect();
        Ok(Self(vector(&values).to(place)?, values))
    }

    fn check(&self) -> Result<()> {
        match self.0.to_vec::<i32>()? == self.1 {
            true => Ok(()),
            false => Err(Error::invalid(format!("{} should be {:?}", self.0, self.1))),
        }
    }
}

/// The devices, and what the threads of one program share.
struct World {
    sims: [&'static Sim; 2],
    places: [Place; 4],
    streams: [Vec<Stream>; 2],
    refusals: AtomicUsize,
}

struct Shared {
    /// Every thread reads it.
    constant: Variable,
    /// Every thread adds to it.
    total: Tensor,
    additions: AtomicI32,
    /// Variables on their way from one thread to another.
    mailbox: Mutex<Vec<Variable>>,
}

impl World {
    fn new() -> Result<Self> {
        let sims = [Sim::fresh()?, Sim::fresh()?];
        sims.iter().for_each(|sim| sim.set_memory_size(MEMORY));
        sims[1].set_lacking(&["multiply"]);
        let [a, b] = sims.map(Sim::place);
        let streams = |place| {
            Ok::<_, Error>(vec![Stream::current(place)?, Stream::new(place)?, Stream::new(place)?])
        };
        let (places, streams) = ([a, b, Place::Pinned, Place::Cpu], [streams(a)?, streams(b)?]);
        Ok(Self { sims, places, streams, refusals: 0.into() })
    }

    fn run(&self, seed: u64) -> Result<()> {
        let mut dice = Dice(seed);
        for sim in self.sims {
            sim.set_random_delay(Duration::from_micros(*dice.pick(&[0, 0, 20, 200])), seed);
        }
        let [first, second] = [(); 2].map(|()| *dice.pick(&self.places));
        let shared = Shared {
            constant: Variable::new(&mut dice, first)?,
            total: vector(&[0; LEN]).to(second)?,
            additions: 0.into(),
            mailbox: Mutex::default(),
        };
        thread::scope(|scope| {
            let shared = &shared;
            let spawn =
                |index| scope.spawn(move || self.run_thread(Dice(seed << 8 | index), shared));
            let threads: Vec<_> = (1..=THREADS).map(spawn).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
        let additions = shared.additions.into_inner();
        let total =
            Variable(shared.total, shared.constant.1.iter().map(|it| it * additions).collect());
        let mailbox = shared.mailbox.into_inner().unwrap();
        mailbox.iter().chain([&total, &shared.constant]).try_for_each(Variable::check)
    }

    fn run_thread(&self, mut dice: Dice, shared: &Shared) -> Result<()> {
        let mut own = Vec::new();
        for _ in 0..STEPS {
            let [a, b] = self.streams.each_ref().map(|streams| dice.pick(streams));
            match a.scope(|| b.scope(|| self.step(&mut dice, &mut own, shared))) {
                // Such a step must have changed nothing, which later checks show.
                Err(error) if matches!(error.cause(), Cause::OutOfMemory { .. }) => {
                    self.refusals.fetch_add(1, Relaxed);
                    own.pop().as_ref().map_or(Ok(()), Variable::check)?;
                }
                outcome => outcome?,
            }
        }
        own.iter().try_for_each(Variable::check)
    }

    fn step(&self, dice: &mut Dice, own: &mut Vec<Variable>, shared: &Shared) -> Result<()> {
        let place = *dice.pick(&self.places);
        if own.is_empty() {
            return Variable::new(dice, place).map(|new| own.push(new));
        }
        let index = dice.below(own.len());
        let Variable(y, ys) =
            if dice.below(4) == 0 { &shared.constant } else { dice.pick(own) }.clone();
        let Variable(x, xs) = &mut own[index];
        let combined =
            |combine: fn(i32, i32) -> i32| zip(&*xs, &ys).map(|(&x, &y)| combine(x, y)).collect();
        let new = match dice.below(14) {
            0 => Variable::new(dice, place)?,
            1 | 2 => Variable(y.to(place)?.copy()?, ys),
            3 => Variable(ops::add(x, &y)?, combined(i32::wrapping_add)),
            4 => Variable(ops::multiply(x, &y)?, combined(i32::wrapping_mul)),
            5 => {
                ops::add_(x, &y)?;
                *xs = combined(i32::wrapping_add);
                return Ok(());
            }
            6 => {
                ops::multiply_(&x.slice_axis(0, .., 2)?, &y.narrow(0, 0, LEN / 2)?)?;
                zip(xs.iter_mut().step_by(2), ys).for_each(|(x, y)| *x = x.wrapping_mul(y));
                return Ok(());
            }
            7 => return x.copy_from(&y.flip(0)?).map(|()| *xs = ys.into_iter().rev().collect()),
            8 => return x.narrow(0, 8, 40)?.fill(7).map(|()| xs[8..48].fill(7)),
            9 => {
                ops::add_(&shared.total, &shared.constant.0)?;
                shared.additions.fetch_add(1, Relaxed);
                return Ok(());
            }
            10 => {
                let mut mailbox = shared.mailbox.lock().unwrap();
                let received = mailbox.pop();
                mailbox.push(own.swap_remove(index));
                own.extend(received);
                return Ok(());
            }
            11 => return own[index].check(),
            _ => {
                own.swap_remove(index);
                return Ok(());
            }
        };
        own.push(new);
        Ok(())
    }
}

#[test]
fn random_programs_run_true_until_a_wait_is_removed() -> Result<()> {
    alone(|| without_hanging(run_programs))
}

fn run_programs() -> Result<()> {
    let world = World::new()?;
    for seed in 0..PROGRAMS {
        world.run(seed).unwrap_or_else(|error| panic!("program {seed}: {error}"));
        for place in world.places {
            let live_bytes = Allocator::of(place)?.statistics().live_bytes;
            assert_eq!(live_bytes, 0, "program {seed} leaks on {place}");
        }
    }
    for sim in world.sims {
        Allocator::of(sim.place())?.empty_cache();
        assert_eq!((sim.races(), sim.memory_used()), (vec![], 0));
        assert!(sim.traffic().waits > 1000 && sim.traffic().peer_bytes > 0, "{:?}", sim.traffic());
    }
    assert!(world.refusals.load(Relaxed) > 0, "memory never ran out");

    // A wait may be one that a later wait makes up for, so not every removal is a race.
    let sim = world.sims[0];
    let caught = (0..100).find_map(|seed| {
        sim.fail(Step::Wait, 3);
        let outcome = world.run(seed).err();
        sim.cancel_failures();
        outcome
    });
    assert!(caught.expect("no program noticed").to_string().contains("a race on memory"));
    assert!(world.sims.iter().any(|sim| !sim.races().is_empty()));
    Ok(())
}
