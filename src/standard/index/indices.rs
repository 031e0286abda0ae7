//! A tensor of indices, as the CPU's kernels read it.

use std::ops::Deref;

use opwright::cpu::simd::vectorize;
use opwright::cpu::{parallel, prefetch};
use opwright::memory::Scratch;
use opwright::prelude::*;

use crate::standard::shared::lanes::Lanes;

/// Indices into one axis of a tensor, in row-major order. They may be out of range.
pub(super) struct Indices<'a> {
    argument: &'static str,
    values: Values<'a>,
    pub(super) axis: usize,
    pub(super) lanes: Lanes,
}

enum Values<'a> {
    Borrowed(&'a [i64]),
    Converted(Scratch<i64>),
}

impl<'a> Indices<'a> {
    pub(super) fn new(
        argument: &'static str,
        indices: &View<'a>,
        dims: &[usize],
        axis: i32,
    ) -> Result<Self> {
        let count = indices.meta().numel();
        let is_packed = count > 0 && Layout::RowMajor.packs(indices.dims(), indices.strides());
        let values = match indices.memory().filter(|_| is_packed) {
            Some(memory) => Values::Borrowed(&memory[indices.origin()..][..count]),
            None => {
                let mut values = Scratch::new(count)?;
                indices.copy_to_slice(&mut values)?;
                Values::Converted(values)
            }
        };
        let (axis, lanes) = (axis.resolve(dims.len())?, Lanes::along(dims, axis)?);
        Ok(Self { argument, values, axis, lanes })
    }

    /// The same indices, into an axis that has only the `used` slices. Those are sorted, and include all that it names.
    pub(super) fn among(&self, used: &[usize]) -> Result<Self> {
        let position = |&index: &i64| used.partition_point(|&it| it < index as usize) as i64;
        let values = Values::Converted(Scratch::collect(self.iter().map(position))?);
        Ok(Self { values, lanes: Lanes { len: used.len(), ..self.lanes }, ..*self })
    }

    /// Fails with the first index that is out of range.
    pub(super) fn check(&self) -> Result<()> {
        let size = self.lanes.len;
        let is_bad = move |index: i64| within(index, size).is_none();
        let parts = self.chunks(parallel::items_per_task(self.len(), 1));
        let verdict = parallel::try_for_each(parts, self.len(), |(): &mut (), part| {
            let any_is_bad = vectorize(
                #[inline(always)]
                || part.iter().fold(false, |any, &index| any | is_bad(index)),
            );
            if any_is_bad { Err(()) } else { Ok(()) }
        });
        match verdict.err().and_then(|()| self.iter().find(|&&index| is_bad(index))) {
            Some(&index) => Err(out_of_range(self.argument, index, self.axis, size)),
            None => Ok(()),
        }
    }
}

impl Deref for Indices<'_> {
    type Target = [i64];

    #[inline]
    fn deref(&self) -> &[i64] {
        match &self.values {
            Values::Borrowed(values) => values,
            Values::Converted(values) => values,
        }
    }
}

/// `index`, if it is in range for an axis of `size`.
#[inline(always)]
pub(super) fn within(index: i64, size: usize) -> Option<usize> {
    (index.cast_unsigned() < size as u64).then_some(index as usize)
}

/// Prefetches the lane that follows `lane` in memory, if the `count` indices that it gets will reach most of its cache lines.
/// Those come much faster in order than one by one at random.
#[inline(always)]
pub(super) fn prefetch_next<T>(lane: &[T], count: usize) {
    if (256..=(64 * count).min(16 << 10)).contains(&size_of_val(lane)) {
        prefetch(lane, lane.len());
    }
}

pub(super) fn out_of_range(argument: &'static str, index: i64, axis: usize, size: usize) -> Error {
    let cause = format!("index {index} is out of range for axis {axis} of size {size}");
    Error::invalid_argument(argument, cause)
}
