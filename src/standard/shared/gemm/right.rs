//! The right operand of a product, and the blocks in which the micro-kernel reads it.

use std::ops::Range;

use opwright::cpu::prefetch_address;
use opwright::kernel::{BLOCK_COLUMNS, Matrix};
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::LEAST_AHEAD;

/// The columns of a panel. In `f32` it is one vector of AVX-512, and a whole number of any others.
pub(crate) const PANEL: usize = 16;

#[derive(Clone, Copy)]
pub(crate) enum Right<'a> {
    /// A matrix with any strides.
    Matrix(Matrix<'a>),
    /// A matrix that has been packed beforehand.
    Panels {
        /// Each panel's rows, one panel after the other. The last panel is filled up with zeros.
        lines: Matrix<'a>,
        dims: [usize; 2],
        /// How many panels further on the block lies that is needed next.
        ahead: usize,
    },
}

/// A block of the right operand, whose element `(r, c)` is `values[r * step + c / PANEL * panel_step + c % PANEL]`. Its
/// last panel is whole.
#[derive(Clone, Copy)]
pub(super) struct Panels<'a, T> {
    pub(super) values: &'a [T],
    pub(super) step: usize,
    pub(super) panel_step: usize,
}

/// The prefetching of the next block, divided among the calls of the micro-kernel on this one. Weights come from memory,
/// and with a share for each call none waits.
///
/// The block is a stream for each panel. In each *turn* the streams get a part of their way further: by one call for each,
/// or where the calls are few, by one for all.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    first: Prefetches,
    turns: usize,
    /// The bytes of a stream in one turn.
    len: usize,
}

/// A block has so many panels.
const PANELS: usize = BLOCK_COLUMNS / PANEL;

/// What one call of the micro-kernel prefetches, in each of its steps.
#[derive(Clone, Copy)]
pub(super) struct Prefetches {
    address: usize,
    step: usize,
    /// How many streams it takes, which is none, one or all, and how far apart they are.
    streams: usize,
    stride: usize,
}

impl<'a> Right<'a> {
    /// `lines` are the panels of a matrix of `dims`, which are used in their order.
    pub(crate) fn panels(lines: Matrix<'a>, dims: [usize; 2]) -> Self {
        Self::Panels { lines, dims, ahead: PANELS }
    }

    /// The depth, and the number of columns.
    pub(super) fn dims(&self) -> [usize; 2] {
        match self {
            Self::Matrix(matrix) => matrix.dims(),
            Self::Panels { dims, .. } => *dims,
        }
    }

    pub(super) fn dtype(&self) -> DType {
        let (Self::Matrix(matrix) | Self::Panels { lines: matrix, .. }) = self;
        matrix.dtype()
    }

    /// Some `rows` of the panel that starts at `column`, of which a matrix may have only `len`.
    fn panel(&self, rows: Range<usize>, column: usize, len: usize) -> Matrix<'a> {
        match *self {
            Self::Matrix(matrix) => matrix.part(rows, column..column + len),
            Self::Panels { lines, dims: [depth, _], .. } => {
                let first = column / PANEL * depth;
                lines.part(first + rows.start..first + rows.end, 0..PANEL)
            }
        }
    }

    /// Where the element at the start of a panel's row lies. It need not exist.
    pub(super) fn address(&self, [row, column]: [usize; 2]) -> usize {
        self.panel(row..row, column, 0).address()
    }

    /// A block where it lies, if it has whole panels of `T`. The rows of a matrix must be contiguous, and ascend.
    pub(super) fn in_place<T: Element>(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Option<Panels<'a, T>> {
        let first = self.panel(rows, columns.start, columns.len());
        let panel_step = match self {
            Self::Matrix(_) => columns.len().is_multiple_of(PANEL).then_some(PANEL)?,
            Self::Panels { dims: [depth, _], .. } => depth * PANEL,
        };
        Some(Panels { values: first.values()?, step: first.strides()[0] as usize, panel_step })
    }

    /// Copies and casts a block into `room`. Its panels lie side by side, so a vector may start at any column.
    pub(super) fn packed<'r, T: Element>(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        room: &'r mut Option<Scratch<T>>,
    ) -> Result<Panels<'r, T>> {
        let step = columns.len().next_multiple_of(PANEL);
        let values = grown(room, with_spare_row(rows.len(), step))?;
        // Stale values in the unused lanes could be subnormal, and slow.
        let unused = if columns.len() < step { 0 } else { rows.len() * step };
        values[unused..].fill(T::default());
        let Self::Matrix(matrix) = self else { unreachable!("panels are read in place") };
        matrix.part(rows, columns).copy_to(values, step);
        Ok(Panels { values, step, panel_step: PANEL })
    }

    /// A block of whole panels of `T`, each of which is contiguous. It is copied into `room` unless it lies so.
    pub(super) fn in_panels<'r, T: Element>(
        &'r self,
        rows: Range<usize>,
        columns: Range<usize>,
        room: &'r mut Option<Scratch<T>>,
    ) -> Result<Panels<'r, T>> {
        if let Self::Panels { .. } = self
            && let Some(block) = self.in_place(rows.clone(), columns.clone())
        {
            return Ok(block);
        }
        let (values, panel_step) = (grown(room, rows.len() * columns.len())?, rows.len() * PANEL);
        for (column, panel) in columns.step_by(PANEL).zip(values.chunks_exact_mut(panel_step)) {
            self.panel(rows.clone(), column, PANEL).copy_to(panel, PANEL);
        }
        Ok(Panels { values, step: PANEL, panel_step })
    }

    /// How so many `calls`, of `steps` each, prefetch the block after the one of these `rows` and `columns`. That is the next
    /// rows, or else the first rows of the next columns. It is `None` if the block does not lie in a few streams.
    ///
    /// A task that goes on with the next of `all_columns` needs all their next rows, which are fetched in the order of memory.
    pub(super) fn after(
        &self,
        rows: Range<usize>,
        [columns, all_columns]: [Range<usize>; 2],
        [calls, steps]: [usize; 2],
    ) -> Option<Upcoming> {
        let ([depth, _], size) = (self.dims(), self.dtype().size());
        let next = |skipped| {
            if rows.end < depth { [rows.end, columns.start] } else { [0, columns.start + skipped] }
        };
        let ([top, left], [stride, step]) = match *self {
            Self::Panels { ahead, .. } => (next(ahead * PANEL), [depth * PANEL, PANEL]),
            Self::Matrix(matrix) => match matrix.strides() {
                [1, by_column] if by_column as usize == rows.len() => {
                    (next(columns.len()), [depth * PANEL, PANEL])
                }
                [by_row @ (1..), 1] if columns != all_columns => {
                    let (rows_in_stream, width) = (rows.len() / PANELS, all_columns.len());
                    let done = (columns.start - all_columns.start) * rows_in_stream;
                    (
                        [rows.end + done / width, all_columns.start + done % width],
                        [rows_in_stream * by_row as usize, PANEL],
                    )
                }
                // Nothing follows a narrow matrix that is one block, so its own later rows are fetched.
                [by_row @ (1..), 1] if [rows.len(), by_row as usize] == [depth, columns.len()] => {
                    ([LEAST_AHEAD / (columns.len() * size), 0], [PANEL, columns.len()])
                }
                [by_row @ (1..), 1] => (next(columns.len()), [PANEL, by_row as usize]),
                _ => return None,
            },
        };
        let (address, streams) =
            (self.address([top, left]), if calls < PANELS { PANELS } else { 1 });
        // Only a stream without gaps can be taken in shorter steps.
        let turns = if step > PANEL { 1 } else { calls * streams / PANELS };
        let step = (step * size * rows.len()).div_ceil(turns * steps.max(1));
        Some(Upcoming {
            first: Prefetches { address, step, streams, stride: stride * size },
            turns,
            len: steps * step,
        })
    }
}

impl Upcoming {
    /// The share of call number `call`.
    #[inline(always)]
    pub(super) fn share(&self, call: usize) -> Option<Prefetches> {
        let (turn, stream) =
            if self.first.streams == 1 { (call / PANELS, call % PANELS) } else { (call, 0) };
        let address = self.first.address.wrapping_add(stream * self.first.stride + turn * self.len);
        (turn < self.turns).then_some(Prefetches { address, ..self.first })
    }
}

impl Prefetches {
    pub(super) const NONE: Self = Self { address: 0, step: 0, streams: 0, stride: 0 };

    #[inline(always)]
    pub(super) fn first_stream(self) -> Self {
        Self { streams: self.streams.min(1), ..self }
    }

    #[inline(always)]
    pub(super) fn issue(&mut self) {
        let at = |stream: usize| self.address.wrapping_add(stream.wrapping_mul(self.stride));
        if self.streams > 0 {
            prefetch_address(at(0));
            if self.streams > 1 {
                (1..PANELS).for_each(|stream| prefetch_address(at(stream)));
            }
        }
        self.address = self.address.wrapping_add(self.step);
    }
}

/// The room for `rows` of `step` elements in which a vector may start at any column. The micro-kernel checks that the first
/// row has its vectors even if there are no rows.
pub(super) fn with_spare_row(rows: usize, step: usize) -> usize {
    (rows.max(1) + 1) * step
}

/// The first `len` elements of `room`, which is allocated anew if it has fewer.
pub(super) fn grown<T: bytemuck::Pod>(
    room: &mut Option<Scratch<T>>,
    len: usize,
) -> Result<&mut [T]> {
    let values = match room.take().filter(|it| it.len() >= len) {
        Some(values) => values,
        None => Scratch::new(len)?,
    };
    Ok(&mut room.insert(values)[..len])
}
