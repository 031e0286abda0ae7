//! Outputs that a kernel writes a block at a time, so that a graph can fuse element-wise ops onto each block while it is
//! in the cache. Those ops are the kernel's *epilogue*.

use std::fmt;
use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

use super::inputs::MEETS_REQUIREMENT;
use super::interpreter::{BoundEpilogue, EpilogueMachine};
use super::outputs::{OutputParam, Slot};
use super::requirement::{Form, Requirement};
use crate::cpu::parallel::{self, Cuts, Tile};
use crate::dtype::{DType, Element};
use crate::error::{Error, Result};
use crate::memory::{CacheLine, Scratch};
use crate::meta::Meta;
use crate::shape::Layout;
use crate::transform::{Matrix, convert, same_type_mut};

/// The most columns of a [`Block`].
pub const BLOCK_COLUMNS: usize = 64;

/// The most rows of a [`Block`] that is finished after the kernel has written it. It then fits the first-level cache.
pub(super) const BLOCK_ROWS: usize = 48;

macro_rules! tiled_output {
    ($(#[$doc:meta])* $name:ident, $layout:expr) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<'a, T: Element> {
            meta: &'a Meta,
            tiles: Tiles<'a, T::Compute>,
        }

        impl<'a, T: Element> $name<'a, T> {
            /// The size of each axis, in logical order.
            pub fn dims(&self) -> &'a [usize] {
                self.meta.dims()
            }

            /// The output as a matrix, whose columns are the axis that is innermost in memory.
            pub fn tiles(self) -> Tiles<'a, T::Compute> {
                self.tiles
            }
        }

        impl<'a, T: Element<Compute: Element>> OutputParam<'a> for $name<'a, T> {
            const REQUIREMENT: Requirement = Requirement::of(T::DTYPE, Form::Tiled($layout));

            fn from_slot(slot: Slot<'a>) -> Self {
                let (meta, destination) = match slot {
                    Slot::Epilogue(meta, epilogue) => (meta, Destination::Epilogue(epilogue)),
                    Slot::Memory(view) => {
                        let (meta, values) = view.into_packed().expect(MEETS_REQUIREMENT);
                        (meta, Destination::of::<T>(values))
                    }
                    _ => unreachable!("{MEETS_REQUIREMENT}"),
                };
                let columns = columns_of(meta.dims(), $layout);
                Self { meta, tiles: Tiles { destination, rows: meta.numel() / columns.max(1), columns } }
            }
        }
    };
}

tiled_output! {
    /// A contiguous output that the kernel computes in [tiles](Tiles), in the compute type of `T`. In a graph, the
    /// element-wise ops that follow are applied to each tile before it is stored.
    Tiled, Layout::RowMajor
}

tiled_output! {
    /// As [`Tiled`], with dims N, C, H, W. The matrix has a row for each pixel.
    TiledChannelsLast, Layout::ChannelsLast
}

/// The size of the axis that is innermost in memory.
pub(crate) fn columns_of(dims: &[usize], layout: Layout) -> usize {
    layout.axis_order(dims.len()).last().map_or(1, |&axis| dims[axis])
}

/// A matrix that is filled tile by tile, with values of the compute type `C`.
pub struct Tiles<'a, C> {
    destination: Destination<'a, C>,
    rows: usize,
    columns: usize,
}

enum Destination<'a, C> {
    Direct(&'a mut [C]),
    /// The bytes of elements that have this narrower dtype.
    Rounded(&'a mut [u8], DType),
    Epilogue(&'a BoundEpilogue<'a>),
}

impl<'a, C: Element> Destination<'a, C> {
    fn of<T: Element>(values: &'a mut [T]) -> Self {
        match T::DTYPE == C::DTYPE {
            true => Self::Direct(same_type_mut(values).expect("the types are one")),
            false => Self::Rounded(bytemuck::cast_slice_mut(values), T::DTYPE),
        }
    }
}

impl<'a, C: Element> Tiles<'a, C> {
    /// The row-major matrix `values`, with no epilogue.
    pub fn over<T: Element>(values: &'a mut [T], columns: usize) -> Self {
        Self { rows: values.len() / columns.max(1), columns, destination: Destination::of(values) }
    }

    /// The numbers of rows and of columns.
    pub fn dims(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// Calls `task` on each tile, in parallel. It must write all the tile's columns. The width in `cuts` is raised to a
    /// multiple of [`BLOCK_COLUMNS`], and `work` is as for [`parallel::try_for_each`]. It is an error if `cuts` would leave
    /// out a part of the matrix.
    pub fn fill(
        self,
        mut cuts: Cuts,
        work: usize,
        task: &(dyn Fn(&mut Task<'_, C>) -> Result<()> + Sync),
    ) -> Result<()> {
        let Self { destination, rows, columns } = self;
        if rows == 0 || columns == 0 {
            return Ok(());
        }
        if !rows.is_multiple_of(cuts.period) || cuts.height == 0 || cuts.width == 0 {
            return Err(Error::faulty(format!(
                "{cuts:?} do not cover {rows} rows: the period must divide them, and no size may be 0"
            )));
        }
        cuts.width = cuts.width.min(columns).next_multiple_of(BLOCK_COLUMNS);
        let rectangles = cuts.rectangles([rows, columns]);
        match destination {
            Destination::Direct(values) => {
                let lines = &Lines::of([values.as_ptr().addr()], size_of::<C>(), [rows, columns]);
                parallel::try_for_each(cuts.tiles(values, columns), work, |(): &mut (), tile| {
                    task(&mut Task { lines, ..Task::over(tile) })
                })
            }
            Destination::Rounded(bytes, dtype) => {
                let size = dtype.size();
                let lines = &Lines::of([bytes.as_ptr().addr()], size, [rows, columns]);
                let tiles = Cuts { width: cuts.width * size, ..cuts }.tiles(bytes, columns * size);
                parallel::try_for_each(zip(rectangles, tiles), work, |(): &mut (), (area, tile)| {
                    let staging = Scratch::new(2 * BLOCK_ROWS * BLOCK_COLUMNS)?;
                    let sink = Sink::Rounded { tile, dtype, staging };
                    task(&mut Task { area, sink, lines })
                })
            }
            Destination::Epilogue(epilogue) => {
                let (size, addresses) = epilogue.addresses();
                let lines = &Lines::of(addresses, size, [rows, columns]);
                parallel::try_for_each(rectangles, work, |(): &mut (), area| {
                    let sink = Sink::Epilogue(epilogue.machine()?);
                    task(&mut Task { area, sink, lines })
                })
            }
        }
    }

    /// Fills the matrix from `values`, which has its dims.
    pub fn copy_from(self, values: Matrix<'_>) -> Result<()> {
        let cuts = Cuts { period: self.rows, height: BLOCK_ROWS, width: self.columns };
        let work = self.rows * self.columns;
        self.fill(cuts, work, &|task| {
            task.copy_from(values.part(task.rows(), task.columns()));
            Ok(())
        })
    }
}

/// One tile of [`Tiles`], which one thread writes.
pub struct Task<'a, C> {
    /// The rows and the columns.
    area: [Range<usize>; 2],
    sink: Sink<'a, C>,
    lines: &'a Lines,
}

enum Sink<'a, C> {
    Direct(Tile<'a, C>),
    Rounded { tile: Tile<'a, u8>, dtype: DType, staging: Scratch<C> },
    Epilogue(EpilogueMachine<'a>),
}

impl<'a, C: Element> Task<'a, C> {
    /// A task that only writes `tile`. Its blocks are the tile's own memory, so they start with the tile's values.
    pub fn over(tile: Tile<'a, C>) -> Self {
        Self { area: [tile.rows(), tile.columns()], sink: Sink::Direct(tile), lines: &NO_LINES }
    }

    /// The rows of the matrix that the task covers.
    pub fn rows(&self) -> Range<usize> {
        self.area[0].clone()
    }

    /// The columns of the matrix that the task covers.
    pub fn columns(&self) -> Range<usize> {
        self.area[1].clone()
    }

    /// The task's columns, in the groups that [`Task::write`] takes.
    pub fn column_groups(&self) -> impl Iterator<Item = Range<usize>> + use<C> {
        let end = self.area[1].end;
        self.columns()
            .step_by(BLOCK_COLUMNS)
            .map(move |first| first..end.min(first + BLOCK_COLUMNS))
    }

    /// Calls `fill` on blocks that together have all the task's rows in these `columns`, from the top. It must write
    /// all of each block, which is then rounded or passed through the epilogue, and stored.
    ///
    /// # Panics
    /// If `columns` is not one of [`Task::column_groups`].
    pub fn write(&mut self, columns: Range<usize>, fill: &mut dyn FnMut(&mut Block<'_, C>)) {
        let ([rows, own], lines) = (&self.area, self.lines);
        let is_group = own.contains(&columns.start)
            && (columns.start - own.start).is_multiple_of(BLOCK_COLUMNS)
            && columns.end == own.end.min(columns.start + BLOCK_COLUMNS);
        assert!(is_group, "the columns are a group of the task's");
        let mut stage = |values: &mut [C], rows: Range<usize>| {
            let tile = Tile::new(values, columns.len(), rows, columns.clone());
            fill(&mut Block { tile, lines });
        };
        match &mut self.sink {
            Sink::Direct(tile) => fill(&mut Block { tile: tile.part(columns), lines }),
            Sink::Rounded { tile, dtype, staging } => {
                let (wide, narrow) = staging.split_at_mut(BLOCK_ROWS * BLOCK_COLUMNS);
                let [skipped, row_bytes] =
                    [columns.start - own.start, columns.len()].map(|it| it * dtype.size());
                for top in rows.clone().step_by(BLOCK_ROWS) {
                    let rows = top..rows.end.min(top + BLOCK_ROWS);
                    let wide = &mut wide[..rows.len() * columns.len()];
                    stage(wide, rows.clone());
                    let narrow = &mut bytemuck::cast_slice_mut(narrow)[..rows.len() * row_bytes];
                    convert(bytemuck::cast_slice(wide), C::DTYPE, narrow, *dtype);
                    for (row, bytes) in zip(rows, narrow.chunks_exact(row_bytes)) {
                        tile.row_mut(row)[skipped..][..row_bytes].copy_from_slice(bytes);
                    }
                }
            }
            Sink::Epilogue(machine) => {
                machine.run(rows.clone(), columns.start / BLOCK_COLUMNS, &mut |bytes, rows| {
                    stage(bytemuck::cast_slice_mut(bytes), rows);
                });
            }
        }
    }

    /// Writes all of the task from `values`, which has as many rows and columns.
    pub fn copy_from(&mut self, values: Matrix<'_>) {
        let [top, left] = [self.area[0].start, self.area[1].start];
        for columns in self.column_groups() {
            let source = columns.start - left..columns.end - left;
            self.write(columns, &mut |block| {
                let rows = block.tile.rows();
                let part = |rows: Range<usize>| {
                    values.part(rows.start - top..rows.end - top, source.clone())
                };
                if let Some(all) = block.tile.as_packed() {
                    return part(rows).pack(bytemuck::cast_slice_mut(all), C::DTYPE);
                }
                for row in rows {
                    let bytes = bytemuck::cast_slice_mut(block.tile.row_mut(row));
                    part(row..row + 1).pack(bytes, C::DTYPE);
                }
            });
        }
    }
}

/// A part of a [`Task`], for the kernel to write.
#[derive(Debug)]
pub struct Block<'a, C> {
    /// The memory to write.
    pub tile: Tile<'a, C>,
    lines: &'a Lines,
}

impl<'a, C> Block<'a, C> {
    /// The address of each cache line that storing up to [`PREFETCHED_ROWS`] rows from `first` will touch. A kernel hides
    /// the wait for them if it prefetches one now and then, while it computes those rows.
    #[inline(always)]
    pub fn lines(&self, first: usize) -> impl ExactSizeIterator<Item = usize> + use<'a, C> {
        let Lines { offsets, size, columns } = self.lines;
        let start = (first * columns + self.tile.columns().start) * size;
        offsets.iter().map(move |offset| offset + start)
    }
}

/// The rows that [`Block::lines`] covers.
pub const PREFETCHED_ROWS: usize = 6;

/// The cache lines of the first rows of the first block, in the tensors that lie as the matrix does.
#[derive(Debug)]
struct Lines {
    offsets: SmallVec<[usize; 48]>,
    /// The bytes of an element, and the elements of a row.
    size: usize,
    columns: usize,
}

static NO_LINES: Lines = Lines { offsets: SmallVec::new_const(), size: 0, columns: 0 };

impl Lines {
    /// The tensors start at `addresses`.
    fn of(
        addresses: impl IntoIterator<Item = usize>,
        size: usize,
        [rows, columns]: [usize; 2],
    ) -> Self {
        /// A smaller tensor is likely to be in the cache.
        const LEAST_BYTES: usize = 64 << 10;
        let mut offsets = SmallVec::new();
        for address in addresses.into_iter().filter(|_| rows * columns * size >= LEAST_BYTES) {
            for start in (0..PREFETCHED_ROWS).map(|row| address + row * columns * size) {
                offsets.extend(
                    (start..start + columns.min(BLOCK_COLUMNS) * size)
                        .step_by(size_of::<CacheLine>()),
                );
            }
        }
        Self { offsets, size, columns }
    }
}

impl<C> fmt::Debug for Tiles<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tiles({} by {})", self.rows, self.columns)
    }
}

impl<C> fmt::Debug for Task<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Task({:?})", self.area)
    }
}
