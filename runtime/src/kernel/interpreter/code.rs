//! The instructions that a formula is lowered to, and the registers that they work on.

use smallvec::SmallVec;

use super::loops::{Argument, LANES, Loop, Pass};
use crate::dtype::DType;
use crate::math::Function;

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
    /// The operand that each total over all rows is written to.
    pub(super) totals: Vec<usize>,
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
    /// The bytes from one chunk's value to the next, which are 0 unless it is kept for a later stage.
    pub(super) chunk_step: usize,
    /// The input that the value is, if a block of that can mostly be used where it lies.
    pub(super) borrows: Option<usize>,
}

pub(super) struct Instruction {
    pub(super) action: Action,
    pub(super) arguments: SmallVec<[usize; 3]>,
    /// The register that it writes. One that writes none names its first argument here.
    pub(super) result: usize,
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
    Map(Loop),
    /// As `Map`, one element at a time, for a function and dtype that have no vector loop.
    Apply(Function),
    /// Combines the argument along each row into the result, an accumulator.
    Fold(Loop),
    /// Adds the argument over the block's rows to the partial sums of the total with this index.
    Total(usize, Loop),
    /// Gives each column's position in the row.
    Index,
    /// Gives whether each column's position equals the argument, which is the same along a row.
    Mark,
    /// Fails unless the argument is a position in the row.
    Check,
}

/// The part of an operand's next block that an instruction prefetches: number `share` of `shares`.
#[derive(Clone, Copy)]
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
