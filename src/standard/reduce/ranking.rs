//! The order of `topk`, `sort` and `unique`, as that of unsigned integers, which compare in one instruction.

use opwright::Family;
use opwright::cpu::parallel;
use opwright::prelude::*;

pub(crate) trait Ranked: RealElement {
    /// A number that rises with the element. Both zeros have the same, and so has every NaN, above all others. It fits 32
    /// bits if the element does.
    #[inline(always)]
    fn key(self) -> u64 {
        // The bits of a negative float fall as it rises, and adding zero turns a negative zero into a positive one.
        match (Self::DTYPE.family() == Family::Float, size_of::<Self>() == 8) {
            (true, false) => {
                let value = self.cast::<f32>() + 0.0;
                let flip = (value.to_bits().cast_signed() >> 31).cast_unsigned() | 1 << 31;
                u64::from(if value.is_nan() { u32::MAX } else { value.to_bits() ^ flip })
            }
            (true, true) => {
                let value = self.cast::<f64>() + 0.0;
                let flip = (value.to_bits().cast_signed() >> 63).cast_unsigned() | 1 << 63;
                if value.is_nan() { u64::MAX } else { value.to_bits() ^ flip }
            }
            (false, false) => u64::from(self.cast::<i32>().cast_unsigned() ^ 1 << 31),
            (false, true) => self.cast::<i64>().cast_unsigned() ^ 1 << 63,
        }
    }
}

impl<T: RealElement> Ranked for T {}

/// A key in the upper half of an integer, and its element's position in the lower. No two entries of a lane are equal, so
/// an unstable sort keeps equal elements in their order.
pub(crate) trait Entry: Copy + Default + Ord + Send {
    type Key: Copy + Ord;

    /// Drops the bits of `key` for which there is no room.
    fn narrow(key: u64) -> Self::Key;
    fn new(key: Self::Key, position: usize) -> Self;
    fn key(self) -> Self::Key;
    fn position(self) -> usize;
}

macro_rules! entries {
    ($($entry:ty: $half:ty),*) => {$(
        impl Entry for $entry {
            type Key = $half;

            #[inline(always)]
            fn narrow(key: u64) -> $half {
                key as $half
            }

            #[inline(always)]
            fn new(key: $half, position: usize) -> Self {
                Self::from(key) << <$half>::BITS | position as Self
            }

            #[inline(always)]
            fn key(self) -> $half {
                (self >> <$half>::BITS) as $half
            }

            #[inline(always)]
            fn position(self) -> usize {
                self as $half as usize
            }
        }
    )*};
}

entries!(u64: u32, u128: u64);

/// Whether a `u64` can be the [`Entry`] of a lane of `len`.
pub(crate) fn is_narrow<T: Ranked>(len: usize) -> bool {
    size_of::<T>() <= 4 && u32::try_from(len).is_ok()
}

/// Sorts `entries` on up to `threads` threads, each of which gets those of a range of ranks.
pub(crate) fn sort_entries<E: Entry>(entries: &mut [E], threads: usize) {
    const WORTH_A_THREAD: usize = 2048;
    // One thread finds the ranges, so beyond this many that would take longer than sorting them.
    const MOST_THREADS: usize = 8;
    let threads = threads.min(MOST_THREADS).min(entries.len() / WORTH_A_THREAD);
    if threads < 2 {
        return entries.sort_unstable();
    }
    let mut ranges = vec![entries];
    while ranges.len() < threads {
        let halves = ranges.into_iter().map(|range| range.select_nth_unstable(range.len() / 2));
        ranges = halves.flat_map(|(lower, _, upper)| [lower, upper]).collect();
    }
    parallel::for_each(ranges.into_iter(), <[E]>::sort_unstable);
}
