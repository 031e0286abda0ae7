//! The micro-kernel that skips zeros.
//!
//! Rows have their zeros in different places, so it takes one row at a time, and loads a vector of the right operand for
//! each multiplication. Only the first-level cache keeps up with that, so all rows pass over one small block in turn.

use std::iter::zip;

use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, SimdMask, dispatch, level};
use opwright::cpu::{prefetch, prefetch_address};
use opwright::kernel::BLOCK_COLUMNS;
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::super::blocks::Depth;
use super::super::microkernel::groups;
use super::super::right::Panels;
use super::super::{Factor, PANEL, Run, lanes};

/// The vectors of sums of one row. Two units with a latency of four cycles need so many.
const VECTORS: usize = 8;

/// The most rows of a block. A word has a bit for each, and with AVX-512 they take 32 KB.
pub(super) const DEPTH: usize = u64::BITS as usize;

/// Each block reads a short part of each row, which the CPU does not foresee. So that is prefetched so many rows ahead.
const ROWS_AHEAD: usize = 4;

/// The columns of a *strip*, which the micro-kernel takes at once. It is `None` if the CPU's vectors are too narrow for
/// them to be whole groups of a task's columns.
pub(crate) fn strip_columns<C: Factor>() -> Option<usize> {
    const fn with<S: Simd, C: Factor>(_: &S) -> usize {
        VECTORS * lanes::<S, C>()
    }
    Some(dispatch!(level(), simd => with::<_, C>(&simd))).filter(|&it| it >= BLOCK_COLUMNS)
}

/// Some rows of the left operand along some of the depth, and where they are not zero.
pub(super) struct Nonzeros<'a, C> {
    values: &'a [C],
    starts: &'a [usize],
    /// The part of a row that meets each block.
    parts: Vec<Run>,
    /// A word for each block and row, with a bit for each element that is multiplied. The first row has all its bits.
    masks: Scratch<u64>,
}

impl<'a, C: Factor> Nonzeros<'a, C> {
    pub(super) fn new(values: &'a [C], starts: &'a [usize], depth: &Depth<'_>) -> Result<Self> {
        let parts = depth.runs().flat_map(|run| groups(run.offset..run.offset + run.len, DEPTH));
        let parts = try_collect(parts.map(|it| Run { offset: it.start, len: it.len() }))?;
        let masks = Scratch::new(parts.len() * starts.len())?;
        let mut nonzeros = Self { values, starts, parts, masks };
        dispatch!(level(), simd => nonzeros.write_masks(simd));
        Ok(nonzeros)
    }

    #[inline(always)]
    fn write_masks<S: Simd>(&mut self, simd: S) {
        let (masks, rows) = (&mut *self.masks, self.starts.len());
        for (row, start) in self.starts.iter().enumerate() {
            for (block, part) in self.parts.iter().enumerate() {
                let values = &self.values[start + part.offset..][..part.len];
                let skipped = match values.as_array::<DEPTH>() {
                    _ if row == 0 => 0,
                    // The loop over a known length is unrolled.
                    Some(whole) => zeros(simd, whole),
                    None => zeros(simd, values),
                };
                masks[block * rows + row] = !skipped & (u64::MAX >> (DEPTH - part.len));
            }
        }
    }

    /// Writes the product with `strip`, whose panels are contiguous, to `sums`. If the strip lies where others do, `next` is
    /// the address of the one that is needed next, and each block is prefetched.
    pub(super) fn multiply(&self, strip: Panels<'_, C>, next: Option<usize>, sums: &mut [C]) {
        let mut right = strip.values;
        let masks = self.masks.chunks_exact(self.starts.len());
        for (index, (part, masks)) in zip(&self.parts, masks).enumerate() {
            let (deeper, is_last) = (&right[part.len * PANEL..], index + 1 == self.parts.len());
            let block = Block {
                left: &self.values[part.offset..],
                starts: self.starts,
                masks,
                right,
                len: part.len,
                panel_step: strip.panel_step,
                is_first: index == 0,
                ahead: next.map(|next| if is_last { next } else { deeper.as_ptr().addr() }),
            };
            dispatch!(level(), simd => block.add_to(simd, sums));
            right = deeper;
        }
    }
}

/// A bit for each of `values` that is zero. They are at most [`DEPTH`].
#[inline(always)]
fn zeros<S: Simd, C: Factor>(simd: S, values: &[C]) -> u64 {
    let (lanes, zero) = (lanes::<S, C>(), C::Native::<S>::splat(simd, C::default()));
    let (vectors, mut mask) = (values.chunks_exact(lanes), 0);
    for (index, &value) in zip(vectors.len() * lanes.., vectors.remainder()) {
        mask |= u64::from(value == C::default()) << index;
    }
    for (index, values) in vectors.enumerate() {
        let is_zero = C::Native::<S>::from_slice(simd, values).simd_eq(zero);
        mask |= is_zero.to_bitmask() << (index * lanes);
    }
    mask
}

/// `len` rows of a strip, and the part of each row of the left operand that meets them.
#[derive(Clone, Copy)]
struct Block<'a, C> {
    left: &'a [C],
    starts: &'a [usize],
    masks: &'a [u64],
    right: &'a [C],
    len: usize,
    panel_step: usize,
    /// The first block starts the sums.
    is_first: bool,
    /// The address of the block to prefetch.
    ahead: Option<usize>,
}

impl<C: Factor> Block<'_, C> {
    #[inline(always)]
    fn add_to<S: Simd>(self, simd: S, sums: &mut [C]) {
        let lanes = lanes::<S, C>();
        // With one length for all, one check of the bounds serves a step.
        let mut panels: [&[[C; PANEL]]; VECTORS] = [&[]; VECTORS];
        for (vector, panel) in panels.iter_mut().enumerate() {
            let values = &self.right[vector * lanes / PANEL * self.panel_step..];
            *panel = &values.as_chunks().0[..self.len];
        }
        let (mut unfetched, share) = (0..DEPTH, DEPTH.div_ceil(self.starts.len()));
        let rows = zip(self.starts, self.masks);
        let mut later_starts = self.starts.get(ROWS_AHEAD..).unwrap_or_default().iter();
        for (sums, (&start, &(mut mask))) in zip(sums.chunks_exact_mut(VECTORS * lanes), rows) {
            if let Some(ahead) = self.ahead {
                for depth in unfetched.by_ref().take(share) {
                    for panel in 0..VECTORS * lanes / PANEL {
                        let offset = panel * self.panel_step + depth * PANEL;
                        prefetch_address(ahead.wrapping_add(offset * size_of::<C>()));
                    }
                }
            }
            let mut vectors = [C::Native::<S>::splat(simd, C::default()); VECTORS];
            if !self.is_first {
                for (index, vector) in vectors.iter_mut().enumerate() {
                    *vector = SimdBase::from_slice(simd, &sums[index * lanes..][..lanes]);
                }
            }
            let left = &self.left[start..][..self.len];
            if let Some(later) = later_starts.next() {
                prefetch(left, later.wrapping_sub(start));
            }
            while mask != 0 {
                let depth = mask.trailing_zeros() as usize;
                mask &= mask - 1;
                let factor = C::Native::<S>::splat(simd, left[depth]);
                for (index, vector) in vectors.iter_mut().enumerate() {
                    let right = &panels[index][depth][index * lanes % PANEL..][..lanes];
                    *vector = factor.mul_add(C::Native::<S>::from_slice(simd, right), *vector);
                }
            }
            for (index, vector) in vectors.iter().enumerate() {
                vector.store_slice(&mut sums[index * lanes..][..lanes]);
            }
        }
    }
}
