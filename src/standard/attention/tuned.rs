//! `attention` on the CPU, a block of queries at a time. It takes its inputs as they lie, so that neither permuted heads
//! nor a part of a cache is copied.

use std::iter::{repeat_with, zip};
use std::ops::{Range, RangeInclusive};

use opwright::cpu::parallel;
use opwright::kernel::{Matrix, Tiles};
use opwright::memory::{Scratch, try_collect, try_resize};
use opwright::prelude::*;
use opwright::shape::Offsets;

use super::softmax::{scale_all, softmax_rows};
use super::{MaskRow, Masking, Shape};
use crate::standard::shared::gemm::{Factor, GemmElement, Left, Product, Right, Rows, Run, work};

/// The scores that one thread holds at a time, unless a few rows are already more.
const BLOCK_SCORES: usize = 64 << 10;
const BLOCK_ROWS: RangeInclusive<usize> = 48..=66;

#[kernel(tier = tuned, dtypes = [floats])]
fn attention<T: GemmElement>(
    q: Widened<T>,
    k: Widened<T>,
    v: Widened<T>,
    mask: Option<View>,
    causal: bool,
    scale: f64,
    mut out: Out<T>,
    mut logsumexp: Out<T::Compute>,
) -> Result<()> {
    let shape @ Shape { group_rows, keys, depth, width, .. } =
        &Shape::new(q.dims(), k.dims(), v.dims())?;
    if *keys == 0 {
        out.fill(T::default());
        logsumexp.fill(f64::NEG_INFINITY.cast());
        return Ok(());
    }
    let scores = Scores::new(shape, &q, &k, mask, causal, scale)?;
    let most_rows = (BLOCK_SCORES / keys).clamp(*BLOCK_ROWS.start(), *BLOCK_ROWS.end());
    let rows = group_rows.div_ceil(group_rows.div_ceil(most_rows));
    let work = work(logsumexp.len() * 4, depth + width, *keys);
    let groups = zip(
        (0..).step_by(*group_rows),
        with_outputs(&mut logsumexp, &mut out, *group_rows, *width),
    );
    let blocks = groups.flat_map(|(first, (logsumexp, out))| {
        zip((first..).step_by(rows), with_outputs(logsumexp, out, rows, *width))
    });
    parallel::try_for_each(blocks, work, |buffers, (first, (logsumexp, out))| {
        attend(&scores, &v, first, buffers, Tiles::over(out, *width), logsumexp)
    })
}

/// Computes the scores of any block of queries and keys.
pub(super) struct Scores<'a, C> {
    pub(super) shape: &'a Shape,
    pub(super) scale: C,
    queries: Rows<'a, C>,
    starts: Scratch<usize>,
    k: &'a View<'a>,
    masking: Option<Masking<'a>>,
    causal: bool,
}

impl<'a, C: Factor> Scores<'a, C> {
    pub(super) fn new(
        shape: &'a Shape,
        q: &View<'a>,
        k: &'a View<'a>,
        mask: Option<View<'a>>,
        causal: bool,
        scale: f64,
    ) -> Result<Self> {
        let (queries, scale) = (Rows::new(q, k.meta().dtype())?, C::constant(shape.scale(scale)));
        let masking = mask.map(|mask| Masking::new(mask, shape)).transpose()?;
        Ok(Self { shape, scale, starts: queries.starts()?, queries, k, masking, causal })
    }

    /// Those of `keys` that query `row` may see, by its position.
    pub(super) fn visible(&self, row: usize, keys: &Range<usize>) -> Range<usize> {
        keys.start..self.shape.visible(row, self.causal).clamp(keys.start, keys.end)
    }

    /// Writes a row of scores, scaled and masked, for each of `rows`, which are of one group. Those of a row that are not
    /// [visible](Self::visible) are arbitrary.
    pub(super) fn compute(
        &self,
        rows: Range<usize>,
        keys: Range<usize>,
        last: &mut MaskRow<C>,
        out: &mut [C],
    ) -> Result<()> {
        let right = rows_of(self.k, rows.start / self.shape.group_rows, keys.clone()).transposed();
        self.queries
            .times(&self.starts[rows.clone()], Right::Matrix(right))
            .compute(Tiles::over(out, keys.len()))?;
        scale_all(out, self.scale);
        let Some(masking) = &self.masking else { return Ok(()) };
        let origins = masking.origins([rows.start, keys.start]);
        zip(zip(rows, origins), out.chunks_mut(keys.len())).try_for_each(
            |((row, origin), scores)| {
                masking.apply(origin, &mut scores[..self.visible(row, &keys).len()], last)
            },
        )
    }
}

#[derive(Default)]
struct Buffers<C> {
    scores: Vec<C>,
    mask: MaskRow<C>,
}

/// Computes both outputs for the queries from row `first`.
fn attend<C: Factor>(
    scores: &Scores<'_, C>,
    v: &View<'_>,
    first: usize,
    buffers: &mut Buffers<C>,
    out: Tiles<'_, C>,
    logsumexp: &mut [C],
) -> Result<()> {
    let rows = first..first + logsumexp.len();
    let visible = |row| scores.visible(row, &(0..scores.shape.keys)).len();
    let keys = rows.clone().map(visible).fold(1, usize::max);
    let weights = aligned(&mut buffers.scores, rows.len() * keys)?;
    scores.compute(rows.clone(), 0..keys, &mut buffers.mask, weights)?;
    for (row, scores) in zip(rows, weights.chunks_mut(keys)) {
        scores[visible(row)..].fill(C::constant(f64::NEG_INFINITY));
    }
    softmax_rows(weights, logsumexp);
    let values = rows_of(v, first / scores.shape.group_rows, 0..keys);
    with_product(weights, values, |product| product.compute(out))
}

/// The first `len` elements of `buffer` that start at a cache line.
pub(crate) fn aligned<C: Factor>(buffer: &mut Vec<C>, len: usize) -> Result<&mut [C]> {
    const LINE: usize = 64;
    try_resize(buffer, buffer.len().max(len + LINE))?;
    let first = buffer.as_ptr().align_offset(LINE).min(LINE);
    Ok(&mut buffer[first..][..len])
}

/// Calls `body` on the product of the row-major matrix `left` and `right`.
pub(crate) fn with_product<C: Factor>(
    left: &[C],
    right: Matrix<'_>,
    body: impl FnOnce(Product<'_, C>) -> Result<()>,
) -> Result<()> {
    let len = right.dims()[0];
    let starts = try_collect((0..left.len()).step_by(len))?;
    body(Product::new(&Left::of(left), &starts, &[Run { offset: 0, len }], Right::Matrix(right)))
}

/// Cuts both outputs into blocks of `rows` queries. The `width` of `out` may be 0.
fn with_outputs<'a, C, T>(
    logsumexp: &'a mut [C],
    out: &'a mut [T],
    rows: usize,
    width: usize,
) -> impl Iterator<Item = (&'a mut [C], &'a mut [T])> {
    let out = out.chunks_mut((rows * width).max(1)).chain(repeat_with(Default::default));
    zip(logsumexp.chunks_mut(rows), out)
}

/// Some `rows` of the matrix that `tensor` has at index number `index` of its leading axes.
pub(crate) fn rows_of<'a>(tensor: &View<'a>, index: usize, rows: Range<usize>) -> Matrix<'a> {
    let (leading, dims, strides) = (tensor.dims().len() - 2, tensor.dims(), tensor.strides());
    let origin = Offsets::new(&dims[..leading], &strides[..leading], tensor.origin()).nth(index);
    let origin = origin.expect("the matrix exists");
    let strides = [strides[leading], strides[leading + 1]];
    tensor
        .matrix(origin, [dims[leading], dims[leading + 1]], strides)
        .part(rows, 0..dims[leading + 1])
}
