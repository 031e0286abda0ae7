//! How finished sums are stored.
//!
//! A sum that underflows may be a negative zero, unless a product with zero follows. Adding zero to each sum takes that sign
//! away, so that it does not show which zeros were skipped.

use std::iter::zip;

use opwright::cpu::simd::{Simd, SimdBase};

use super::{Factor, lanes};

/// What is added to the sums as they are stored.
#[derive(Clone, Copy)]
pub(crate) enum Addend<'a, C> {
    Nothing,
    /// The values that the result has already.
    Own,
    /// A matrix whose first element stands for the result's at `origin`.
    Rows {
        values: &'a [C],
        stride: usize,
        origin: [usize; 2],
    },
}

impl<'a, C: Factor> Addend<'a, C> {
    pub(super) fn bias(values: &'a [C]) -> Self {
        Self::Rows { values, stride: 0, origin: [0, 0] }
    }

    /// The addends of `out`, which starts at `[row, column]` of the result.
    #[inline(always)]
    fn of<'o>(self, [row, column]: [usize; 2], out: &'o [C]) -> Option<&'o [C]>
    where
        'a: 'o,
    {
        match self {
            Self::Nothing => None,
            Self::Own => Some(out),
            Self::Rows { values, stride, origin } => {
                Some(&values[(row - origin[0]) * stride + column - origin[1]..][..out.len()])
            }
        }
    }

    /// Writes `sums` plus their addends to `out`, which starts at `at` in the result.
    #[inline(always)]
    pub(super) fn store_vectors<S: Simd, const VECTORS: usize>(
        self,
        simd: S,
        at: [usize; 2],
        mut sums: [C::Native<S>; VECTORS],
        out: &mut [C],
    ) {
        let lanes = lanes::<S, C>();
        for sum in &mut sums {
            *sum += <C::Native<S> as SimdBase<S>>::splat(simd, C::default());
        }
        if let Some(addends) = self.of(at, out) {
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum += <C::Native<S> as SimdBase<S>>::from_slice(
                    simd,
                    &addends[vector * lanes..][..lanes],
                );
            }
        }
        for (vector, sum) in sums.iter().enumerate() {
            sum.store_slice(&mut out[vector * lanes..][..lanes]);
        }
    }

    /// As [`Self::store_vectors`], for single elements.
    #[inline(always)]
    pub(super) fn store_each(self, at: [usize; 2], sums: &[C], out: &mut [C]) {
        let unsigned = sums.iter().map(|&sum| sum + C::default());
        if let Self::Own = self {
            return zip(out, unsigned).for_each(|(out, sum)| *out += sum);
        }
        match self.of(at, &sums[..out.len()]) {
            Some(addends) => {
                zip(out, zip(unsigned, addends)).for_each(|(out, (sum, &it))| *out = sum + it)
            }
            None => zip(out, unsigned).for_each(|(out, sum)| *out = sum),
        }
    }
}
