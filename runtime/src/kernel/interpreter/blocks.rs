//! How the rows of a call are cut into panels, and those into blocks.

use std::iter::zip;

use super::loops::LANES;
use super::{Operand, is_costly, native};
use crate::dtype::DType;
use crate::kernel::program::Rows;
use crate::math::{Formula, Function, Operation};
use crate::shape::Dims;

/// The elements in a block. A few values of that size fit the first-level cache together.
const BLOCK: usize = 4096;

const LARGE_BLOCK: usize = 32 << 10;

/// The elements in a block of a plain reduction, which goes so fast that the time between its blocks shows.
const PLAIN_BLOCK: usize = 128 << 10;

/// The elements in one block of a long row. The stages of such a row read it from the second level anyway, but a
/// block is summed in `f32`, so a longer one would lose accuracy.
const LONG_ROW_BLOCK: usize = 8 << 10;

/// How many rows a transposed block has side by side if they do not all fit one, and the most columns, whose values it adds one by one.
const ROWS_ACROSS: usize = 1024;
const MOST_COLUMNS_ACROSS: usize = 128;

/// With fewer panels than this, long rows are split among the threads, in segments of at least so many elements.
const FEW_PANELS: usize = 16;
const SEGMENT: usize = 64 << 10;

/// The most elements in a panel that stays in the cache.
const MOST_CACHED: usize = 64 << 10;

/// The cuts. A block has up to `rows` successive rows along the last outer axis, and up to `columns` successive
/// elements of each along the last axis. The blocks of one panel are its *chunks*.
pub(super) struct Blocks {
    /// The dims of [`Rows`], perhaps in another order.
    pub(super) dims: Dims,
    pub(super) outer_axes: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) panels: usize,
    pub(super) chunks: usize,
    /// Whether a vector holds the same column of neighbouring rows, and not neighbours in one row.
    pub(super) is_transposed: bool,
    /// Whether the threads share each panel, in segments of `segment_chunks`.
    pub(super) is_split: bool,
    pub(super) segment_chunks: usize,
    /// Whether another kernel takes the blocks, in an order of its own, and with any rows up to `rows`.
    pub(super) is_epilogue: bool,
}

/// The part of an axis that a block covers, and where that lies among the axes of its group.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    /// The index over the group's other axes, in row-major order.
    pub(super) outer: usize,
    pub(super) first: usize,
    pub(super) len: usize,
}

impl Blocks {
    /// Chooses the cuts, and reorders the strides of `operands` as it does the axes.
    pub(super) fn new(rows: &Rows, formula: &Formula, operands: &mut [Operand]) -> Self {
        let (mut dims, outer_axes) = (rows.dims.clone(), rows.outer_axes);
        let (down, along) = (outer_axes - 1, dims.len() - 1);
        let counts = formula.uses_index();
        // Two short axes would make tiny blocks, so a longer one takes the place of one of them.
        for group in [0..outer_axes, if counts { along } else { outer_axes }..dims.len()] {
            let last = group.end - 1;
            let longest = group.max_by_key(|&axis| dims[axis]).unwrap_or(last);
            if dims[down].saturating_mul(dims[along]) < 4 * LANES {
                dims.swap(longest, last);
                operands.iter_mut().for_each(|operand| operand.strides.swap(longest, last));
            }
        }

        let is_adjacent = |it: &&Operand, axis: usize| it.strides[axis].unsigned_abs() == 1;
        let full = || operands.iter().filter(|it| it.strides[down] != 0 && it.strides[along] != 0);
        let votes = |axis| full().filter(|it| is_adjacent(it, axis)).count();
        let is_transposed = match (dims[down] >= LANES, dims[along] >= LANES) {
            (true, true) => votes(down) > votes(along),
            (has_many_rows, _) => has_many_rows,
        };
        let (down, along) = (dims[down].max(1), dims[along].max(1));
        // A formula that only reduces holds no values in the cache, so it gains from fewer and larger blocks.
        let first_output = operands.len() - formula.outputs.len();
        let stores_rows = operands[first_output..].iter().any(|it| it.varies_along_row(outer_axes));
        // One that does not reduce reads each block once, and somewhat longer loops pay for leaving the first level.
        let reduces = formula
            .steps
            .iter()
            .any(|it| matches!(it.operation, Operation::Reduce(..) | Operation::Total(_)));
        let block = match (stores_rows, reduces) {
            (true, true) => BLOCK,
            (true, false) => light_block(formula, operands, [down, along]).unwrap_or(2 * BLOCK),
            (false, _) => LARGE_BLOCK,
        };
        let is_plain = !stores_rows
            && varying_functions(formula).next().is_none()
            && operands.iter().all(|it| it.dtype == it.dtype.compute());
        let (block_rows, columns) = if is_transposed {
            let block_rows = if down <= 2 * ROWS_ACROSS { down } else { ROWS_ACROSS };
            let elements = if is_plain { PLAIN_BLOCK } else { block.max(4 * BLOCK) };
            (block_rows, along.min(elements / block_rows).min(MOST_COLUMNS_ACROSS))
        } else {
            let part = if reduces { block.max(LONG_ROW_BLOCK) } else { block };
            let columns = if along <= part + part / 2 { along } else { part };
            let plain_rows =
                if is_plain { (PLAIN_BLOCK / columns).min(down / FEW_PANELS) } else { 0 };
            ((block / columns).max(plain_rows).clamp(1, down), columns)
        };

        let blocks = Self::cut(dims, outer_axes, [block_rows, columns]);
        let segment_chunks = (SEGMENT.max(8 * block) / (block_rows * columns)).max(4);
        let is_split = blocks.panels < FEW_PANELS && blocks.chunks > segment_chunks;
        Self { is_transposed, is_split, segment_chunks, ..blocks }
    }

    /// The blocks of an epilogue, which have at most this size.
    pub(super) fn of_size(rows: &Rows, [most_rows, most_columns]: [usize; 2]) -> Self {
        let Rows { dims, outer_axes, .. } = rows;
        let size = [most_rows.min(dims[outer_axes - 1]), most_columns.min(dims[dims.len() - 1])];
        Self { is_epilogue: true, ..Self::cut(dims.clone(), *outer_axes, size) }
    }

    fn cut(dims: Dims, outer_axes: usize, [rows, columns]: [usize; 2]) -> Self {
        let count = |dims: &[usize], len: usize| match dims.split_last() {
            Some((last, others)) => last.div_ceil(len) * others.iter().product::<usize>(),
            None => 1,
        };
        let (panels, chunks) =
            (count(&dims[..outer_axes], rows), count(&dims[outer_axes..], columns));
        Self {
            dims,
            outer_axes,
            rows,
            columns,
            panels,
            chunks,
            is_transposed: false,
            is_split: false,
            segment_chunks: chunks,
            is_epilogue: false,
        }
    }

    /// The number of elements in a panel, at most.
    pub(super) fn panel_len(&self) -> usize {
        self.rows * self.columns * self.chunks
    }

    /// Whether a panel, and the next one, stay in the second-level cache from the first stage to the last.
    #[inline]
    pub(super) fn stays_in_cache(&self) -> bool {
        !self.is_split && self.panel_len() <= MOST_CACHED
    }

    #[inline]
    pub(super) fn panel(&self, index: usize) -> Span {
        Span::nth(index, self.rows, &self.dims[..self.outer_axes])
    }

    #[inline]
    pub(super) fn chunk(&self, index: usize) -> Span {
        Span::nth(index, self.columns, &self.dims[self.outer_axes..])
    }

    /// The position in its row of the first column of `chunk`.
    #[inline]
    pub(super) fn position(&self, chunk: Span) -> usize {
        chunk.outer * self.dims[self.dims.len() - 1] + chunk.first
    }

    /// The offset in `operand` of the first element of a block.
    #[inline]
    pub(super) fn offset(&self, operand: &Operand, panel: Span, chunk: Span) -> usize {
        let (dims, strides) =
            (self.dims.split_at(self.outer_axes), operand.strides.split_at(self.outer_axes));
        let offset = panel.offset(dims.0, strides.0) + chunk.offset(dims.1, strides.1);
        operand.origin.wrapping_add_signed(offset)
    }

    /// The strides of `operand` from one row of a block to the next, and from one column to the next.
    #[inline]
    pub(super) fn strides(&self, operand: &Operand) -> [isize; 2] {
        [operand.strides[self.outer_axes - 1], operand.strides[self.dims.len() - 1]]
    }

    /// Reorders a pair for rows and columns into one for *lines*, and for the elements of a line, which vectors hold.
    #[inline(always)]
    pub(super) fn by_lines<T>(&self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }
}

/// The functions that `formula` applies to each element.
fn varying_functions(formula: &Formula) -> impl Iterator<Item = Function> {
    formula.steps.iter().filter(|step| step.varies).filter_map(|step| match step.operation {
        Operation::Apply(function, _) => Some(function),
        _ => None,
    })
}

/// The elements in a block, if the formula is one cheap function of large operands with long lines of `f32`. Its native loop
/// holds no values, and goes so fast that the time between its blocks shows.
fn light_block(
    formula: &Formula,
    operands: &[Operand],
    [down, along]: [usize; 2],
) -> Option<usize> {
    let mut functions = varying_functions(formula);
    let is_light = matches!([functions.next(), functions.next()], [Some(it), None] if !is_costly(it))
        && native::has_avx512().is_some()
        && along >= 4 * LANES
        && down.saturating_mul(along) >= FEW_PANELS * PLAIN_BLOCK
        && operands
            .iter()
            .all(|it| it.dtype == DType::F32 && matches!(it.strides.last(), Some(0 | 1)));
    if !is_light {
        return None;
    }
    // With several inputs the next block is prefetched, and so must fit the second-level cache beside this one.
    let streams = operands.iter().filter(|it| it.strides.last() == Some(&1)).count();
    let (most, len) =
        (if streams <= 2 { PLAIN_BLOCK } else { LARGE_BLOCK }, down.saturating_mul(along));
    // So few blocks must divide evenly among the threads.
    let even = len.div_ceil(len.div_ceil(most).next_multiple_of(FEW_PANELS));
    Some(even.next_multiple_of(if along < even { along } else { LANES }))
}

impl Span {
    #[inline]
    fn nth(index: usize, len: usize, dims: &[usize]) -> Self {
        let dim = dims[dims.len() - 1];
        let (outer, first) = match dims {
            [_] => (0, index * len),
            _ => {
                let spans = dim.div_ceil(len).max(1);
                (index / spans, index % spans * len)
            }
        };
        Self { outer, first, len: len.min(dim.saturating_sub(first)) }
    }

    #[inline]
    fn offset(self, dims: &[usize], strides: &[isize]) -> isize {
        let last = dims.len() - 1;
        let (mut offset, mut outer) = (self.first as isize * strides[last], self.outer);
        for (&dim, stride) in zip(&dims[..last], strides).rev() {
            if outer == 0 || dim == 0 {
                break;
            }
            offset += (outer % dim) as isize * stride;
            outer /= dim;
        }
        offset
    }
}
