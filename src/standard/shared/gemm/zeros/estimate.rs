//! Whether skipping zeros pays.

use super::super::{Factor, PANEL, Right};
use super::nonzeros::{DEPTH, strip_columns};

const SAMPLES: u32 = 48;

// The times here were measured on a Zen 5. They are shares of the time that the dense micro-kernel takes.

/// The time for a row and a block apart from the multiplications, and the time of all those.
const OVERHEAD: f32 = 0.17;
const MULTIPLICATIONS: f32 = 1.25;

/// Finding the zeros takes as long as so many columns do, and storing the results as long as so much of the depth.
const FINDING_COLUMNS: usize = 8;
const STORING_DEPTH: usize = 12;

/// The time of `rows` times `right` if zeros are skipped, as a share of the time if they are not. It is infinite if they
/// cannot be. It is estimated from a sample of the `count` runs of the left operand that `run` gives, none of which is empty.
pub(crate) fn time_share<'a, C: Factor>(
    rows: usize,
    right: Right<'_>,
    count: usize,
    run: impl Fn(usize) -> &'a [C],
) -> f32 {
    let [depth, columns] = right.dims();
    let Some(width) = strip_columns::<C>().filter(|&width| width <= columns) else {
        return f32::INFINITY;
    };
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
    let in_strips = (1..=SAMPLES).map(share_at).sum::<f32>() / SAMPLES as f32
        + ratio(FINDING_COLUMNS, columns)
        + ratio(STORING_DEPTH, depth)
        + loading(rows, right);
    // The columns after the last whole strip skip nothing.
    in_strips + (1.0 - in_strips) * ratio(columns % width, columns)
}

/// The time of bringing the blocks of `right` into the first-level cache. A task that packs has more rows than fit the second.
fn loading(rows: usize, right: Right<'_>) -> f32 {
    match right {
        Right::Panels { .. } => ratio(6, rows),
        Right::Matrix(matrix) if matrix.strides()[0] == 1 => ratio(8, rows) + 0.1,
        // Each panel takes only a line from each row of the matrix, and nothing prefetches those.
        Right::Matrix(_) => ratio(32, rows) + 0.1,
    }
}

fn ratio(part: usize, whole: usize) -> f32 {
    part as f32 / whole as f32
}

#[cfg(test)]
mod tests {
    use opwright::kernel::Matrix;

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
        let weights = vec![0f32; 1024 * 512];
        let right = Right::panels(Matrix::row_major(&weights, PANEL), [1024, 512]);
        for (is_nonzero, density) in patterns {
            let value = |at: usize| f32::from(u8::from(is_nonzero(at / 1024, at % 1024)));
            let values = Vec::from_iter((0..600 * 1024).map(value));
            let found = time_share(600, right, 600, |row| &values[row * 1024..][..1024]);
            let is_right = match strip_columns::<f32>() {
                Some(_) => (found - OVERHEAD - MULTIPLICATIONS * density).abs() < 0.15,
                None => found == f32::INFINITY,
            };
            assert!(is_right, "{found} for a density of {density}");
        }
    }
}
