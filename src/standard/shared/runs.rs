//! Going through a task's share of the elements a run at a time, so that the inner loops neither divide nor branch.

use std::iter::{from_fn, zip};
use std::ops::Range;

use opwright::shape::{Dims, Offsets, Strides, merge_axes};

/// Cuts `elements` of a matrix with rows of `row_len` where the rows end. Gives the row and the columns of each run.
pub(crate) fn runs(
    elements: Range<usize>,
    row_len: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let row_len = row_len.max(1);
    let (mut column, mut left) = (elements.start % row_len, elements.len());
    (elements.start / row_len..).map_while(move |row| {
        let run = column..row_len.min(column + left);
        (column, left) = (0, left - run.len());
        (!run.is_empty()).then_some((row, run))
    })
}

/// The elements of a strided tensor in row-major order, as runs that are as long as one stride can walk.
pub(crate) struct StridedRuns {
    /// The axes outside a run.
    dims: Dims,
    strides: Strides,
    origin: usize,
    run_len: usize,
    step: isize,
}

impl StridedRuns {
    pub(crate) fn new(dims: &[usize], strides: &[isize], origin: usize) -> Self {
        let mut operands = [Strides::from_slice(strides)];
        let mut dims = merge_axes(dims, &(0..dims.len()).collect::<Dims>(), &mut operands);
        let [mut strides] = operands;
        let (run_len, step) = dims.pop().zip(strides.pop()).expect("merging leaves two axes");
        Self { dims, strides, origin, run_len, step }
    }

    /// How far apart the elements of a run are in memory.
    #[inline]
    pub(crate) fn step(&self) -> isize {
        self.step
    }

    /// Cuts `elements` into runs. Gives where in memory each starts, and which elements it has.
    pub(crate) fn within(
        &self,
        elements: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let rows = Offsets::new(&self.dims, &self.strides, self.origin);
        let rows = rows.skip(elements.start / self.run_len.max(1));
        zip(rows, runs(elements, self.run_len)).map(|(start, (row, run))| {
            let first = row * self.run_len;
            (
                start.wrapping_add_signed(run.start as isize * self.step),
                first + run.start..first + run.end,
            )
        })
    }

    /// Fills `out` with the elements from number `first` on.
    pub(crate) fn read<T: Copy>(&self, memory: &[T], first: usize, out: &mut [T]) {
        for (start, run) in self.within(first..first + out.len()) {
            let out = &mut out[run.start - first..run.end - first];
            match self.step {
                0 => out.fill(memory[start]),
                1 => out.copy_from_slice(&memory[start..][..out.len()]),
                step => zip(0.., out)
                    .for_each(|(at, out)| *out = memory[start.wrapping_add_signed(at * step)]),
            }
        }
    }
}

/// The most values that [`positions_where`] takes.
pub(crate) const WORD: usize = u64::BITS as usize;

/// The positions in `word` of the values for which `holds` is true. Those are tested in vectors, with no branch for each.
#[inline(always)]
pub(crate) fn positions_where<T: Copy>(
    word: &[T],
    holds: impl Fn(T) -> bool,
) -> impl Iterator<Item = usize> {
    let mut bytes = [0u8; WORD];
    match word.first_chunk::<WORD>() {
        Some(whole) => (0..WORD).for_each(|at| bytes[at] = holds(whole[at]).into()),
        None => zip(&mut bytes, word).for_each(|(byte, &value)| *byte = holds(value).into()),
    }
    let mut bits = 0;
    if bytes != [0; WORD] {
        for (shift, &eight) in zip((0..).step_by(8), bytes.as_chunks().0) {
            // The product has the lowest bit of each of the eight bytes in its highest byte.
            bits |= u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56 << shift;
        }
    }
    from_fn(move || {
        let at = (bits != 0).then_some(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(at)
    })
}
