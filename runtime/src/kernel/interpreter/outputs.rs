//! The outputs of a run, which several threads write at once.
#![expect(unsafe_code, reason = "the blocks of different threads interleave in memory")]

use std::marker::PhantomData;
use std::ptr::NonNull;

use smallvec::SmallVec;

use super::native::Lines;
use crate::cpu::{STREAMING_BYTES, fence_streamed_stores, stream};
use crate::dtype::DType;
use crate::transform::Matrix;

/// The memory of all outputs.
pub(super) struct Outputs<'a> {
    slices: SmallVec<[NonNull<[u8]>; 4]>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: the memory is reached only through a `Writer`, and no two of those touch the same element.
unsafe impl Sync for Outputs<'_> {}

/// One thread's access to the outputs.
pub(super) struct Writer<'a> {
    outputs: &'a Outputs<'a>,
    has_streamed: bool,
}

/// A block of an output: its first element's offset, and its strides between lines and within one.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) output: usize,
    pub(super) dtype: DType,
    pub(super) origin: usize,
    pub(super) dims: [usize; 2],
    pub(super) strides: [isize; 2],
}

impl<'a> Outputs<'a> {
    pub(super) fn new(writes: &'a mut [&mut [u8]]) -> Self {
        let slices = writes.iter_mut().map(|bytes| NonNull::from(&mut **bytes)).collect();
        Self { slices, borrow: PhantomData }
    }

    /// Where an output starts, to prefetch from.
    pub(super) fn address(&self, output: usize) -> usize {
        self.slices[output].addr().get()
    }

    /// # Safety
    /// No element that this writer touches is touched by another while both exist, or written by this one again.
    pub(super) unsafe fn writer(&'a self) -> Writer<'a> {
        Writer { outputs: self, has_streamed: false }
    }
}

impl Block {
    /// Whether the block is walked with its two axes swapped, so that its runs of adjacent elements are longer.
    fn is_transposed(&self) -> bool {
        self.dims[1] == 1 || self.strides[1] != 1 && self.strides[0] == 1
    }

    /// Cuts the block, with its axes as they are, into parts whose elements are adjacent. Calls `run` with the offset,
    /// first index and dims of each.
    #[inline(always)]
    fn runs(&self, mut run: impl FnMut(usize, [usize; 2], [usize; 2])) {
        let Self { dims: [lines, len], strides: [line_step, step], .. } = *self;
        let is_adjacent = step == 1 || len == 1;
        if is_adjacent && (lines == 1 || line_step == len as isize) {
            return run(self.origin, [0, 0], self.dims);
        }
        let run_len = if is_adjacent { len } else { 1 };
        for line in 0..lines {
            for first in (0..len).step_by(run_len) {
                let offset = line as isize * line_step + first as isize * step;
                run(self.origin.wrapping_add_signed(offset), [line, first], [1, run_len]);
            }
        }
    }
}

impl Writer<'_> {
    /// The memory from the start of a block, whose lines have adjacent elements, for a native loop to write.
    #[inline(always)]
    pub(super) fn lines(&mut self, Block { output, dtype, origin, strides, .. }: Block) -> Lines {
        let (slice, first) = (self.outputs.slices[output], origin * dtype.size());
        self.has_streamed |= slice.len() >= STREAMING_BYTES;
        let start = slice.cast::<u8>().as_ptr().wrapping_add(first);
        Lines {
            start,
            len: slice.len().saturating_sub(first),
            step: strides[0] as usize * dtype.size(),
        }
    }

    fn bytes(&mut self, block: &Block, origin: usize, len: usize) -> &mut [u8] {
        let (slice, size) = (self.outputs.slices[block.output], block.dtype.size());
        let (start, len) = (origin * size, len * size);
        assert!(start + len <= slice.len(), "a block lies inside its output");
        // SAFETY: the range is inside the slice, which `Outputs` borrows, and only this writer touches its elements.
        unsafe { std::slice::from_raw_parts_mut(slice.cast::<u8>().add(start).as_ptr(), len) }
    }

    /// Casts `values` into `block`, which has the same dims, with stores that bypass the cache if `is_streamed`.
    #[inline]
    pub(super) fn store(&mut self, mut values: Matrix<'_>, mut block: Block, is_streamed: bool) {
        if block.is_transposed() {
            values = values.transposed();
            block.dims.reverse();
            block.strides.reverse();
        }
        block.runs(|origin, [line, first], [lines, len]| {
            let part = values.part(line..line + lines, first..first + len);
            self.has_streamed |= is_streamed;
            let to = self.bytes(&block, origin, lines * len);
            match part.as_packed(block.dtype) {
                // SAFETY: this writer does not touch the elements again, and its `drop` runs the fence.
                Some(from) if is_streamed => unsafe { stream(from, to) },
                _ => part.pack(to, block.dtype),
            }
        });
    }

    /// Casts the present elements of `block` into `to`, packed. That is how an input is read that an output overwrites.
    pub(super) fn load(&mut self, block: Block, to: &mut [u8], dtype: DType) {
        block.runs(|origin, [line, first], [lines, len]| {
            let from = self.bytes(&block, origin, lines * len);
            let to = &mut to[(line * block.dims[1] + first) * dtype.size()..];
            Matrix::of_bytes(from, block.dtype, 0, [lines, len], [len as isize, 1]).pack(to, dtype);
        });
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if self.has_streamed {
            fence_streamed_stores();
        }
    }
}
