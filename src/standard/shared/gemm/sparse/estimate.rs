//! Whether skipping zeros pays.

use super::super::{Factor, PANEL};
use super::nonzeros::{DEPTH, strip_columns};

const SAMPLES: u32 = 48;

/// The time for a row and a block apart from the multiplications, and the time of all those, as shares of the time that the
/// dense micro-kernel takes. They were measured on a Zen 5.
const OVERHEAD: f32 = 0.17;
const MULTIPLICATIONS: f32 = 1.25;

/// Bringing a block into the first-level cache takes as long as so many rows do in the dense micro-kernel.
const LOADING_ROWS: usize = 6;

/// The time of a product with a result of these dims if it skips zeros, as a share of its time if it does not. It is
/// estimated from a sample of the `count` runs of the left operand that `run` gives. None of them is empty.
pub(crate) fn time_share<'a, C: Factor>(
    [rows, columns]: [usize; 2],
    count: usize,
    run: impl Fn(usize) -> &'a [C],
) -> f32 {
    let Some(width) = strip_columns::<C>().filter(|&width| width <= columns) else { return 1.0 };
    let share_at = |index: u32| {
        // The multiples of the two fractions of 2^32 cover a square evenly, whatever period the data has.
        let scaled = |fraction: u32, len: usize| {
            ((u128::from(index.wrapping_mul(fraction)) * len as u128) >> u32::BITS) as usize
        };
        let run = run(scaled(0xC13F_A9A9, count));
        let len = run.len().min(PANEL);
        let sample = &run[scaled(0x91E1_0DA5, run.len() - len + 1)..][..len];
        let nonzeros = sample.iter().filter(|&&value| value != C::default()).count();
        OVERHEAD * ratio(run.len().next_multiple_of(DEPTH), run.len())
            + MULTIPLICATIONS * ratio(nonzeros, len)
    };
    let in_strips =
        (1..=SAMPLES).map(share_at).sum::<f32>() / SAMPLES as f32 + ratio(LOADING_ROWS, rows);
    // The columns after the last whole strip skip nothing.
    in_strips + (1.0 - in_strips) * ratio(columns % width, columns)
}

fn ratio(part: usize, whole: usize) -> f32 {
    part as f32 / whole as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_finds_the_density_whatever_the_pattern() {
        let patterns: [(fn(usize, usize) -> bool, f32); 5] = [
            (|_, _| true, 1.0),
            (|_, _| false, 0.0),
            (|row, _| row % 2 == 0, 0.5),
            (|row, _| row < 150, 0.25),
            (|_, column| column >= 256, 0.75),
        ];
        for (is_nonzero, density) in patterns {
            let value = |at: usize| f32::from(u8::from(is_nonzero(at / 1024, at % 1024)));
            let values = Vec::from_iter((0..600 * 1024).map(value));
            let found = time_share([600, 256], 600, |row| &values[row * 1024..][..1024]);
            let expected =
                strip_columns::<f32>().map_or(1.0, |_| OVERHEAD + MULTIPLICATIONS * density);
            assert!((found - expected).abs() < 0.15, "{found} for a density of {density}");
        }
    }
}
