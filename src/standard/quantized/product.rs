//! `quantized_linear` on the CPU. A task takes a strip of the weight at a time, and decodes no more of it than fits the cache.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::{self, Cuts, Tile};
use opwright::kernel::{BLOCK_COLUMNS, Matrix};
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;
use opwright::quantized::{Format, RoundedGroup, Strip};

use super::format_named;
use crate::standard::shared::gemm::{Left, Product, Right, Run, work};

/// A task decodes its strips for itself, which takes as long as a few of this many rows.
const TASK_ROWS: usize = 256;
const TASKS_PER_THREAD: usize = 16;

/// So many elements of each row of a strip are decoded to floats at a time.
const DECODED_DEPTH: usize = 256;

#[kernel(implements = quantized_linear, tier = tuned, dtypes = [f16, bf16, f32])]
fn quantized_linear_tuned<T: Element<Compute = f32>>(
    x: In<T>,
    weight: In<u8>,
    bias: Option<In<T>>,
    format: &str,
    exact: bool,
    out: Tiled<T>,
) -> Result<()> {
    let (format, out, mut widened) = (format_named(format)?, out.tiles(), [Vec::new(), Vec::new()]);
    let ([rows, columns], row_bytes, [wide_x, wide_bias]) =
        (out.dims(), weight.dims()[1], &mut widened);
    let (x, depth) = (opwright::kernel::widen(&x, wide_x)?, format.elements_in(row_bytes)?);
    let bias = bias.as_deref().map(|bias| opwright::kernel::widen(bias, wide_bias)).transpose()?;
    let multiplier = Multiplier::new(format, x, depth, exact)?;

    let height = rows.div_ceil(rows.div_ceil(TASK_ROWS));
    let width = columns / (TASKS_PER_THREAD * parallel::threads());
    let cuts = Cuts { period: rows, height, width: width.max(1) };
    out.fill(cuts, 2 * work(rows, depth, columns), &|task| {
        let rows = task.rows();
        let mut sums = Scratch::new(rows.len() * BLOCK_COLUMNS)?;
        for columns in task.column_groups() {
            multiplier.multiply(
                &Strip::new(&weight, row_bytes, columns.clone())?,
                rows.clone(),
                &mut sums,
            )?;
            let bias = bias.map_or(&[][..], |bias| &bias[columns.clone()]);
            task.write(columns, &mut |block| {
                for row in block.tile.rows() {
                    let (out, sums) =
                        (block.tile.row_mut(row), &sums[(row - rows.start) * BLOCK_COLUMNS..]);
                    out.copy_from_slice(&sums[..out.len()]);
                    zip(out, bias).for_each(|(out, bias)| *out += bias);
                }
            });
        }
        Ok(())
    })
}

/// The rows of `x`, ready to multiply weights of one format.
pub(crate) struct Multiplier<'a> {
    pub(crate) format: &'a Format,
    x: &'a [f32],
    depth: usize,
    /// `x` for the integer kernels, if the format has those and may use them.
    rounded: Option<Scratch<RoundedGroup>>,
}

impl<'a> Multiplier<'a> {
    pub(crate) fn new(format: &'a Format, x: &'a [f32], depth: usize, exact: bool) -> Result<Self> {
        let Some(integers) = format.integers.as_ref().filter(|_| !exact && depth > 0) else {
            return Ok(Self { format, x, depth, rounded: None });
        };
        let (mut groups, len) = (Scratch::new(x.len() / integers.group)?, integers.group);
        parallel::for_each_rows(&mut groups, 1, len, |first, groups| {
            (integers.round)(&x[first * len..], groups)
        });
        Ok(Self { format, x, depth, rounded: Some(groups) })
    }

    /// Writes the products of `strip` with some `rows` of `x` to `sums`, which has [`BLOCK_COLUMNS`].
    pub(crate) fn multiply(
        &self,
        strip: &Strip<'_>,
        rows: Range<usize>,
        sums: &mut [f32],
    ) -> Result<()> {
        let Self { format, depth, .. } = *self;
        if let (Some(rounded), Some(integers)) = (&self.rounded, &format.integers) {
            let groups = depth / integers.group;
            return (integers.multiply)(
                strip,
                &rounded[rows.start * groups..rows.end * groups],
                sums,
            );
        }
        let x = &self.x[rows.start * depth..rows.end * depth];
        if let Some(dot) = format.dot.filter(|_| rows.len() == 1) {
            dot(strip, x, sums);
            return Ok(());
        }
        let (elements, blocks) = (format.block_elements(), depth / format.block_elements());
        let (len, starts) =
            (DECODED_DEPTH / elements, try_collect((0..rows.len()).map(|row| row * depth))?);
        let mut decoded = Scratch::new(len * elements * BLOCK_COLUMNS)?;
        // The lanes past a short strip must hold no subnormal number, which would be slow.
        decoded.fill(0.0);
        sums.fill(0.0);
        for first in (0..blocks).step_by(len) {
            let part = first..blocks.min(first + len);
            let run = Run { offset: first * elements, len: part.len() * elements };
            (format.decode)(strip, part, &mut decoded);
            let right = Right::Matrix(Matrix::row_major(
                &decoded[..run.len * BLOCK_COLUMNS],
                BLOCK_COLUMNS,
            ));
            let tile = Tile::new(sums, BLOCK_COLUMNS, 0..rows.len(), 0..BLOCK_COLUMNS);
            Product::new(&Left::of(x), &starts, &[run], right).add_to(tile)?;
        }
        Ok(())
    }
}
