//! Runs an element-wise kernel over strided, broadcast operands, a strip at a time.
//!
//! Elements are visited in the outputs' memory order. An input that is contiguous in that order is borrowed. Any other
//! is gathered into a *staging buffer* that stays in the first-level cache, and only when the strip differs from the
//! last, so a broadcast scalar or row is gathered once. 16-bit floats are staged too, as float32, their *compute type*.

use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

use crate::cpu::{STREAMING_BYTES, StreamingWriter, parallel};
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::{CacheLine, Staging};
use crate::shape::{
    Dims, Offsets, Strides, broadcast_strides, is_packed, memory_order, merge_axes,
};
use crate::tensor::Geometry;
use crate::transform::{Matrix, convert};

/// The most elements in a strip, so that staging buffers fit the first-level cache. For an output so large that it is
/// *streamed*, or written past the cache, strips are four times as long.
const STRIP: usize = 2048;

/// When the output is written past the cache, the kernel computes this many elements of a strip before they are stored,
/// so that reading the inputs overlaps writing the output.
const STREAMED_PIECE: usize = 1024;

type Few<T> = SmallVec<[T; 4]>;

/// A closure that runs a kernel, with its attributes, on one strip of each input and output. The `bool` tells it to
/// prefetch the inputs, which pays when they come from main memory and not from the cache.
pub(crate) trait Body: Fn(&[&[u8]], &mut [&mut [u8]], bool) -> Result<()> + Sync {}
impl<F: Fn(&[&[u8]], &mut [&mut [u8]], bool) -> Result<()> + Sync> Body for F {}

/// The plan for cutting an element-wise kernel's operands into strips, which is made once and serves many calls. `dims`
/// are the sizes of the outputs' axes, outermost in memory first, merged where the strides allow. The axes after `axis`
/// fit in a strip whole, and their `row_len` elements make a *row*. The outputs have `rows` rows, and a strip is up to
/// `strip_rows` successive ones along `axis`.
pub(crate) struct Walk {
    inputs: Vec<Input>,
    output_dtypes: Few<DType>,
    dims: Dims,
    axis: usize,
    row_len: usize,
    rows: usize,
    strip_rows: usize,
    /// Whether the only output is so large that it is written past the cache.
    is_streamed: bool,
    /// The size of each operand's staging buffer, or 0 if every operand can be used where it lies.
    stage_bytes: usize,
}

struct Input {
    dtype: DType,
    /// The input's stride along each of `Walk::dims`, which is 0 where it is broadcast.
    strides: Strides,
    /// Which of the slices passed to `Walk::run` holds the input, and the offset of its first element in that slice. It
    /// is `None` if the kernel overwrites this input in place, and so reads it from its only output.
    source: Option<(usize, usize)>,
    /// Whether the input's elements for each strip are adjacent in memory, so that they need no gathering.
    is_contiguous: bool,
}

impl Walk {
    /// Plans the strips for these operands. An input must broadcast to the outputs' dims, or be `None` if the only
    /// output overwrites it. The outputs must be non-empty, with the same dims and positive, gapless strides.
    pub(crate) fn new(inputs: &[Option<&Geometry>], outputs: &[&Geometry]) -> Result<Self> {
        let Geometry { meta, strides, .. } = outputs[0];
        let is_staged = |dtype: DType| dtype != dtype.compute();
        let is_streamed = outputs.len() == 1
            && meta.byte_size() >= STREAMING_BYTES
            && !is_staged(meta.dtype())
            && inputs.iter().all(Option::is_some);
        let strip_len = if is_streamed { 4 * STRIP } else { STRIP };

        let geometries = || inputs.iter().map(|input| input.unwrap_or(outputs[0]));
        let spread =
            geometries().map(|it| broadcast_strides(it.meta.dims(), &it.strides, meta.dims()));
        let mut spread = spread.collect::<Result<Few<_>>>()?;
        let dims = merge_axes(meta.dims(), &memory_order(strides), &mut spread);
        let (mut axis, mut row_len) = (dims.len() - 1, 1);
        while axis > 0 && row_len * dims[axis] <= strip_len {
            row_len *= dims[axis];
            axis -= 1;
        }

        let strip_rows = strip_len / row_len;
        let mut strip_dims = Dims::from_slice(&dims[axis..]);
        strip_dims[0] = strip_dims[0].min(strip_rows);
        let mut indices = 0..;
        let input = |(geometry, strides): (&Option<&Geometry>, Strides)| {
            let dtype = geometry.map_or(meta.dtype(), |it| it.meta.dtype());
            let source = geometry.and_then(|it| Some((indices.next()?, it.origin)));
            let is_contiguous = is_packed(&strip_dims, &strides[axis..], 0..strip_dims.len());
            Input { dtype, strides, source, is_contiguous }
        };
        let inputs: Vec<_> = zip(inputs, spread).map(input).collect();
        let output_dtypes: Few<_> = outputs.iter().map(|output| output.meta.dtype()).collect();

        let has_stages = is_streamed
            || inputs
                .iter()
                .any(|it| it.source.is_none() || !it.is_contiguous || is_staged(it.dtype))
            || output_dtypes.iter().copied().any(is_staged);
        let dtypes = inputs.iter().map(|input| input.dtype).chain(output_dtypes.iter().copied());
        let widest = dtypes.map(|dtype| dtype.compute().size()).max().unwrap_or(0);
        // Pad each staging buffer by a cache line, so that the buffers do not compete for the same cache sets.
        let lines = (meta.numel().min(strip_len) * widest).div_ceil(size_of::<CacheLine>()) + 1;
        let stage_bytes = if has_stages { lines * size_of::<CacheLine>() } else { 0 };
        let rows = meta.numel() / row_len;
        Ok(Self {
            inputs,
            output_dtypes,
            dims,
            axis,
            row_len,
            rows,
            strip_rows,
            is_streamed,
            stage_bytes,
        })
    }

    /// Calls the kernel `body` on every strip. `reads` has the memory of each input, except one that is overwritten in
    /// place, and `writes` has that of each output.
    #[inline(always)]
    pub(crate) fn run(
        &self,
        reads: &[&[u8]],
        writes: &mut [&mut [u8]],
        body: impl Body,
    ) -> Result<()> {
        if self.stage_bytes == 0 && self.is_one_strip() {
            return body(reads, writes, false);
        }
        self.run_strips(reads, writes, &body)
    }

    #[inline(always)]
    fn is_one_strip(&self) -> bool {
        self.axis == 0 && self.rows <= self.strip_rows
    }

    fn run_strips(&self, reads: &[&[u8]], writes: &mut [&mut [u8]], body: &dyn Body) -> Result<()> {
        if self.is_one_strip() {
            return self.store_rows(&mut Stages::default(), 0..self.rows, reads, writes, body);
        }
        let task_rows =
            parallel::items_per_task(self.rows, self.row_len).next_multiple_of(self.strip_rows);
        let mut chunks: Few<_> = zip(writes, &self.output_dtypes)
            .map(|(bytes, dtype)| bytes.chunks_mut(task_rows * self.row_len * dtype.size()))
            .collect();
        let tasks = (0..self.rows).step_by(task_rows).map(|first| {
            let writes: Few<_> = chunks.iter_mut().flat_map(Iterator::next).collect();
            (first..self.rows.min(first + task_rows), writes)
        });
        parallel::try_for_each(tasks, self.rows * self.row_len, |stages, (rows, mut writes)| {
            if self.is_streamed {
                StreamingWriter::over(writes[0], |out| {
                    self.stream_rows(stages, rows, reads, out, body)
                })
            } else {
                self.store_rows(stages, rows, reads, &mut writes, body)
            }
        })
    }

    /// Cuts a range of the outputs' rows into strips of at most `strip_rows` rows. A strip also ends where the index on
    /// `axis` wraps round, since an input's rows are evenly spaced in memory only up to there.
    fn strips(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let dim = self.dims[self.axis];
        let strip_from = move |row: usize| {
            (row < rows.end).then(|| row..rows.end.min(row + self.strip_rows.min(dim - row % dim)))
        };
        std::iter::successors(strip_from(rows.start), move |strip| strip_from(strip.end))
    }

    fn store_rows(
        &self,
        stages: &mut Stages,
        rows: Range<usize>,
        reads: &[&[u8]],
        writes: &mut [&mut [u8]],
        body: &dyn Body,
    ) -> Result<()> {
        let (input_stages, output_stages, held) = stages.split(self);
        let mut done = 0;
        for strip in self.strips(rows) {
            let len = strip.len() * self.row_len;
            let part = |dtype: DType| done * dtype.size()..(done + len) * dtype.size();
            let old_values = &writes[0][part(self.output_dtypes[0])];
            let mut inputs = Few::new();
            self.read_strips(&strip, reads, old_values, input_stages, held, &mut inputs);

            let (mut results, mut rest) = (Few::new(), &mut *output_stages);
            for (bytes, &dtype) in zip(&mut *writes, &self.output_dtypes) {
                let stage = self.next_stage(&mut rest, dtype, len);
                results.push(if dtype == dtype.compute() {
                    &mut bytes[part(dtype)]
                } else {
                    stage
                });
            }
            body(&inputs, &mut results, false)?;
            drop(results);

            let mut rest = &mut *output_stages;
            for (bytes, &dtype) in zip(&mut *writes, &self.output_dtypes) {
                let stage = self.next_stage(&mut rest, dtype, len);
                if dtype != dtype.compute() {
                    convert(stage, dtype.compute(), &mut bytes[part(dtype)], dtype);
                }
            }
            done += len;
        }
        Ok(())
    }

    /// As [`Walk::store_rows`], but with non-temporal stores, which bypass the cache. It serves a kernel with a single,
    /// large output that needs no cast and is not also an input.
    fn stream_rows(
        &self,
        stages: &mut Stages,
        rows: Range<usize>,
        reads: &[&[u8]],
        out: &mut StreamingWriter<'_>,
        body: &dyn Body,
    ) -> Result<()> {
        let (input_stages, result, held) = stages.split(self);
        let size = self.output_dtypes[0].size();
        for strip in self.strips(rows) {
            let (len, mut rests) = (strip.len() * self.row_len, Few::new());
            self.read_strips(&strip, reads, &[], input_stages, held, &mut rests);
            let sizes: Few<_> = rests.iter().map(|rest| rest.len() / len).collect();
            let mut pieces = rests.clone();
            let (rests, sizes, pieces) = (&mut rests[..], &sizes[..], &mut pieces[..]);
            for start in (0..len).step_by(STREAMED_PIECE) {
                let count = STREAMED_PIECE.min(len - start);
                for ((piece, rest), size) in zip(zip(&mut *pieces, &mut *rests), sizes) {
                    (*piece, *rest) = rest.split_at(count * size);
                }
                body(pieces, &mut [&mut result[..count * size]], true)?;
                out.push(&result[..count * size]);
            }
        }
        Ok(())
    }

    /// Appends to `strips` a slice for each input, with its elements for the rows `strip`. It is borrowed from `reads`
    /// if possible, and else copied to its staging buffer in `stages`, unless `held` shows that it is there already. An
    /// input that is overwritten in place is copied from `old_values`, the same rows of the output.
    #[inline(always)]
    fn read_strips<'s>(
        &self,
        strip: &Range<usize>,
        reads: &[&'s [u8]],
        old_values: &[u8],
        mut stages: &'s mut [u8],
        held: &mut [Held],
        strips: &mut Few<&'s [u8]>,
    ) {
        let len = strip.len() * self.row_len;
        for (input, held) in zip(&self.inputs, held) {
            let (dtype, stage) = (input.dtype, self.next_stage(&mut stages, input.dtype, len));
            let Some((index, origin)) = input.source else {
                convert(old_values, dtype, stage, dtype.compute());
                strips.push(stage);
                continue;
            };
            let outer = ..=self.axis;
            let origin = match strip.start {
                0 => Some(origin),
                row => Offsets::new(&self.dims[outer], &input.strides[outer], origin).nth(row),
            };
            let (bytes, origin) = (reads[index], origin.expect("the row is inside the walk"));
            let run = || &bytes[origin * dtype.size()..][..len * dtype.size()];
            if input.is_contiguous && dtype == dtype.compute() {
                strips.push(run());
                continue;
            }
            match held.replace((origin, strip.len())) {
                Some(last) if last == (origin, strip.len()) => {}
                _ if input.is_contiguous => convert(run(), dtype, stage, dtype.compute()),
                _ => self.gather(input, bytes, origin, strip.len(), stage),
            }
            strips.push(stage);
        }
    }

    /// Fills the staging buffer `stage` with one strip of a strided `input`, contiguous and cast to its compute type.
    /// The strip has `rows` rows, and starts at element `origin` of `bytes`.
    fn gather(&self, input: &Input, bytes: &[u8], origin: usize, rows: usize, stage: &mut [u8]) {
        let (dims, strides, dtype) =
            (&self.dims[self.axis..], &input.strides[self.axis..], input.dtype);
        let pack = |origin, dims, strides, stage: &mut [u8]| {
            Matrix::of_bytes(bytes, dtype, origin, dims, strides).pack(stage, dtype.compute());
        };
        match (dims, strides) {
            ([_], &[stride]) => pack(origin, [1, rows], [0, stride], stage),
            (&[_, columns], &[down, across]) => {
                pack(origin, [rows, columns], [down, across], stage)
            }
            _ => {
                let (outer, mut dims) = (dims.len() - 2, Dims::from_slice(dims));
                dims[0] = rows;
                let (inner, by) =
                    ([dims[outer], dims[outer + 1]], [strides[outer], strides[outer + 1]]);
                let parts = stage.chunks_exact_mut(inner[0] * inner[1] * dtype.compute().size());
                let origins = Offsets::new(&dims[..outer], &strides[..outer], origin);
                zip(origins, parts).for_each(|(origin, part)| pack(origin, inner, by, part));
            }
        }
    }

    /// Splits the next operand's staging buffer off the front of `stages`, which has all of them in order. Returns the
    /// part that fits `len` elements in the compute type of `dtype`, or an empty slice if no operand needs staging.
    #[inline(always)]
    fn next_stage<'s>(&self, stages: &mut &'s mut [u8], dtype: DType, len: usize) -> &'s mut [u8] {
        let stage = stages.split_off_mut(..self.stage_bytes).expect("each operand has a buffer");
        &mut stage[..self.stage_bytes.min(len * dtype.compute().size())]
    }
}

/// The strip that an input's staging buffer holds, as the offset of its first element and its number of rows. If the
/// next strip is the same, as with a broadcast input, it is not gathered again.
type Held = Option<(usize, usize)>;

/// One thread's staging buffers, one for each operand. They hold a strip that the kernel cannot use where it lies.
#[derive(Default)]
struct Stages {
    memory: Option<Staging>,
    held: Few<Held>,
}

impl Stages {
    /// Returns the inputs' staging buffers as one slice, the outputs' as another, and which strip each input's buffer
    /// holds, so that it is not gathered again. The first call allocates the buffers.
    #[inline(always)]
    fn split(&mut self, walk: &Walk) -> (&mut [u8], &mut [u8], &mut [Held]) {
        let (inputs, outputs) = (walk.inputs.len(), walk.output_dtypes.len());
        if self.memory.is_none() && walk.stage_bytes > 0 {
            self.memory = Some(Staging::new((inputs + outputs) * walk.stage_bytes));
        }
        self.held.resize(inputs, None);
        let memory = self.memory.as_mut().map(Staging::bytes_mut).unwrap_or_default();
        let (inputs, outputs) = memory.split_at_mut(inputs * walk.stage_bytes);
        (inputs, outputs, &mut self.held)
    }
}
