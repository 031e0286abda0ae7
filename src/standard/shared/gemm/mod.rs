//! The matrix product behind the tuned `matmul`, `linear`, `conv2d` and `attention`, their gradients and their packed forms.
//!
//! The left operand is never packed. Each of its rows is a start in memory plus a list of runs that all rows share, which
//! describes a row of a matrix and a window of an image alike. The right operand is read where it lies if it is in panels
//! or the rows are few. Otherwise a block of it is packed just before it is used, and stays in the second-level cache.
//!
//! Where the left operand has many zeros, a second inner loop skips them.
//!
//! The order in which an element is summed depends only on the operands' shapes, strides and dtypes, so results do not
//! depend on the number of threads.

mod addend;
mod arithmetic;
mod blocks;
mod dots;
mod left;
mod microkernel;
mod outer;
mod right;
mod zeros;

use opwright::cpu::parallel::{self, Cuts, Tile};
use opwright::cpu::simd::{Simd, SimdBase, SimdFloatElement};
use opwright::kernel::{BLOCK_COLUMNS, Task, Tiles};
use opwright::prelude::*;

use addend::Addend;
use arithmetic::{Pairs, Plain, Widening};
pub(crate) use left::{Held, Left, Rows};
use microkernel::MOST_ROWS;
pub(crate) use right::{PANEL, Right};
pub(crate) use zeros::{strip_columns, time_share as skipping_time_share};

/// The least distance to prefetch at. About so many bytes are used before memory answers.
pub(crate) const LEAST_AHEAD: usize = 4 << 10;

/// `f32` or `f64`.
pub(crate) trait Factor:
    Float<Mask = bool> + Element<Compute = Self> + SimdFloatElement
{
    /// Computes a task with the arithmetic that suits the operands' dtypes.
    fn multiply(
        product: &Product<'_, Self>,
        addend: Addend<'_, Self>,
        task: &mut Task<'_, Self>,
    ) -> Result<()>;
}

impl Factor for f32 {
    fn multiply(
        product: &Product<'_, f32>,
        addend: Addend<'_, f32>,
        task: &mut Task<'_, f32>,
    ) -> Result<()> {
        // What is packed is widened then, once for all rows.
        let read_as =
            if product.access() == Access::Packed { DType::F32 } else { product.right.dtype() };
        match (product.left, read_as) {
            (Left::Pairs(dot, left), _) => product.run(Pairs(*dot), left, addend, task),
            (Left::Wide(left), DType::BF16) => {
                product.run(Widening::<bf16>::NEW, left, addend, task)
            }
            (Left::Wide(left), DType::F16) => product.run(Widening::<f16>::NEW, left, addend, task),
            (Left::Wide(left), _) => product.run(Plain::NEW, left, addend, task),
        }
    }
}

impl Factor for f64 {
    fn multiply(
        product: &Product<'_, f64>,
        addend: Addend<'_, f64>,
        task: &mut Task<'_, f64>,
    ) -> Result<()> {
        let Left::Wide(left) = product.left else { unreachable!("pairs are summed in `f32`") };
        product.run(Plain::NEW, left, addend, task)
    }
}

/// How many of `C` a vector of `S` has.
pub(crate) const fn lanes<S: Simd, C: Factor>() -> usize {
    <C::Native<S> as SimdBase<S>>::LEN
}

/// An element that is multiplied as a [`Factor`].
pub(crate) trait GemmElement: Element<Compute: Factor> {}
impl<T: Element<Compute: Factor>> GemmElement for T {}

/// Contiguous elements of a row, counted from its start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// `left * right + bias`.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a, C> {
    pub(crate) left: &'a Left<'a, C>,
    /// Where in `left` each row starts.
    pub(crate) starts: &'a [usize],
    /// Together as long as `right` has rows.
    pub(crate) runs: &'a [Run],
    pub(crate) right: Right<'a>,
    pub(crate) bias: Option<&'a [C]>,
    /// The columns come in this many groups, and each group reads `left` a further `group_offset` on.
    pub(crate) groups: usize,
    pub(crate) group_offset: usize,
    /// Whether the zeros of `left` are skipped where they can be. [`Self::compute`] decides for itself.
    pub(crate) skips_zeros: bool,
}

/// How the right operand is read. Packing costs as much as computing some rows, so few rows do without. Each way serves
/// only as long as it is the fastest, so the time never falls as rows are added.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// Its columns are contiguous, and a vector holds neighbours along the depth. Each result ends in a sum of lanes.
    Dots,
    /// A vector holds neighbouring columns, where they lie.
    InPlace,
    /// A vector holds neighbouring columns of a packed block.
    Packed,
}

impl<'a, C: Factor> Product<'a, C> {
    /// A product without bias or groups.
    pub(crate) fn new(
        left: &'a Left<'a, C>,
        starts: &'a [usize],
        runs: &'a [Run],
        right: Right<'a>,
    ) -> Self {
        Self {
            left,
            starts,
            runs,
            right,
            bias: None,
            groups: 1,
            group_offset: 0,
            skips_zeros: false,
        }
    }

    /// Writes the result, in parallel.
    pub(crate) fn compute(&self, out: Tiles<'_, C>) -> Result<()> {
        let product = Self { skips_zeros: self.has_many_zeros(), ..*self };
        out.fill(product.cuts(1), product.work(), &|task| product.compute_task(task))
    }

    /// Writes one tile of the result, which may be one of a stack of such results.
    pub(crate) fn compute_task(&self, task: &mut Task<'_, C>) -> Result<()> {
        C::multiply(self, self.bias.map_or(Addend::Nothing, Addend::bias), task)
    }

    /// Writes the result's elements in `tile`, on this thread.
    pub(crate) fn write_to(&self, tile: Tile<'_, C>) -> Result<()> {
        self.compute_task(&mut Task::over(tile))
    }

    /// Adds the result's elements in `tile` to what is there, on this thread. The bias is left out.
    pub(crate) fn add_to(&self, tile: Tile<'_, C>) -> Result<()> {
        C::multiply(self, Addend::Own, &mut Task::over(tile))
    }

    /// The cost, in the simple operations that threads are asked for by.
    pub(crate) fn work(&self) -> usize {
        let [depth, columns] = self.right.dims();
        work(self.starts.len(), depth, columns)
    }

    /// The tasks for a stack of `count` such products.
    pub(crate) fn cuts(&self, count: usize) -> Cuts {
        /// A right operand up to this size stays in the cache as a whole, so a task takes few rows and all columns.
        const SMALL_BYTES: usize = 256 << 10;
        let [depth, columns] = self.right.dims();
        // An empty result has no tasks, so any cuts serve.
        let [rows, columns] = [self.starts.len(), columns].map(|it| it.max(1));
        let count = count.max(1);
        let wanted =
            if parallel::threads() == 1 { 1 } else { (4 * parallel::threads()).div_ceil(count) };
        let is_small = depth * columns * self.right.dtype().size() <= SMALL_BYTES;
        let (most_rows, width) = match self.access() {
            _ if self.skips_zeros => self.task_for_skipping(parallel::threads()),
            Access::Dots => (48, BLOCK_COLUMNS),
            Access::InPlace if self.sweeps_rows() => (rows, columns.div_ceil(wanted).min(2048)),
            Access::InPlace if is_small && (rows >= 192 || wanted == 1) => (48, columns),
            // Both operands and the result stay in the cache together. Where there are enough rows, each thread has its own,
            // as it had in the op before, so that little passes between the cores.
            Access::InPlace => {
                let threads = parallel::threads().min(rows / 90).max(1);
                (rows.div_ceil(rows.div_ceil(240).next_multiple_of(threads)), BLOCK_COLUMNS)
            }
            // Each task packs for itself, so rows are cut only to keep the threads busy, or its partial sums in the cache.
            Access::Packed => {
                let cuts = wanted.div_ceil(columns.div_ceil(BLOCK_COLUMNS));
                (rows.div_ceil(cuts.min(rows / 96).max(1)).min(2048), BLOCK_COLUMNS)
            }
        };
        let height = rows.div_ceil(rows.div_ceil(most_rows)).next_multiple_of(MOST_ROWS);
        Cuts { period: rows, height, width }
    }

    fn access(&self) -> Access {
        /// A sum of lanes takes as long as packing about this many elements of a column.
        const DEPTH_PER_SUM: usize = 24;
        /// A vector of pairs has so many elements.
        const LEAST_DOT_DEPTH: usize = 32;
        let (rows, [depth, columns], dtype) =
            (self.starts.len(), self.right.dims(), self.right.dtype());
        if depth == 0 || self.groups > 1 || dtype.compute() != C::DTYPE {
            return Access::Packed;
        }
        let Right::Matrix(matrix) = self.right else { return Access::InPlace };
        let is_as_needed = dtype == C::DTYPE || matches!(self.left, Left::Pairs(..));
        // Packing takes twice as long where it also widens.
        let depth_per_sum = if is_as_needed { DEPTH_PER_SUM } else { DEPTH_PER_SUM / 2 };
        match matrix.strides() {
            [1, (0..)]
                if self.runs.len() == 1
                    && depth >= LEAST_DOT_DEPTH
                    && (rows <= (depth / depth_per_sum).min(4 * MOST_ROWS)
                        || columns <= PANEL / 2) =>
            {
                Access::Dots
            }
            [(0..), 1] if rows <= 2 * MOST_ROWS => Access::InPlace,
            [step @ (0..), 1] if is_as_needed && step as usize <= BLOCK_COLUMNS => Access::InPlace,
            _ => Access::Packed,
        }
    }

    /// Whether the right operand is read in place, and its rows are so long that memory is best read along them.
    fn sweeps_rows(&self) -> bool {
        matches!(self.right, Right::Matrix(it) if it.strides()[0] as usize > 4 * BLOCK_COLUMNS)
            && self.access() == Access::InPlace
    }
}

/// The cost of a product, in the simple operations that threads are asked for by.
pub(crate) fn work(rows: usize, depth: usize, columns: usize) -> usize {
    (rows + 4).saturating_mul(depth).saturating_mul(columns) / 64
}
