//! The CPU kernels that every format gets from its decoding function.

use std::ops::Range;

use opwright::cpu::simd::{Simd, SimdBase, SimdFloat, dispatch, in_order, level};
use opwright::kernel::BLOCK_COLUMNS;

use super::format::Decodes;
use super::panels::{Strip, Vectors, unrolled};
use crate::standard::shared::gemm::lanes;

/// The elements for which code is unrolled together.
const PART: usize = 32;

/// Calls `visit` with the index and the value of each element of `block`. A long block is a loop over its parts, in which
/// only the low bits of the index are constants, since it would otherwise take minutes to compile.
#[inline(always)]
fn for_each_element<S: Simd, F: Decodes>(
    block: Vectors<'_, S, F>,
    mut visit: impl FnMut(usize, S::f32s),
) {
    if const { F::ELEMENTS <= 2 * PART } {
        unrolled!(S, part < F::ELEMENTS / PART => visit_part(block, part, &mut visit));
    } else {
        for part in 0..F::ELEMENTS / PART {
            visit_part(block, part, &mut visit);
        }
    }
    if const { F::ELEMENTS < PART } {
        block.prefetch(0, 1);
    }
    let first = F::ELEMENTS / PART * PART;
    unrolled!(S, at < F::ELEMENTS % PART => visit(first + at, F::decode(block, first + at).1));
}

#[inline(always)]
fn visit_part<S: Simd, F: Decodes>(
    block: Vectors<'_, S, F>,
    part: usize,
    visit: &mut impl FnMut(usize, S::f32s),
) {
    block.prefetch(part, F::ELEMENTS / PART);
    unrolled!(S, at < PART => visit(part * PART + at, F::decode(block, part * PART + at).1));
}

/// Decodes some `blocks` of each row of `strip` into a column of `out`, which has [`BLOCK_COLUMNS`] of them.
pub(super) fn decode<F: Decodes>(strip: &Strip<'_>, blocks: Range<usize>, out: &mut [f32]) {
    dispatch!(level(), simd => decode_with::<_, F>(simd, strip, blocks, out));
}

#[inline(always)]
fn decode_with<S: Simd, F: Decodes>(
    simd: S,
    strip: &Strip<'_>,
    blocks: Range<usize>,
    out: &mut [f32],
) {
    let lanes = lanes::<S, f32>();
    for panel in 0..strip.panels::<S>() {
        strip.for_each_block::<S, F>(
            simd,
            panel,
            blocks.clone(),
            #[inline(always)]
            |number, block| {
                let first = (number - blocks.start) * F::ELEMENTS * BLOCK_COLUMNS + panel * lanes;
                let out = &mut out[first..][..(F::ELEMENTS - 1) * BLOCK_COLUMNS + lanes];
                for_each_element(
                    block,
                    #[inline(always)]
                    |index, element| {
                        element.store_slice(&mut out[index * BLOCK_COLUMNS..][..lanes])
                    },
                );
            },
        );
    }
}

/// Writes the product of `x` with each row of `strip` to `out`, which has room for [`BLOCK_COLUMNS`].
pub(super) fn dot<F: Decodes>(strip: &Strip<'_>, x: &[f32], out: &mut [f32]) {
    dispatch!(level(), simd => dot_with::<_, F>(simd, strip, x, out));
}

#[inline(always)]
fn dot_with<S: Simd, F: Decodes>(simd: S, strip: &Strip<'_>, x: &[f32], out: &mut [f32]) {
    for (panel, out) in
        out.chunks_exact_mut(lanes::<S, f32>()).take(strip.panels::<S>()).enumerate()
    {
        // With one sum, each step would wait for the one before it.
        let mut sums = [S::f32s::splat(simd, 0.0); 4];
        strip.for_each_block::<S, F>(
            simd,
            panel,
            strip.blocks::<F>(),
            #[inline(always)]
            |number, block| {
                let x = &x[number * F::ELEMENTS..][..F::ELEMENTS];
                for_each_element(
                    block,
                    #[inline(always)]
                    |index, element| {
                        sums[index % 4] = in_order(simd, element.mul_add(x[index], sums[index % 4]))
                    },
                );
            },
        );
        (sums[0] + sums[1] + (sums[2] + sums[3])).store_slice(out);
    }
}
