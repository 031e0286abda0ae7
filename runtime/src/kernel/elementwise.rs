//! Runs an element-wise kernel over strided, broadcast operands, a strip at a time.
//!
//! The walk follows the outputs' memory. An input that is contiguous along it is borrowed. Any
//! other is gathered into a buffer that stays in the first-level cache, and only when the strip
//! differs from the last, so a broadcast scalar or row is gathered once.

use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

use crate::cpu::{STREAMING_BYTES, StreamingWriter, parallel};
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::CacheLine;
use crate::shape::{
    Dims, Offsets, Strides, broadcast_strides, is_packed, memory_order, merge_axes,
};
use crate::transform::{View, ViewMut, convert};

/// The most elements in a strip. One that is streamed is longer, since it need not stay in the cache.
pub(crate) const STRIP: usize = 2048;

/// A streamed strip is computed and stored in pieces this long, so that reads and writes overlap.
const STREAMED_PIECE: usize = 1024;

type Few<T> = SmallVec<[T; 4]>;

/// A kernel with its attributes, as a function of the strips of its inputs and outputs.
trait Body: Fn(&[&[u8]], &mut [&mut [u8]]) -> Result<()> {}
impl<F: Fn(&[&[u8]], &mut [&mut [u8]]) -> Result<()>> Body for F {}

/// An input of an element-wise kernel.
pub(crate) enum Operand<'a> {
    /// It broadcasts to the outputs' dims.
    View(&'a View<'a>),
    /// The values that the only output starts with: the kernel runs in place.
    Output,
}

/// A [`Body`] that also hears whether its inputs come from memory, and not from the cache.
pub(crate) type StripBody<'a> = dyn Fn(&[&[u8]], &mut [&mut [u8]], bool) -> Result<()> + Sync + 'a;

/// The outputs have the same dims and strides, which are positive and without gaps.
pub(crate) fn run(
    body: &StripBody<'_>,
    inputs: &[Operand<'_>],
    outputs: &mut [&mut ViewMut<'_>],
) -> Result<()> {
    let streams = matches!(outputs, [only] if only.meta().byte_size() >= STREAMING_BYTES && only.dtype().compute() == only.dtype())
        && inputs.iter().all(|input| matches!(input, Operand::View(_)));

    let walk = Walk::new(inputs, outputs, if streams { 4 * STRIP } else { STRIP })?;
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

    let body = |inputs: &[&[u8]], outputs: &mut [&mut [u8]]| body(inputs, outputs, streams);
    parallel::try_for_each(tasks, numel, |stages: &mut Stages, (first_row, mut outputs)| {
        stages.inputs.resize_with(inputs.len(), Stage::default);
        stages.outputs.resize_with(outputs.len(), Stage::default);
        let rows = first_row..(first_row + rows_per_task).min(numel / walk.row_len);
        if streams {
            StreamingWriter::over(outputs[0], |stream| walk.stream_rows(stages, rows, stream, body))
        } else {
            walk.store_rows(stages, rows, &mut outputs, body)
        }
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
    fn new(
        inputs: &'a [Operand<'a>],
        outputs: &[&mut ViewMut<'_>],
        strip_len: usize,
    ) -> Result<Self> {
        let output = &outputs[0];
        let strides = inputs.iter().map(|input| match input {
            Operand::View(view) => broadcast_strides(view.dims(), view.strides, output.dims()),
            Operand::Output => Ok(Strides::from_slice(&output.strides)),
        });
        let mut strides = strides.collect::<Result<Few<_>>>()?;
        let dims = merge_axes(output.dims(), &memory_order(&output.strides), &mut strides);

        let (mut axis, mut row_len) = (dims.len() - 1, 1);
        while axis > 0 && row_len * dims[axis] <= strip_len {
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
            strip_rows: strip_len / row_len,
        })
    }

    /// Cuts `rows` into strips.
    fn strips(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let dim = self.dims[self.axis];
        let strip_from = move |row: usize| {
            (row < rows.end).then(|| row..rows.end.min(row + self.strip_rows.min(dim - row % dim)))
        };
        std::iter::successors(strip_from(rows.start), move |strip| strip_from(strip.end))
    }

    /// Each input's strip, in its compute type. `output` is the first output's strip.
    fn read_all<'s>(
        &'s self,
        stages: &'s mut [Stage],
        strip: &Range<usize>,
        output: &[u8],
    ) -> Few<&'s [u8]> {
        let read =
            |((input, strides), stage): ((&'s Operand<'_>, &Strides), &'s mut Stage)| match input {
                Operand::View(view) => self.read(view, strides, strip.start, strip.len(), stage),
                Operand::Output => {
                    stage.widen(output, self.output_dtypes[0], strip.len() * self.row_len)
                }
            };
        zip(zip(self.inputs, &self.strides), stages).map(read).collect()
    }

    fn store_rows(
        &self,
        stages: &mut Stages,
        rows: Range<usize>,
        outputs: &mut [&mut [u8]],
        body: impl Body,
    ) -> Result<()> {
        for strip in self.strips(rows) {
            let len = strip.len() * self.row_len;
            let mut targets: Few<&mut [u8]> = zip(&mut *outputs, &self.output_dtypes)
                .filter_map(|(rest, dtype)| rest.split_off_mut(..len * dtype.size()))
                .collect();
            let inputs = self.read_all(&mut stages.inputs, &strip, targets[0]);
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
        }
        Ok(())
    }

    /// For one large output, which is stored in its compute type and is no input.
    fn stream_rows(
        &self,
        stages: &mut Stages,
        rows: Range<usize>,
        stream: &mut StreamingWriter<'_>,
        body: impl Body,
    ) -> Result<()> {
        let size = self.output_dtypes[0].size();
        let result = stages.outputs[0].room(self.output_dtypes[0], STREAMED_PIECE);
        for strip in self.strips(rows) {
            let len = strip.len() * self.row_len;
            let mut rests = self.read_all(&mut stages.inputs, &strip, &[]);
            let sizes: Few<_> = rests.iter().map(|rest| rest.len() / len).collect();
            let mut pieces = rests.clone();
            let (rests, sizes, pieces) = (&mut rests[..], &sizes[..], &mut pieces[..]);
            for start in (0..len).step_by(STREAMED_PIECE) {
                let count = STREAMED_PIECE.min(len - start);
                for ((piece, rest), size) in zip(zip(&mut *pieces, &mut *rests), sizes) {
                    (*piece, *rest) = rest.split_at(count * size);
                }
                body(pieces, &mut [&mut result[..count * size]])?;
                stream.push(&result[..count * size]);
            }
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
