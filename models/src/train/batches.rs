//! Windows of a text. They depend only on the seed and the step, so a run can be resumed, or shared by any
//! number of ranks.

use std::ops::Range;

use anyhow::{Result, ensure};
use opwright::Tensor;

use super::model::CONTEXT;

const WINDOW: usize = CONTEXT + 1;

/// A text, from which each step draws its windows.
pub struct Batches {
    text: Vec<u8>,
    seed: u64,
}

impl Batches {
    /// Returns an error if the text is shorter than one window.
    pub fn new(text: Vec<u8>, seed: u64) -> Result<Self> {
        let len = text.len();
        ensure!(len >= WINDOW, "the text has {len} bytes, but a window takes {WINDOW}");
        Ok(Self { text, seed })
    }

    /// Some rows of a step's batch.
    pub fn windows(&self, step: u64, rows: Range<usize>) -> opwright::Result<Tensor> {
        let (starts, dims) = ((self.text.len() - WINDOW + 1) as u64, [rows.len(), WINDOW]);
        let start = |row: usize| {
            ([self.seed, step, row as u64].into_iter().fold(0, mixed) % starts) as usize
        };
        let bytes = rows.flat_map(|row| &self.text[start(row)..][..WINDOW]);
        Tensor::from_vec(bytes.copied().collect(), &dims)
    }
}

/// A round of SplitMix64.
fn mixed(state: u64, value: u64) -> u64 {
    let z = (state ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
