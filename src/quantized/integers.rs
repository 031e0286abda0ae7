//! The CPU kernels of a format that has an integer form. They round `x` to 8 bits, and multiply four bytes at a time.
//!
//! One row and many rows add the same terms in the same order, so a row's result does not depend on the rows beside it.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use opwright::Result;
use opwright::cpu::simd::{
    ByteDot, Bytes, Simd, SimdBase, SimdFloat, SimdInt, dispatch, level, vectorize,
};
use opwright::kernel::BLOCK_COLUMNS;
use opwright::memory::Scratch;

use super::block::{Block, Code, Value};
use super::format::Decodes;
use super::panels::{Strip, Vectors, unrolled};
use super::trace::Decoding;
use crate::standard::shared::gemm::lanes;

/// The integer form of a format, which makes its products on the CPU about twice as fast. It says how to read the same
/// block as small integers: an element is `scale * (code - ZERO) - minimum`, where a *group* of neighbours shares the two
/// floats. Mark each method `#[inline(always)]`.
pub trait Integers {
    /// The bits of a code, which is unsigned: 1 to 8.
    const BITS: u32;
    /// The code that stands for zero. With 8 bits it must be 128.
    const ZERO: u8;
    /// The elements of a group: 16 or 32.
    const GROUP: usize = 32;
    /// Whether [`Integers::minimum`] counts.
    const HAS_MINIMUM: bool = false;

    /// The codes of the four elements from `4 * word`, a byte each, with the first in the lowest byte.
    fn codes<B: Block>(block: B, word: usize) -> Code<B>;

    /// The scale of the block's group with this number.
    fn scale<B: Block>(block: B, group: usize) -> Value<B>;

    /// What each element of the group is lowered by, if [`Integers::HAS_MINIMUM`].
    #[inline(always)]
    fn minimum<B: Block>(block: B, group: usize) -> Value<B> {
        Self::scale(block, group) * 0.0
    }
}

const MOST_WORDS: usize = 8;

/// A group of a row of `x`, rounded to multiples of `scale`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RoundedGroup {
    factors: [i32; MOST_WORDS],
    scale: f32,
    /// What [`ByteDot`] needs to take the format's zero off each code.
    correction: i32,
    /// Minus the sum of the rounded elements, which multiplies a group's minimum.
    negated_sum: f32,
}

pub(crate) struct IntegerKernels {
    /// The elements of a group.
    pub(crate) group: usize,
    pub(crate) round: fn(&[f32], &mut [RoundedGroup]),
    /// Writes the product of each row of `x` with each row of the strip to a matrix of [`BLOCK_COLUMNS`].
    pub(crate) multiply: fn(&Strip<'_>, &[RoundedGroup], &mut [f32]) -> Result<()>,
    pub(super) trace: fn() -> Decoding,
}

impl IntegerKernels {
    pub(super) const fn of<F: Decodes, I: Integers>() -> Self {
        assert!(matches!(I::GROUP, 16 | 32), "a group has 16 or 32 elements");
        assert!(F::ELEMENTS.is_multiple_of(I::GROUP), "a block has whole groups");
        assert!(matches!(I::BITS, 1..=8), "a code has 1 to 8 bits");
        assert!(I::BITS < 8 || I::ZERO == 128, "the zero of codes of 8 bits is 128");
        Self {
            group: I::GROUP,
            round: round::<I>,
            multiply: multiply::<F, I>,
            trace: Decoding::of_integers::<F, I>,
        }
    }
}

fn round<I: Integers>(x: &[f32], groups: &mut [RoundedGroup]) {
    /// Adding this rounds a small number to an integer, which is then the low bits of the sum.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// The reciprocal of anything smaller could overflow.
    const LEAST: f32 = 128.0 * f32::MIN_POSITIVE;
    vectorize(
        #[inline(always)]
        || {
            for (x, group) in zip(x.chunks_exact(I::GROUP), groups) {
                // As bits, NaN is the largest magnitude, and so reaches the result.
                let largest = x.iter().fold(LEAST.to_bits(), |it, x| it.max(x.abs().to_bits()));
                let (largest, mut sum) = (f32::from_bits(largest), 0i32);
                let (scale, steps) = (largest / 127.0, 127.0 / largest);
                for (&x, factor) in zip(x, cast_slice_mut::<_, i8>(&mut group.factors)) {
                    *factor = (x * steps + ROUNDER).to_bits() as i8;
                    sum = sum.wrapping_add((*factor).into());
                }
                group.scale = scale;
                group.correction = -i32::from(I::ZERO) * sum;
                group.negated_sum = -scale * sum as f32;
            }
        },
    );
}

fn multiply<F: Decodes, I: Integers>(
    strip: &Strip<'_>,
    x: &[RoundedGroup],
    out: &mut [f32],
) -> Result<()> {
    if out.len() == BLOCK_COLUMNS {
        dispatch!(level(), simd => one_row::<_, F, I>(simd, strip, x, out));
        return Ok(());
    }
    /// So many elements of each row of a strip stay in the first-level cache once they are unpacked.
    const DEPTH: usize = 256;
    let (blocks, groups_in_block) = (strip.blocks::<F>(), F::ELEMENTS / I::GROUP);
    let len = blocks.len().div_ceil((blocks.len() * F::ELEMENTS / DEPTH).max(1));
    let mut room = Scratch::new(len * groups_in_block * Unpacked::<I>::VECTORS * BLOCK_COLUMNS)?;
    out.fill(0.0);
    for first in blocks.clone().step_by(len) {
        let part = first..blocks.end.min(first + len);
        let groups = part.start * groups_in_block..part.end * groups_in_block;
        dispatch!(level(), simd => unpack::<_, F, I>(simd, strip, part, &mut room));
        let unpacked = Unpacked::<I> { words: &room, groups, form: std::marker::PhantomData };
        dispatch!(level(), simd => unpacked.add_products(simd, strip, x, out));
    }
    Ok(())
}

/// Adds the product of one group of the weight with one of `x` to `total`.
#[inline(always)]
fn add_group<S: Simd, I: Integers>(
    total: S::f32s,
    dot: ByteDot<S>,
    [scale, minimum]: [S::f32s; 2],
    x: &RoundedGroup,
) -> S::f32s {
    let total = dot.finish(x.correction).to_float::<S::f32s>().mul_add(scale * x.scale, total);
    if I::HAS_MINIMUM { minimum.mul_add(x.negated_sum, total) } else { total }
}

#[inline(always)]
fn one_row<S: Simd, F: Decodes, I: Integers>(
    simd: S,
    strip: &Strip<'_>,
    x: &[RoundedGroup],
    out: &mut [f32],
) {
    let groups = F::ELEMENTS / I::GROUP;
    for (panel, out) in
        out.chunks_exact_mut(lanes::<S, f32>()).take(strip.panels::<S>()).enumerate()
    {
        let mut total = S::f32s::splat(simd, 0.0);
        strip.for_each_block::<S, F>(
            simd,
            panel,
            strip.blocks::<F>(),
            #[inline(always)]
            |number, block| {
                let x = &x[number * groups..][..groups];
                unrolled!(S, group < F::ELEMENTS / I::GROUP => {
                    total = add_from_block::<S, F, I>(total, block, group, &x[group]);
                });
            },
        );
        total.store_slice(out);
    }
}

#[inline(always)]
fn add_from_block<S: Simd, F: Decodes, I: Integers>(
    total: S::f32s,
    block: Vectors<'_, S, F>,
    group: usize,
    x: &RoundedGroup,
) -> S::f32s {
    block.prefetch(group, F::ELEMENTS / I::GROUP);
    let mut dot = ByteDot::new(block.simd, I::BITS, x.correction);
    unrolled!(S, word < I::GROUP / 4 => {
        dot.add(I::codes(block, group * I::GROUP / 4 + word).1, x.factors[word % MOST_WORDS]);
    });
    let scale = I::scale(block, group).1;
    add_group::<S, I>(
        total,
        dot,
        [scale, if const { I::HAS_MINIMUM } { I::minimum(block, group).1 } else { scale }],
        x,
    )
}

/// Some groups of a strip, ready to multiply many rows. Each group is a few lines of [`BLOCK_COLUMNS`] words, with a column
/// for each row of the strip: the codes, and then the bits of the scales and of the minima.
struct Unpacked<'a, I> {
    words: &'a [i32],
    groups: Range<usize>,
    form: std::marker::PhantomData<I>,
}

#[inline(always)]
fn unpack<S: Simd, F: Decodes, I: Integers>(
    simd: S,
    strip: &Strip<'_>,
    blocks: Range<usize>,
    room: &mut [i32],
) {
    let (lanes, vectors) = (lanes::<S, f32>(), Unpacked::<I>::VECTORS);
    let lines = F::ELEMENTS / I::GROUP * vectors;
    for panel in 0..strip.panels::<S>() {
        strip.for_each_block::<S, F>(
            simd,
            panel,
            blocks.clone(),
            #[inline(always)]
            |number, block| {
                let first = (number - blocks.start) * lines * BLOCK_COLUMNS + panel * lanes;
                let room = &mut room[first..][..(lines - 1) * BLOCK_COLUMNS + lanes];
                unrolled!(S, group < F::ELEMENTS / I::GROUP => {
                    unpack_group::<S, F, I>(block, group, &mut room[group * vectors * BLOCK_COLUMNS..]);
                });
            },
        );
    }
}

#[inline(always)]
fn unpack_group<S: Simd, F: Decodes, I: Integers>(
    block: Vectors<'_, S, F>,
    group: usize,
    lines: &mut [i32],
) {
    block.prefetch(group, F::ELEMENTS / I::GROUP);
    let words = I::GROUP / 4;
    unrolled!(S, word < I::GROUP / 4 => store::<S>(I::codes(block, group * words + word).1, lines, word));
    store::<S>(I::scale(block, group).1.bitcast(), lines, words);
    if const { I::HAS_MINIMUM } {
        store::<S>(I::minimum(block, group).1.bitcast(), lines, words + 1);
    }
}

#[inline(always)]
fn store<S: Simd>(vector: S::i32s, lines: &mut [i32], line: usize) {
    vector.store_slice(&mut lines[line * BLOCK_COLUMNS..][..lanes::<S, f32>()]);
}

impl<I: Integers> Unpacked<'_, I> {
    const VECTORS: usize = I::GROUP / 4 + 1 + I::HAS_MINIMUM as usize;

    /// Adds the products with these groups of each row of `x` to that row of `out`.
    #[inline(always)]
    fn add_products<S: Simd>(
        &self,
        simd: S,
        strip: &Strip<'_>,
        x: &[RoundedGroup],
        out: &mut [f32],
    ) {
        let (rows, lanes) = (out.len() / BLOCK_COLUMNS, lanes::<S, f32>());
        let (stride, mut row) = (x.len() / rows, 0);
        while row < rows {
            let (x, out) = (&x[row * stride..], &mut out[row * BLOCK_COLUMNS..]);
            // The integer sums and the totals take 24 of AVX-512's 32 registers, and 12 of AVX2's 16.
            macro_rules! tiles {
                ($rows:literal) => {{
                    if const { size_of::<S::f32s>() == 64 } {
                        self.add_tile::<S, $rows, 4>(simd, x, stride, 0, out);
                    } else {
                        for panel in (0..strip.panels::<S>()).step_by(2) {
                            self.add_tile::<S, $rows, 2>(simd, x, stride, panel * lanes, out);
                        }
                    }
                    $rows
                }};
            }
            row += match rows - row {
                1 => tiles!(1),
                2 | 4 => tiles!(2),
                _ => tiles!(3),
            };
        }
    }

    /// Does so for the first `ROWS` rows, which are `stride` apart in `x`, and for some vectors from `column`.
    #[inline(always)]
    fn add_tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        x: &[RoundedGroup],
        stride: usize,
        column: usize,
        out: &mut [f32],
    ) {
        let (lanes, words, count) = (lanes::<S, f32>(), I::GROUP / 4, self.groups.len());
        let column = column.min(BLOCK_COLUMNS - VECTORS * lanes);
        let (mut rows, mut totals) = ([x; ROWS], [[S::f32s::splat(simd, 0.0); VECTORS]; ROWS]);
        let out = &mut out[..ROWS * BLOCK_COLUMNS];
        let at = |line: usize, vector: usize| line * BLOCK_COLUMNS + column + vector * lanes;
        for row in 0..ROWS {
            rows[row] = &x[row * stride + self.groups.start..][..count];
            for vector in 0..VECTORS {
                totals[row][vector] = SimdBase::from_slice(simd, &out[at(row, vector)..][..lanes]);
            }
        }
        for (group, lines) in zip(0..count, self.words.chunks_exact(Self::VECTORS * BLOCK_COLUMNS))
        {
            let mut dots = [[ByteDot::new(simd, I::BITS, 0); VECTORS]; ROWS];
            for row in 0..ROWS {
                dots[row] = [ByteDot::new(simd, I::BITS, rows[row][group].correction); VECTORS];
            }
            unrolled!(S, word < I::GROUP / 4 => {
                for vector in 0..VECTORS {
                    let codes = SimdBase::from_slice(simd, &lines[at(word, vector)..][..lanes]);
                    for row in 0..ROWS {
                        dots[row][vector].add(codes, rows[row][group].factors[word % MOST_WORDS]);
                    }
                }
            });
            for vector in 0..VECTORS {
                let scale = S::i32s::from_slice(simd, &lines[at(words, vector)..][..lanes]);
                let minimum =
                    S::i32s::from_slice(simd, &lines[at(Self::VECTORS - 1, vector)..][..lanes]);
                for row in 0..ROWS {
                    let (total, floats) =
                        (&mut totals[row][vector], [scale.bitcast(), minimum.bitcast()]);
                    *total =
                        add_group::<S, I>(*total, dots[row][vector], floats, &rows[row][group]);
                }
            }
        }
        for (row, totals) in totals.into_iter().enumerate() {
            for (vector, total) in totals.into_iter().enumerate() {
                total.store_slice(&mut out[at(row, vector)..][..lanes]);
            }
        }
    }
}
