//! Convolution with one filter for each channel. As a matrix product it would use one vector lane;
//! here the lanes are channels.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::kernel::Matrix;
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::Convolution;
use crate::standard::shared::gemm::Factor;

impl Convolution {
    /// `filters` has a row for each tap and a column for each channel.
    pub(super) fn depthwise<C: Factor>(
        &self,
        padded: &[C],
        filters: Matrix<'_>,
        bias: Option<&[C]>,
        out: &mut [C],
    ) -> Result<()> {
        let channels = self.channels;
        let mut taps = Scratch::<C>::new(self.filter_len() * channels)?;
        filters.copy_to(&mut taps, channels);
        let (starts, offsets) = (self.window_starts()?, try_collect(self.tap_offsets())?);

        parallel::for_each_rows(out, channels, taps.len(), |first, pixels| {
            vectorize(
                #[inline(always)]
                || {
                    for (start, out) in zip(&starts[first..], pixels.chunks_mut(channels)) {
                        match bias {
                            Some(bias) => out.copy_from_slice(bias),
                            None => out.fill(C::default()),
                        }
                        for (offset, weights) in zip(&offsets, taps.chunks(channels)) {
                            let values = zip(&padded[start + offset..], weights);
                            zip(out.iter_mut(), values)
                                .for_each(|(out, (&value, &weight))| *out += value * weight);
                        }
                    }
                },
            );
        });
        Ok(())
    }
}
