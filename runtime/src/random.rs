//! Random numbers that depend only on a seed, on how many random ops were called since, and on an element's index.
//!
//! The generator is Philox 4x32 with ten rounds, a pure function of a counter. So a kernel may cut
//! its work among threads in any way, and still give the same numbers.
//!
//! ```
//! # use opwright_runtime::random;
//! random::set_seed(7); // for the whole process
//! random::with_seed(7, || { /* for these calls on this thread */ });
//! ```

use std::cell::Cell;
use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::{process, scope};

/// The source of random numbers for one call of an op that its spec marks `random`. Each call gets a different one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Generator {
    seed: u64,
    call: u64,
}

/// The process-wide random state, which gives each call of a random op its generator, outside any `with_seed`.
enum Source {
    Unused,
    /// The user has set a seed, which holds in a forked child too.
    Seeded(Generator),
    /// The user has set no seed, so the process with id `process` picked a random one. A forked child picks its own.
    Unseeded {
        next: Generator,
        process: u32,
    },
}

static SOURCE: Mutex<Source> = Mutex::new(Source::Unused);

thread_local! {
    static SCOPED_NEXT: Cell<Option<Generator>> = const { Cell::new(None) };
}

/// Seeds the process's random numbers. All threads draw from this one sequence, in the order of their calls.
///
/// A forked child goes on with its parent's numbers. Without a seed, each process has its own.
pub fn set_seed(seed: u64) {
    *SOURCE.lock() = Source::Seeded(Generator::new(seed));
}

/// Runs `body` with random numbers of its own, as if after [`set_seed`]. Other threads neither
/// affect them nor are affected.
pub fn with_seed<R>(seed: u64, body: impl FnOnce() -> R) -> R {
    starting_at(Generator::new(seed), body)
}

/// Runs `body` and returns its result, or `None` if it drew random numbers. Draws under a [`with_seed`] that is inside
/// `body` do not count. This checks that an op which is not declared `random` is deterministic.
pub fn unless_drawn<R>(body: impl FnOnce() -> R) -> Option<R> {
    let first = Generator::new(0);
    starting_at(first, || Some(body()).filter(|_| SCOPED_NEXT.get() == Some(first)))
}

fn starting_at<R>(first: Generator, body: impl FnOnce() -> R) -> R {
    scope::with(&SCOPED_NEXT, first, body)
}

/// Runs `body` as if outside any [`with_seed`], so that a seed set around a capture does not become part of the graph.
pub(crate) fn unscoped<R>(body: impl FnOnce() -> R) -> R {
    scope::replacing(&SCOPED_NEXT, None, body)
}

/// Returns the generator that the next random op would get, and moves on to the one after.
pub fn draw() -> Generator {
    draw_scoped().unwrap_or_else(|| SOURCE.lock().draw())
}

/// Does what [`draw`] does inside a [`with_seed`], and returns `None` outside one. A capture uses this to fix the
/// numbers of the random ops that the captured function seeds itself, while other ops draw anew in each run.
pub(crate) fn draw_scoped() -> Option<Generator> {
    SCOPED_NEXT.replace(SCOPED_NEXT.get().map(Generator::advanced))
}

impl Source {
    fn draw(&mut self) -> Generator {
        match self {
            Self::Seeded(next) => mem::replace(next, next.advanced()),
            Self::Unseeded { next, process } if *process == process::id() => {
                mem::replace(next, next.advanced())
            }
            Self::Unused | Self::Unseeded { .. } => {
                let process = process::id();
                // The time is hashed too, or two forked children could get the same seed: both inherit the keys of
                // `RandomState`, and the system may give the second the process id of the first.
                let seed = RandomState::new().hash_one((process, SystemTime::now()));
                let first = Generator::new(seed);
                *self = Self::Unseeded { next: first.advanced(), process };
                first
            }
        }
    }
}

impl Generator {
    fn advanced(self) -> Self {
        Self { call: self.call.wrapping_add(1), ..self }
    }

    fn new(seed: u64) -> Self {
        Self { seed, call: 0 }
    }

    /// The seed, and how many generators were drawn from it before this one. A device's kernel needs them to run the
    /// Philox algorithm itself: they are its key and the high half of its counter.
    pub fn words(self) -> [u64; 2] {
        [self.seed, self.call]
    }

    /// 128 random bits for the element at `index`. The same generator and index always give the same bits.
    #[inline(always)]
    pub fn bits(self, index: usize) -> [u64; 2] {
        let halves = |word: u64| [word as u32, (word >> 32) as u32];
        let ([a, b], [c, d]) = (halves(index as u64), halves(self.call));
        let [a, b, c, d] = philox([a, b, c, d], halves(self.seed)).map(u64::from);
        [a | b << 32, c | d << 32]
    }

    /// A number for `index`, uniform from 0 up to but not including 1.
    #[inline(always)]
    pub fn uniform(self, index: usize) -> f64 {
        fraction(self.bits(index)[0])
    }

    /// A number for `index`, normal with mean 0 and variance 1, by the Box-Muller transform.
    #[inline]
    pub fn normal(self, index: usize) -> f64 {
        let [radial, angular] = self.bits(index).map(fraction);
        // `libm`, unlike the standard library, gives the same bits on every platform, so a seed does too.
        libm::sqrt(-2.0 * libm::log(1.0 - radial)) * libm::cos(TAU * angular)
    }
}

#[inline(always)]
fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

#[inline(always)]
fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let (first, second) =
            (u64::from(counter[0]) * 0xd251_1f53, u64::from(counter[2]) * 0xcd9e_8d57);
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    counter
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers that the authors of Philox publish with Random123.
    #[test]
    fn philox_gives_the_published_values() {
        assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(philox([!0; 4], [!0; 2]), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
        assert_eq!(
            philox(
                [0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344],
                [0xa409_3822, 0x299f_31d0]
            ),
            [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]
        );
    }
}
