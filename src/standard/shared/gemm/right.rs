//! The right operand of a product, and the blocks in which the micro-kernel reads it.

use std::ops::Range;

use opwright::kernel::Matrix;
use opwright::memory::Scratch;
use opwright::prelude::*;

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

/// Memory to prefetch: `parts` ranges of `len` bytes, which start `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    address: usize,
    parts: usize,
    stride: usize,
    len: usize,
}

impl<'a> Right<'a> {
    /// `lines` are the panels of a matrix of `dims`, which are used in their order.
    pub(crate) fn panels(lines: Matrix<'a>, dims: [usize; 2]) -> Self {
        Self::Panels { lines, dims, ahead: opwright::kernel::BLOCK_COLUMNS / PANEL }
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
        let values = grown(room, (rows.len() + 1) * step)?;
        // Stale values in the unused lanes could be subnormal, and slow.
        let unused = if columns.len() < step { 0 } else { rows.len() * step };
        values[unused..].fill(T::default());
        let width = if let Self::Matrix(_) = self { step } else { PANEL };
        for column in columns.clone().step_by(width) {
            let part = self.panel(rows.clone(), column, columns.len());
            part.copy_to(&mut values[column - columns.start..], step);
        }
        Ok(Panels { values, step, panel_step: PANEL })
    }

    /// The memory of the block after this one: the next rows of these columns, or else the first of the next columns.
    pub(super) fn after(&self, rows: Range<usize>, columns: Range<usize>) -> Option<Upcoming> {
        let ([depth, _], size) = (self.dims(), self.dtype().size());
        let (width, skipped) = match *self {
            Self::Panels { ahead, .. } => (PANEL, ahead * PANEL),
            Self::Matrix(matrix) if matrix.strides()[0] == 1 => (1, columns.len()),
            Self::Matrix(_) => return None,
        };
        let (top, left) =
            if rows.end < depth { (rows.end, columns.start) } else { (0, columns.start + skipped) };
        let address = |column| self.panel(top..top, column, 0).address();
        let (parts, len) = (columns.len().div_ceil(width), rows.len() * width * size);
        let (address, stride) = (address(left), address(left + width).wrapping_sub(address(left)));
        let (parts, len) = if stride == len { (1, parts * len) } else { (parts, len) };
        Some(Upcoming { address, parts, stride, len })
    }
}

impl Upcoming {
    /// What call number `index` of `count` prefetches in its `steps`: the first address, and the bytes to each next one.
    /// Weights come from memory, and with a share for each call none waits.
    #[inline(always)]
    pub(super) fn share(self, index: usize, count: usize, steps: usize) -> [usize; 2] {
        let step = self.len.div_ceil((count / self.parts).max(1) * steps.max(1));
        let part = self.address.wrapping_add((index % self.parts).wrapping_mul(self.stride));
        [part.wrapping_add(index / self.parts * steps * step), step]
    }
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
