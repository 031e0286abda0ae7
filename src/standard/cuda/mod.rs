//! The standard ops that are not element-wise, on CUDA. Each file has its CUDA C beside it.

mod attention;
mod conv;
mod create;
mod index;
mod matmul;
mod norm;
mod optimizer;
mod pool;
mod rearrange;
mod reduce;
mod softmax;
mod sources;

use opwright::cuda::Grid;

/// A block for each of `rows`, with a thread for every few of its `len` elements.
fn per_row(rows: usize, len: usize) -> Grid {
    Grid::new(rows, (len / 4).next_power_of_two().clamp(32, 512))
}
