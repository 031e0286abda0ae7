//! The CPU's loop that spreads each window's gradient over its elements.
//!
//! A task owns a band of an image's rows, and goes through the windows that reach into it. So an element gets its terms in
//! the order of the windows, however the image is cut.

use std::ops::Range;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::kernel::narrow_with;
use opwright::prelude::*;

use super::grid::Grid;
use super::strips::{Strips, strip_of, strip_of_mut};
use crate::standard::shared::runs::runs;

/// Which elements of a window get its gradient.
#[derive(Clone, Copy)]
pub(super) enum Heirs<'a, T> {
    /// All get an equal share.
    All,
    /// The first element of `x` that is NaN, or equals the window's pixel of `out`, gets it whole.
    FirstLargest { x: &'a [T], out: &'a [T] },
}

impl Grid {
    pub(super) fn spread<T: FloatElement>(
        &self,
        heirs: Heirs<'_, T>,
        out_grad: &[T],
        depth: usize,
        x_grad: &mut [T],
    ) -> Result<()> {
        let (height, row_len) = (self.rows.sizes().0, self.columns.sizes().0 * depth);
        parallel::try_for_each_rows(x_grad, row_len, row_len, |first, mut rest| {
            let mut wide = Vec::new();
            for (image, band) in runs(first..first + rest.len() / row_len, height) {
                let rows = rest
                    .split_off_mut(..band.len() * row_len)
                    .expect("the bands add up to the rows");
                narrow_with(rows, &mut wide, |totals| {
                    totals.fill(T::Compute::default());
                    let band = Band { grid: self, heirs, out_grad, depth, image, rows: band };
                    vectorize(
                        #[inline(always)]
                        || band.add_to(totals),
                    );
                })?;
            }
            Ok(())
        })
    }
}

/// Some rows of one image.
struct Band<'a, T> {
    grid: &'a Grid,
    heirs: Heirs<'a, T>,
    out_grad: &'a [T],
    depth: usize,
    image: usize,
    rows: Range<usize>,
}

impl<T: FloatElement> Band<'_, T> {
    #[inline(always)]
    fn add_to(&self, totals: &mut [T::Compute]) {
        let ((_, output_rows), (_, output_columns)) =
            (self.grid.rows.sizes(), self.grid.columns.sizes());
        for row in self.grid.rows.covering(&self.rows) {
            let rows = self.grid.rows.at(row);
            for column in 0..output_columns {
                let pixel = (self.image * output_rows + row) * output_columns + column;
                let (rows, columns) = (rows.clone(), self.grid.columns.at(column));
                Spread { band: self, pixel, rows, columns, totals }.all_strips(self.depth);
            }
        }
    }
}

/// One window that reaches into a band, whose gradient is `totals`.
struct Spread<'a, T: Element> {
    band: &'a Band<'a, T>,
    /// The number of the window's pixel in the output.
    pixel: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    totals: &'a mut [T::Compute],
}

impl<T: FloatElement> Strips for Spread<'_, T> {
    #[inline(always)]
    fn strip<const N: usize>(&mut self, first: usize) {
        let &Band { grid, heirs, out_grad, depth, image, rows: ref band } = self.band;
        let ((height, _), (width, _)) = (grid.rows.sizes(), grid.columns.sizes());
        let at = |row: usize, column: usize| (row * width + column) * depth + first;
        let (zero, end) = (T::Compute::default(), self.rows.end.min(band.end));
        let mut terms: [_; N] = widened(out_grad, self.pixel * depth + first);

        let Heirs::FirstLargest { x, out } = heirs else {
            let count = T::Compute::constant(grid.count(&self.rows, &self.columns) as f64);
            terms.iter_mut().for_each(|term| *term /= count);
            for row in self.rows.start.max(band.start)..end {
                for column in self.columns.clone() {
                    add(strip_of_mut(self.totals, at(row - band.start, column)), &terms);
                }
            }
            return;
        };
        let largest: [_; N] = widened(out, self.pixel * depth + first);
        // The rows above the band may claim the gradient, though it is another task that gives it to them.
        for row in self.rows.start..end {
            for column in self.columns.clone() {
                let mut claims: [_; N] = widened(x, at(image * height + row, column));
                for lane in 0..N {
                    let is_largest = (claims[lane] == largest[lane]) | claims[lane].is_nan();
                    claims[lane] = if is_largest { terms[lane] } else { zero };
                    terms[lane] = if is_largest { zero } else { terms[lane] };
                }
                if row >= band.start {
                    add(strip_of_mut(self.totals, at(row - band.start, column)), &claims);
                }
            }
        }
    }
}

#[inline(always)]
fn widened<T: Element, const N: usize>(values: &[T], first: usize) -> [T::Compute; N] {
    let (strip, mut wide) = (strip_of::<T, N>(values, first), [T::Compute::default(); N]);
    for lane in 0..N {
        wide[lane] = strip[lane].widen();
    }
    wide
}

#[inline(always)]
fn add<C: Float, const N: usize>(totals: &mut [C; N], terms: &[C; N]) {
    for lane in 0..N {
        totals[lane] += terms[lane];
    }
}
