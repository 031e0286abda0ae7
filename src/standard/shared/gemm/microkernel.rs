//! The innermost loop: a few rows times a few vectors of the right operand, with every sum held in a register.
//!
//! [`step`] is that arithmetic. `outer.rs` feeds it an element of each row and vectors of neighbouring columns, and `dots.rs`
//! vectors along the depth of both operands.

use std::ops::Range;

use bytemuck::cast_slice;
use opwright::cpu::simd::Simd;
use opwright::kernel::PREFETCHED_ROWS;
use opwright::prelude::*;

use super::PANEL;
use super::arithmetic::{Arithmetic, Vector};

/// With four vectors a row this fills 24 of AVX-512's 32 registers, and with two, 12 of AVX2's 16.
pub(super) const MOST_ROWS: usize = PREFETCHED_ROWS;

pub(super) const fn lanes<S: Simd, A: Arithmetic>() -> usize {
    super::lanes::<S, A::Sum>()
}

/// How many vectors the sums of each of so many rows take.
pub(super) const fn most_vectors<S: Simd>(rows: usize) -> usize {
    let has_32_registers = size_of::<S::f32s>() == 64 || cfg!(target_arch = "aarch64");
    if has_32_registers || rows <= 2 { 4 } else { 2 }
}

/// Whether the CPUs with `S` have this arithmetic. Code for the others is left out of the build.
pub(super) const fn exists<S: Simd, A: Arithmetic>() -> bool {
    A::DEPTH == 1 || lanes::<S, A>() == PANEL
}

pub(super) type Sums<S, A, const ROWS: usize, const VECTORS: usize> =
    [[Vector<S, A>; VECTORS]; ROWS];

/// Adds to each sum the product of its row's vector and its column's.
#[inline(always)]
pub(super) fn step<S: Simd, A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
    arithmetic: A,
    sums: &mut Sums<S, A, ROWS, VECTORS>,
    left: impl Fn(usize) -> Vector<S, A>,
    right: impl Fn(usize) -> Vector<S, A>,
) {
    let mut vectors = sums[0];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = right(index);
    }
    for (row, sums) in sums.iter_mut().enumerate() {
        let left = left(row);
        for index in 0..VECTORS {
            sums[index] = arithmetic.mul_add::<S>(left, vectors[index], sums[index]);
        }
    }
}

/// Evaluates `$body` with the constants set to the first pair that has at least `$rows` and exactly `$vectors`. Each pair
/// is a function of its own, so that it has all the registers.
macro_rules! with_size {
    ($simd:ident, $rows:expr, $vectors:expr, [$(($r:literal, $v:literal)),*], $body:expr) => {
        match ($rows, $vectors) {
            $((..=$r, $v) if const { $v <= most_vectors::<S>($r) } => {
                const ROWS: usize = $r;
                const VECTORS: usize = $v;
                $simd.vectorize(#[inline(always)] || $body)
            })*
            _ => unreachable!("the size fits the registers"),
        }
    };
}
pub(super) use with_size;

/// The rows of the left operand.
#[derive(Clone, Copy)]
pub(super) struct LeftBlock<'a, T> {
    pub(super) values: &'a [T],
    pub(super) starts: &'a [usize],
    /// The row of the result that the first start is for.
    pub(super) first_row: usize,
}

impl<T> LeftBlock<'_, T> {
    /// The starts of `rows`. If those are fewer than `ROWS`, the last is computed again and not stored.
    #[inline(always)]
    pub(super) fn starts<const ROWS: usize>(&self, rows: &Range<usize>) -> [usize; ROWS] {
        let mut starts = [0; ROWS];
        for (index, start) in starts.iter_mut().enumerate() {
            *start = self.starts[(rows.start + index).min(rows.end - 1) - self.first_row];
        }
        starts
    }
}

/// The `len` lanes from each of `starts`.
#[inline(always)]
pub(super) fn lanes_at<T: Element, Lane: bytemuck::Pod, const N: usize>(
    values: &[T],
    starts: [usize; N],
    offset: usize,
    len: usize,
) -> [&[Lane]; N] {
    let mut slices = [&[][..]; N];
    for index in 0..N {
        let elements =
            &values[starts[index] + offset..][..len * (size_of::<Lane>() / size_of::<T>())];
        slices[index] = &cast_slice(elements)[..len];
    }
    slices
}

#[inline(always)]
pub(super) fn groups(all: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(len).map(move |first| first..all.end.min(first + len))
}
