//! The ways in which operands of some dtypes are loaded and multiplied. The sums are always in the compute type.

use std::iter::zip;
use std::marker::PhantomData;

use bytemuck::{Pod, cast, cast_slice};
use opwright::cpu::simd::{
    Bf16Dot, Simd, SimdBase, SimdFloat, SimdFloatElement, load_bf16, load_f16, vectorize,
};
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::Factor;
use super::right::{PANEL, Panels, grown, with_spare_row};

pub(super) type Vector<S, A> = <<A as Arithmetic>::Sum as SimdFloatElement>::Native<S>;

pub(super) trait Arithmetic: Copy + Sync {
    type Sum: Factor;
    /// The elements of the two operands.
    type Left: Element;
    type Right: Element;
    /// What one lane holds of each: an element, or neighbours along the depth.
    type LeftLane: Pod;
    type RightLane: Pod;

    /// How far along the depth one lane reaches.
    const DEPTH: usize = size_of::<Self::LeftLane>() / size_of::<Self::Left>();

    fn splat<S: Simd>(simd: S, left: Self::LeftLane) -> Vector<S, Self>;
    fn left<S: Simd>(simd: S, lanes: &[Self::LeftLane]) -> Vector<S, Self>;
    fn right<S: Simd>(simd: S, lanes: &[Self::RightLane]) -> Vector<S, Self>;

    #[inline(always)]
    fn mul_add<S: Simd>(
        self,
        a: Vector<S, Self>,
        b: Vector<S, Self>,
        sums: Vector<S, Self>,
    ) -> Vector<S, Self> {
        a.mul_add(b, sums)
    }

    /// A block with these dims as the micro-kernel reads it. `room` is for a copy.
    fn in_lanes<'a>(
        block: Panels<'a, Self::Right>,
        _dims: [usize; 2],
        _room: &'a mut Option<Scratch<Self::RightLane>>,
    ) -> Result<Panels<'a, Self::RightLane>> {
        Ok(Panels {
            values: cast_slice(block.values),
            step: block.step,
            panel_step: block.panel_step,
        })
    }
}

/// Both operands are in the compute type.
#[derive(Clone, Copy)]
pub(super) struct Plain<C>(PhantomData<C>);

impl<C> Plain<C> {
    pub(super) const NEW: Self = Self(PhantomData);
}

impl<C: Factor> Arithmetic for Plain<C> {
    type Sum = C;
    type Left = C;
    type Right = C;
    type LeftLane = C;
    type RightLane = C;

    #[inline(always)]
    fn splat<S: Simd>(simd: S, left: C) -> C::Native<S> {
        SimdBase::splat(simd, left)
    }

    #[inline(always)]
    fn left<S: Simd>(simd: S, lanes: &[C]) -> C::Native<S> {
        SimdBase::from_slice(simd, lanes)
    }

    #[inline(always)]
    fn right<S: Simd>(simd: S, lanes: &[C]) -> C::Native<S> {
        SimdBase::from_slice(simd, lanes)
    }
}

/// The right operand is a 16-bit float, which is widened as it is loaded.
#[derive(Clone, Copy)]
pub(super) struct Widening<W>(PhantomData<W>);

impl<W> Widening<W> {
    pub(super) const NEW: Self = Self(PhantomData);
}

impl<W: Element> Arithmetic for Widening<W> {
    type Sum = f32;
    type Left = f32;
    type Right = W;
    type LeftLane = f32;
    type RightLane = W;

    #[inline(always)]
    fn splat<S: Simd>(simd: S, left: f32) -> S::f32s {
        SimdBase::splat(simd, left)
    }

    #[inline(always)]
    fn left<S: Simd>(simd: S, lanes: &[f32]) -> S::f32s {
        SimdBase::from_slice(simd, lanes)
    }

    #[inline(always)]
    fn right<S: Simd>(simd: S, lanes: &[W]) -> S::f32s {
        match const { matches!(W::DTYPE, DType::F16) } {
            true => load_f16(simd, cast_slice(lanes)),
            false => load_bf16(simd, cast_slice(lanes)),
        }
    }
}

/// Both operands are `bf16`, and a lane holds the bits of two.
#[derive(Clone, Copy)]
pub(super) struct Pairs(pub(super) Bf16Dot);

impl Arithmetic for Pairs {
    type Sum = f32;
    type Left = bf16;
    type Right = bf16;
    type LeftLane = [bf16; 2];
    type RightLane = [bf16; 2];

    #[inline(always)]
    fn splat<S: Simd>(simd: S, left: [bf16; 2]) -> S::f32s {
        SimdBase::splat(simd, cast(left))
    }

    #[inline(always)]
    fn left<S: Simd>(simd: S, lanes: &[[bf16; 2]]) -> S::f32s {
        Self::right(simd, lanes)
    }

    #[inline(always)]
    fn right<S: Simd>(simd: S, lanes: &[[bf16; 2]]) -> S::f32s {
        let bytes: S::u8s = SimdBase::from_slice(simd, cast_slice(lanes));
        opwright::cpu::simd::Bytes::from_bytes(bytes)
    }

    #[inline(always)]
    fn mul_add<S: Simd>(self, a: S::f32s, b: S::f32s, sums: S::f32s) -> S::f32s {
        self.0.mul_add::<S>(a, b, sums)
    }

    /// Interleaves each two rows.
    fn in_lanes<'a>(
        block: Panels<'a, bf16>,
        [rows, columns]: [usize; 2],
        room: &'a mut Option<Scratch<[bf16; 2]>>,
    ) -> Result<Panels<'a, [bf16; 2]>> {
        let step = columns.next_multiple_of(PANEL);
        let values = grown(room, with_spare_row(rows / 2, step))?;
        let (pairs, spare) = values.split_at_mut(rows / 2 * step);
        spare.fill(Default::default());
        vectorize(
            #[inline(always)]
            || {
                for (row, pairs) in pairs.chunks_exact_mut(step).enumerate() {
                    for (panel, pairs) in pairs.as_chunks_mut::<PANEL>().0.iter_mut().enumerate() {
                        let line = &block.values[2 * row * block.step + panel * block.panel_step..];
                        let (even, odd) = (&line[..PANEL], &line[block.step..][..PANEL]);
                        let mut words = [0u32; PANEL];
                        for (word, (even, odd)) in zip(&mut words, zip(even, odd)) {
                            *word = (u32::from(even.to_bits()) | u32::from(odd.to_bits()) << 16)
                                .to_le();
                        }
                        *pairs = cast(words);
                    }
                }
            },
        );
        Ok(Panels { values, step, panel_step: PANEL })
    }
}
