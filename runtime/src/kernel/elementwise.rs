//! Runs an element-wise kernel over strided, broadcast operands, a strip at a time.
//!
//! The walk follows the outputs' memory. An input that is contiguous along it is borrowed. Any
//! other is gathered into a buffer that stays in the first-level cache, and only when the strip
//! differs from the last, so a broadcast scalar or row is gathered once.

use std::iter::zip;

use smallvec::SmallVec;

use super::attr::Attr;
use super::strip::Strip;
use crate::cpu::parallel;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::CacheLine;
use crate::shape::{Dims, Offsets, Strides, broadcast_strides, is_packed, memory_order};
use crate::transform::{View, ViewMut, convert, merge_axes};

/// The most elements in a strip.
pub(crate) const STRIP: usize = 2048;

type Few<T> = SmallVec<[T; 4]>;

/// An input of an element-wise kernel.
pub(crate) enum Operand<'a> {
    /// It broadcasts to the outputs' dims.
    View(View<'a>),
    /// The values that the only output starts with: the kernel runs in place.
    Output,
}

/// The outputs have the same dims and strides, which are positive and without gaps.
pub(crate) fn run(
    body: fn(Strip<'_, '_>) -> Result<()>,
    inputs: &[Operand<'_>],
    attrs: &[&Attr<'_>],
    outputs: &mut [&mut ViewMut<'_>],
) -> Result<()> {
    let walk = Walk::new(inputs, outputs)?;
    let numel = outputs[0].meta().numel();
    let rows_per_task = parallel::items_per_task(numel / walk.row_len, walk.row_len)
        .next_multiple_of(walk.strip_rows);

    let chunk_len = rows_per_task * walk.row_len;
    let mut chunks: Few<_> = zip(outputs, &walk.output_dtypes)
        .map(|(output, dtype)| output.bytes.chunks_mut(chunk_len * dtype.size()))
        .collect();
    let tasks = (0..numel.div_ceil(chunk_len)).map(|task| {
        (task * rows_per_task, chunks.iter_mut().flat_map(Iterator::next).collect::<Few<_>>())
    });

    parallel::try_for_each(tasks, numel, |stages: &mut Stages, (first_row, outputs)| {
        stages.inputs.resize_with(inputs.len(), Stage::default);
        stages.outputs.resize_with(outputs.len(), Stage::default);
        walk.run_rows(stages, first_row, outputs, |inputs, outputs| {
            body(Strip::new(inputs, attrs, outputs))
        })
    })
}

/// The merged axes. A *row* is one index of the axes up to `axis`, with everything inside it, and
/// a strip is a few rows that follow each other on `axis`.
struct Walk<'a> {
    inputs: &'a [Operand<'a>],
    output_dtypes: Few<DType>,
    dims: Dims,
    /// For each input.
    strides: Few<Strides>,
    axis: usize,
    row_len: usize,
    strip_rows: usize,
}

impl<'a> Walk<'a> {
    fn new(inputs: &'a [Operand<'a>], outputs: &[&mut ViewMut<'_>]) -> Result<Self> {
        let output = &outputs[0];
        let strides = inputs.iter().map(|input| match input {
            Operand::View(view) => broadcast_strides(view.dims(), view.strides, output.dims()),
            Operand::Output => Ok(Strides::from_slice(output.strides)),
        });
        let mut strides = strides.collect::<Result<Few<_>>>()?;
        let dims = merge_axes(output.dims(), &memory_order(output.strides), &mut strides);

        let (mut axis, mut row_len) = (dims.len() - 1, 1);
        while axis > 0 && row_len * dims[axis] <= STRIP {
            row_len *= dims[axis];
            axis -= 1;
        }
        let output_dtypes = outputs.iter().map(|output| output.dtype()).collect();
        Ok(Self {
            inputs,
            output_dtypes,
            dims,
            strides,
            axis,
            row_len,
            strip_rows: STRIP / row_len,
        })
    }

    fn run_rows(
        &self,
        stages: &mut Stages,
        first_row: usize,
        mut outputs: Few<&mut [u8]>,
        body: impl Fn(&[&[u8]], &mut [&mut [u8]]) -> Result<()>,
    ) -> Result<()> {
        let mut row = first_row;
        let end = row + outputs[0].len() / (self.row_len * self.output_dtypes[0].size());
        while row < end {
            let rows = self
                .strip_rows
                .min(end - row)
                .min(self.dims[self.axis] - row % self.dims[self.axis]);
            let len = rows * self.row_len;
            let mut targets: Few<&mut [u8]> = zip(&mut outputs, &self.output_dtypes)
                .filter_map(|(rest, dtype)| rest.split_off_mut(..len * dtype.size()))
                .collect();

            let inputs: Few<&[u8]> = zip(self.inputs, &self.strides)
                .zip(&mut stages.inputs)
                .map(|((input, strides), stage)| match input {
                    Operand::View(view) => self.read(view, strides, row, rows, stage),
                    Operand::Output => stage.widen(targets[0], self.output_dtypes[0], len),
                })
                .collect();
            let mut results: Few<&mut [u8]> = zip(&mut targets, &self.output_dtypes)
                .zip(&mut stages.outputs)
                .map(|((target, dtype), stage)| {
                    if dtype.compute() == *dtype {
                        &mut **target
                    } else {
                        stage.room(dtype.compute(), len)
                    }
                })
                .collect();
            body(&inputs, &mut results)?;
            drop(results);

            for ((target, &dtype), stage) in
                zip(targets, &self.output_dtypes).zip(&mut stages.outputs)
            {
                if dtype.compute() != dtype {
                    convert(stage.room(dtype.compute(), len), dtype.compute(), target, dtype);
                }
            }
            row += rows;
        }
        Ok(())
    }

    /// The strip of `view` that has `rows` rows from `row`, in its compute type.
    fn read<'s>(
        &self,
        view: &'s View<'_>,
        strides: &[isize],
        row: usize,
        rows: usize,
        stage: &'s mut Stage,
    ) -> &'s [u8] {
        let origin =
            Offsets::new(&self.dims[..=self.axis], &strides[..=self.axis], view.origin).nth(row);
        let origin = origin.expect("the row is inside the walk");
        let (mut dims, strides) =
            (Dims::from_slice(&self.dims[self.axis..]), &strides[self.axis..]);
        dims[0] = rows;
        let (dtype, len) = (view.meta().dtype(), rows * self.row_len);

        if dtype == dtype.compute() && is_packed(&dims, strides, 0..dims.len()) {
            return &view.bytes[origin * dtype.size()..][..len * dtype.size()];
        }
        let is_stale = stage.holds.replace((origin, rows)) != Some((origin, rows));
        let strip = stage.room(dtype.compute(), len);
        if is_stale {
            gather(view, origin, &dims, strides, strip);
        }
        strip
    }
}

/// Packs a strided block of `view` into `strip`, in its compute type.
fn gather(view: &View<'_>, origin: usize, dims: &[usize], strides: &[isize], strip: &mut [u8]) {
    let outer = dims.len().saturating_sub(2);
    let (matrix_dims, matrix_strides) = match (&dims[outer..], &strides[outer..]) {
        (&[rows, columns], &[row_stride, column_stride]) => {
            ([rows, columns], [row_stride, column_stride])
        }
        _ => ([1, dims[0]], [0, strides[0]]),
    };
    let dtype = view.meta().dtype();
    let parts = strip.chunks_exact_mut(matrix_dims[0] * matrix_dims[1] * dtype.compute().size());
    for (origin, part) in zip(Offsets::new(&dims[..outer], &strides[..outer], origin), parts) {
        view.matrix(origin, matrix_dims, matrix_strides).pack(part, dtype.compute());
    }
}

/// One thread's buffers.
#[derive(Default)]
struct Stages {
    inputs: Few<Stage>,
    outputs: Few<Stage>,
}

#[derive(Default)]
struct Stage {
    lines: Vec<CacheLine>,
    /// The origin and the rows of the strip in it.
    holds: Option<(usize, usize)>,
}

impl Stage {
    fn room(&mut self, dtype: DType, len: usize) -> &mut [u8] {
        let bytes = len * dtype.size();
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        if self.lines.len() < lines {
            self.lines = bytemuck::zeroed_vec(lines);
        }
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..bytes]
    }

    fn widen(&mut self, values: &[u8], dtype: DType, len: usize) -> &[u8] {
        let room = self.room(dtype.compute(), len);
        convert(values, dtype, room, dtype.compute());
        room
    }
}
