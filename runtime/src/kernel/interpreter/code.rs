//! The instructions that a formula is lowered to, and the registers that they work on.

use std::ops::Range;

use smallvec::SmallVec;

use super::loops::{Argument, LANES, Loop, Pass};
use super::native::Loops;
use crate::dtype::DType;
use crate::math::{Function, Reducer};

/// A formula as instructions.
#[derive(Default)]
pub(super) struct Code {
    /// What a thread runs once, to compute the values that all panels share.
    pub(super) setup: Vec<Instruction>,
    pub(super) stages: Vec<Stage>,
    pub(super) registers: Vec<Register>,
    /// The size of the memory that holds all the registers.
    pub(super) bytes: usize,
    /// The start of that memory before each panel: every reduction's accumulators, at their identities.
    pub(super) identities: Vec<u8>,
    pub(super) totals: Vec<Total>,
    pub(super) native: Option<Loops>,
}

impl Code {
    /// The size of one chunk's partial sums, for all the totals together.
    pub(super) fn totals_bytes(&self) -> usize {
        self.totals.last().map_or(0, |total| total.bytes.end)
    }
}

/// An output with a sum over all rows for each column.
pub(super) struct Total {
    pub(super) operand: usize,
    /// The dtype of its partial sums, and where they are among those of a chunk.
    pub(super) dtype: DType,
    pub(super) bytes: Range<usize>,
}

#[derive(Default)]
pub(super) struct Stage {
    /// What runs once for a panel, to compute the values that are the same along a row.
    pub(super) prologue: Vec<Instruction>,
    /// What runs for each chunk.
    pub(super) body: Vec<Instruction>,
    pub(super) accumulators: Vec<Accumulator>,
}

/// Room for one value of a block. A value is packed, and has room after it for a vector that overruns its end.
#[derive(Clone, Copy)]
pub(super) struct Register {
    pub(super) dtype: DType,
    /// Whether the value differs between the rows of a block, and between its columns.
    pub(super) varies: [bool; 2],
    pub(super) offset: usize,
    pub(super) bytes: usize,
    /// Whether later stages may use the value of each chunk.
    pub(super) is_kept: bool,
    /// The bytes from one chunk's value to the next, which are 0 unless it is kept for a later stage.
    pub(super) chunk_step: usize,
    /// The input that the value is, if a block of that can mostly be used where it lies.
    pub(super) borrows: Option<usize>,
}

pub(super) struct Instruction {
    pub(super) action: Action,
    /// The registers that it reads, and those that it writes.
    pub(super) arguments: SmallVec<[usize; 4]>,
    pub(super) results: SmallVec<[usize; 4]>,
    pub(super) prefetch: Option<Prefetch>,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    /// Sets the result to the element with these bytes.
    Fill([u8; 16]),
    /// Reads the block of this operand.
    Load(usize),
    /// Writes the block of this operand.
    Store(usize),
    Cast,
    /// Applies the function, with this loop, or else one element at a time.
    Apply(Function, Option<Loop>),
    /// Combines the argument along each row into the result, an accumulator.
    Fold(Reducer, Loop),
    /// Adds one block's sums, which are the argument, to the result, and clears them for the next block.
    Flush(Loop),
    /// Reduces a condition to the position of the first element that it holds for, or else to the row's length.
    First,
    /// Reduces the first argument to its element at the position that the second gives.
    Pick,
    /// Runs the native loop with this index. That of a prologue has one line, with an element for each row.
    Native {
        index: usize,
        is_prologue: bool,
    },
    /// Adds the argument over the block's rows to the partial sums of the total with this index.
    Total(usize, Loop),
    /// Gives each column's position in the row.
    Index,
    /// Gives whether each column's position equals the argument, which is the same along a row.
    Mark,
    /// Makes the run fail unless the argument is a position in the row.
    Check,
}

/// The part of an operand's next block that an instruction prefetches: number `share` of `shares`, a power of two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Prefetch {
    pub(super) operand: usize,
    pub(super) share: usize,
    pub(super) shares: usize,
}

/// Where a reduction keeps its result so far, one for each row of a panel.
pub(super) struct Accumulator {
    pub(super) offset: usize,
    pub(super) dtype: DType,
    /// The loop that combines one line of accumulators into another.
    pub(super) combine: Loop,
}

impl Accumulator {
    /// Combines the results of a segment into `results`. Both are copies of the registers' first bytes.
    pub(super) fn join(&self, results: &mut [u8], segment: &[u8], rows: usize) {
        let bytes = self.offset..self.offset + rows.next_multiple_of(LANES) * self.dtype.size();
        let mut pass = Pass::new(&mut results[bytes.clone()], [1, rows]);
        pass.arguments[0] = Argument { bytes: &segment[bytes], line_step: 0, is_scalar: false };
        (self.combine)(&mut pass);
    }
}
