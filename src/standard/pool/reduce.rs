//! The CPU's loop that folds each window into one pixel.

use std::iter::zip;
use std::marker::PhantomData;
use std::ops::Range;

use opwright::cpu::simd::vectorize;
use opwright::cpu::{fold, parallel, prefetch};
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::grid::{Grid, Windows};
use super::strips::{Strips, strip_of, strip_of_mut};
use crate::standard::reduce::{Max, Mean, Reducer, Sum, Summand};

/// From this width on, a mean adds up each row of its window first.
const WIDE_WINDOW: usize = 16;

/// So many pixels of such a row are added in their compute type. Widening each to 64 bits would take longer than reading it.
const FEW_PIXELS: usize = 8;

impl Grid {
    pub(super) fn maxima<T: RealElement>(&self, x: &[T], depth: usize, out: &mut [T]) {
        self.fold::<T, Max, T>(self, x, depth, out, <Max as Reducer<T>>::finish);
    }

    pub(super) fn means<T: FloatElement + Summand<Sum = T, Wide = f64>>(
        &self,
        x: &[T],
        depth: usize,
        out: &mut [T],
    ) -> Result<()> {
        let finish = <Mean as Reducer<T>>::finish;
        if self.columns.at(0).len() < WIDE_WINDOW {
            self.fold::<T, Sum, T>(self, x, depth, out, finish);
            return Ok(());
        }
        // There may be only one window, as in a global average. Its rows give every thread work, and are read in order.
        let (width, output_columns) = self.columns.sizes();
        let mut sums = Scratch::<f64>::new((x.len() / width).saturating_mul(output_columns))?;
        self.sum_rows(x, depth, &mut sums);
        let down_columns = Self { columns: Windows::single(output_columns), ..*self };
        down_columns.fold::<f64, Sum, T>(self, &sums, depth, out, finish);
        Ok(())
    }

    /// Sums each row of `x` over the columns of each window.
    fn sum_rows<T: FloatElement>(&self, x: &[T], depth: usize, sums: &mut [f64]) {
        let (width, output_columns) = self.columns.sizes();
        parallel::for_each_rows(
            sums,
            depth,
            depth * self.columns.at(0).len() / 4,
            |first, sums| {
                for (pixel, sums) in zip(first.., sums.chunks_exact_mut(depth)) {
                    let (row, columns) =
                        (pixel / output_columns, self.columns.at(pixel % output_columns));
                    let window =
                        &x[(row * width + columns.start) * depth..][..columns.len() * depth];
                    sums.fill(0.0);
                    vectorize(
                        #[inline(always)]
                        || {
                            for pixels in window.chunks(FEW_PIXELS * depth) {
                                FewPixels { pixels, sums }.all_strips(depth);
                            }
                        },
                    );
                }
            },
        );
    }

    /// `finish` gets each total with the count of the window at the same position in `whole`.
    fn fold<T: Element, R: Reducer<T>, U: Element>(
        &self,
        whole: &Self,
        x: &[T],
        depth: usize,
        out: &mut [U],
        finish: impl Fn(R::Total, usize) -> U + Copy + Sync,
    ) {
        let ((height, output_rows), (width, output_columns)) =
            (self.rows.sizes(), self.columns.sizes());
        let (row_len, image_len) = (output_columns * depth, height * width * depth);
        let row_cost = row_len * self.rows.at(0).len() * self.columns.at(0).len() / 4;
        parallel::for_each_rows(out, row_len, row_cost, |first, out| {
            for (row, out) in zip(first.., out.chunks_mut(row_len)) {
                let (image, row) = (&x[row / output_rows * image_len..], row % output_rows);
                let (rows, whole_rows) = (self.rows.at(row), whole.rows.at(row));
                vectorize(
                    #[inline(always)]
                    || {
                        for (position, out) in out.chunks_exact_mut(depth).enumerate() {
                            let count = whole.count(&whole_rows, &whole.columns.at(position));
                            let mut window = Fold {
                                image,
                                width,
                                rows: rows.clone(),
                                columns: self.columns.at(position),
                                finish: move |total| finish(total, count),
                                out,
                                reducer: PhantomData::<R>,
                            };
                            window.all_strips(depth);
                        }
                    },
                );
            }
        });
    }
}

/// Writes the mean of each of as many equal parts of `x` as `out` has elements.
pub(super) fn means_of_planes<T: FloatElement>(x: &[T], out: &mut [T]) {
    /// So many elements are added in their compute type, in many lanes.
    const BLOCK: usize = 4096;
    let len = x.len() / out.len();
    parallel::for_each_rows(out, 1, len / 4, |first, out| {
        vectorize(
            #[inline(always)]
            || {
                for (plane, out) in zip(x[first * len..].chunks_exact(len), out) {
                    let mut total = 0.0;
                    for block in plane.chunks(BLOCK) {
                        total += fold(block, T::Compute::default(), T::widen, |a, b| a + b)
                            .cast::<f64>();
                    }
                    *out = (total / len as f64).cast();
                }
            },
        );
    });
}

/// One window, and the pixel that it is folded into.
struct Fold<'a, T, R, U, F> {
    image: &'a [T],
    width: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    finish: F,
    out: &'a mut [U],
    reducer: PhantomData<R>,
}

impl<T: Element, R: Reducer<T>, U, F: Fn(R::Total) -> U> Strips for Fold<'_, T, R, U, F> {
    #[inline(always)]
    fn strip<const N: usize>(&mut self, first: usize) {
        let (depth, mut totals) = (self.out.len(), [R::identity(); N]);
        for row in self.rows.clone() {
            let start = (row * self.width + self.columns.start) * depth;
            let mut pixels = &self.image[start..][..self.columns.len() * depth];
            while let Some((pixel, rest)) = pixels.split_at_checked(depth) {
                let pixel: &[T; N] = strip_of(pixel, first);
                for at in 0..N {
                    // In this order, a maximum's test for NaN does not wait for the total.
                    totals[at] = R::combine(R::lift(pixel[at]), totals[at]);
                }
                pixels = rest;
            }
        }
        let out: &mut [U; N] = strip_of_mut(self.out, first);
        for at in 0..N {
            out[at] = (self.finish)(totals[at]);
        }
    }
}

/// Neighbouring pixels, and the sums that they are added to.
struct FewPixels<'a, T> {
    pixels: &'a [T],
    sums: &'a mut [f64],
}

impl<T: FloatElement> Strips for FewPixels<'_, T> {
    #[inline(always)]
    fn strip<const N: usize>(&mut self, first: usize) {
        let (mut pixels, mut totals) = (self.pixels, [T::Compute::default(); N]);
        while let Some((pixel, rest)) = pixels.split_at_checked(self.sums.len()) {
            let pixel: &[T; N] = strip_of(pixel, first);
            prefetch(pixel, self.pixels.len());
            for at in 0..N {
                totals[at] += pixel[at].widen();
            }
            pixels = rest;
        }
        let sums: &mut [f64; N] = strip_of_mut(self.sums, first);
        for at in 0..N {
            sums[at] += totals[at].cast::<f64>();
        }
    }
}
