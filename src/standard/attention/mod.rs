//! Scaled dot-product attention.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;
mod reference;
mod softmax;

use std::iter::{repeat_with, zip};

use opwright::Family;
use opwright::cpu::parallel;
use opwright::kernel::Matrix;
use opwright::memory::try_resize;
use opwright::prelude::*;
use opwright::shape::{Dims, Offsets, Strides, broadcast_strides};

use crate::standard::shared::check_dims;
use crate::standard::shared::gemm::{Factor, GemmElement, Rows, in_compute_type, work};
use softmax::{scale_all, softmax_row};

/// The scores that one thread holds at a time, unless a few rows are already more.
const BLOCK_SCORES: usize = 32 << 10;
const BLOCK_ROWS: std::ops::RangeInclusive<usize> = 12..=66;

/// The checked sizes. A *group* is one index of all the leading axes of `k`.
struct Shape {
    /// The dims of the scores: the dims of `q`, with `keys` as the last.
    score_dims: Dims,
    /// The queries of all the heads that one group serves.
    group_rows: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
}

impl Shape {
    fn new(q: &[usize], k: &[usize], v: &[usize]) -> Result<Self> {
        let rank = q.len();
        ensure!(rank >= 2, "q", "expected shape [..., L, D], found {q:?}");
        let batch = rank.saturating_sub(3);
        let fits = k.len() == rank && k[..batch] == q[..batch] && k[rank - 1] == q[rank - 1];
        ensure!(fits, "k", "expected the rank, batch and last axis of q {q:?}, found shape {k:?}");
        let fits = v.len() == rank && v[..rank - 1] == k[..rank - 1];
        ensure!(fits, "v", "expected all but the last axis of k {k:?}, found shape {v:?}");
        let (heads, groups) = if rank > 2 { (q[batch], k[batch]) } else { (1, 1) };
        let divides = heads.is_multiple_of(groups);
        ensure!(divides, "k", "its {groups} groups do not divide the {heads} heads of q");

        let (queries, keys, depth, width) = (q[rank - 2], k[rank - 2], q[rank - 1], v[rank - 1]);
        let score_dims = q[..rank - 1].iter().copied().chain([keys]).collect();
        let group_rows = heads / groups.max(1) * queries;
        Ok(Self { score_dims, group_rows, queries, keys, depth, width })
    }

    fn scale(&self, given: f64) -> f64 {
        if given == 0.0 { (self.depth.max(1) as f64).sqrt().recip() } else { given }
    }

    /// How many keys row `row` of the queries may see.
    fn visible(&self, row: usize, causal: bool) -> usize {
        if causal { self.keys.min(row % self.queries + 1) } else { self.keys }
    }
}

#[infer_meta]
fn attention_meta(q: &Meta, k: &Meta, v: &Meta, mask: Option<&Meta>) -> Result<(Meta, Meta)> {
    output_metas(q, k, v, mask)
}

#[infer_meta]
fn attention_qkv_grad_meta(
    q: &Meta,
    k: &Meta,
    v: &Meta,
    mask: Option<&Meta>,
    out: &Meta,
    logsumexp: &Meta,
    out_grad: &Meta,
) -> Result<(Meta, Meta, Meta)> {
    let expected = output_metas(q, k, v, mask)?;
    check_dims("out", Some(out), expected.0.dims())?;
    check_dims("logsumexp", Some(logsumexp), expected.1.dims())?;
    check_dims("out_grad", Some(out_grad), expected.0.dims())?;
    Ok((q.clone(), k.clone(), v.clone()))
}

/// Checks the inputs of `attention`, and returns the metas of its result and of the log-sum-exp of each query's scores.
fn output_metas(q: &Meta, k: &Meta, v: &Meta, mask: Option<&Meta>) -> Result<(Meta, Meta)> {
    let shape = Shape::new(q.dims(), k.dims(), v.dims())?;
    if let Some(mask) = mask {
        let is_valid = matches!(mask.dtype().family(), Family::Bool | Family::Float);
        ensure!(is_valid, "mask", "expected bool or floats, found {}", mask.dtype());
        let strides = Layout::RowMajor.strides(mask.dims());
        broadcast_strides(mask.dims(), &strides, &shape.score_dims)
            .map_err(|error| error.in_argument("mask"))?;
    }
    let last = q.rank() - 1;
    Ok((q.with_dim(last, shape.width)?, Meta::new(&q.dims()[..last], q.dtype().compute())?))
}

/// A bool or float mask, read a row of scores at a time.
struct Masking<'a> {
    mask: View<'a>,
    dims: &'a [usize],
    strides: Strides,
}

impl<'a> Masking<'a> {
    fn new(mask: View<'a>, shape: &'a Shape) -> Result<Self> {
        let dims = &shape.score_dims;
        Ok(Self { strides: broadcast_strides(mask.dims(), mask.strides(), dims)?, mask, dims })
    }

    /// `scores` are the first of row `row`.
    fn apply<C: Factor>(&self, row: usize, scores: &mut [C], last: &mut MaskRow<C>) -> Result<()> {
        let axis = self.dims.len() - 1;
        let mut rows = Offsets::new(&self.dims[..axis], &self.strides[..axis], self.mask.origin());
        let origin = rows.nth(row).expect("the row exists");
        let is_bool = self.mask.meta().dtype() == DType::Bool;
        if last.origin.replace(origin) != Some(origin) || last.values.len() != scores.len() {
            try_resize(&mut last.values, scores.len())?;
            let values = self.mask.matrix(origin, [1, scores.len()], [0, self.strides[axis]]);
            values.copy_to(&mut last.values, scores.len());
            last.hides_nothing = is_bool && !last.values.contains(&C::default());
        }
        if last.hides_nothing {
            return Ok(());
        }
        let (pairs, hidden) = (zip(scores, &last.values), C::constant(f64::NEG_INFINITY));
        if is_bool {
            pairs.for_each(|(score, &mask)| {
                *score += if mask == C::default() { hidden } else { C::default() }
            });
        } else {
            pairs.for_each(|(score, &mask)| *score += mask);
        }
        Ok(())
    }
}

/// The row of the mask that was read last. A mask for padding is the same for all queries.
#[derive(Default)]
struct MaskRow<C> {
    origin: Option<usize>,
    values: Vec<C>,
    hides_nothing: bool,
}

/// Takes its inputs as they lie, so that neither permuted heads nor a part of a cache is copied.
#[kernel(implements = attention, tier = tuned, dtypes = [floats])]
fn attention_tuned<T: GemmElement>(
    q: Widened<T>,
    k: Widened<T>,
    v: Widened<T>,
    mask: Option<View>,
    causal: bool,
    scale: f64,
    mut out: Out<T>,
    mut logsumexp: Out<T::Compute>,
) -> Result<()> {
    let shape = Shape::new(q.dims(), k.dims(), v.dims())?;
    if shape.keys == 0 {
        out.fill(T::default());
        logsumexp.fill(f64::NEG_INFINITY.cast());
        return Ok(());
    }
    let queries = Rows::new(&q)?;
    let masking = mask.map(|mask| Masking::new(mask, &shape)).transpose()?;
    let (row_starts, scale) = (queries.starts()?, shape.scale(scale));
    let blocks =
        Blocks { shape: &shape, queries, row_starts, k: &k, v: &v, masking, causal, scale };
    in_compute_type(&mut out, |out| blocks.compute(out, &mut logsumexp))
}

struct Blocks<'a, C> {
    shape: &'a Shape,
    queries: Rows<'a, C>,
    row_starts: Vec<usize>,
    k: &'a View<'a>,
    v: &'a View<'a>,
    masking: Option<Masking<'a>>,
    causal: bool,
    scale: f64,
}

#[derive(Default)]
struct Buffers<C> {
    scores: Vec<C>,
    weights: Vec<C>,
    mask: MaskRow<C>,
}

impl<C: Factor> Blocks<'_, C> {
    fn compute(&self, out: &mut [C], logsumexp: &mut [C]) -> Result<()> {
        let Shape { group_rows, keys, depth, width, .. } = *self.shape;
        let most_rows = (BLOCK_SCORES / keys).clamp(*BLOCK_ROWS.start(), *BLOCK_ROWS.end());
        let rows = group_rows.div_ceil(group_rows.div_ceil(most_rows));
        let groups =
            zip((0..).step_by(group_rows), with_outputs(logsumexp, out, group_rows, width));
        let blocks = groups.flat_map(|(first, (logsumexp, out))| {
            zip((first..).step_by(rows), with_outputs(logsumexp, out, rows, width))
        });
        let work = work(self.row_starts.len(), depth + width, keys);
        parallel::try_for_each(blocks, work, |buffers, (first, (logsumexp, out))| {
            self.compute_block(first, buffers, out, logsumexp)
        })
    }

    fn compute_block(
        &self,
        first: usize,
        buffers: &mut Buffers<C>,
        out: &mut [C],
        logsumexp: &mut [C],
    ) -> Result<()> {
        let (rows, group) = (first..first + logsumexp.len(), first / self.shape.group_rows);
        let visible = |row| self.shape.visible(row, self.causal);
        let keys = rows.clone().map(visible).fold(1, usize::max);
        let Buffers { scores, weights, mask } = buffers;
        try_resize(scores, rows.len() * keys)?;
        try_resize(weights, rows.len() * keys)?;

        let right = first_rows(self.k, group, keys).transposed();
        self.queries.times(&self.row_starts[rows.clone()], right, None, scores)?;
        scale_all(scores, C::constant(self.scale));
        let by_row = zip(scores.chunks_mut(keys), weights.chunks_mut(keys));
        for (row, (scores, weights)) in zip(rows.clone(), by_row) {
            let scores = &mut scores[..visible(row)];
            self.masking.iter().try_for_each(|masking| masking.apply(row, scores, mask))?;
            logsumexp[row - first] = softmax_row(scores, &mut weights[..scores.len()]);
            let sees_nothing = logsumexp[row - first] == C::constant(f64::NEG_INFINITY);
            weights[if sees_nothing { 0 } else { scores.len() }..].fill(C::default());
        }
        if out.is_empty() {
            return Ok(());
        }
        let weights = Rows::of_slice(weights, &[rows.len(), keys]);
        weights.times(&weights.starts()?, first_rows(self.v, group, keys), None, out)
    }
}

/// Cuts both outputs into blocks of `rows` queries. The `width` of `out` may be 0.
fn with_outputs<'a, C>(
    logsumexp: &'a mut [C],
    out: &'a mut [C],
    rows: usize,
    width: usize,
) -> impl Iterator<Item = (&'a mut [C], &'a mut [C])> {
    let out = out.chunks_mut((rows * width).max(1)).chain(repeat_with(Default::default));
    zip(logsumexp.chunks_mut(rows), out)
}

/// The first `count` rows of one group of `k` or `v`.
fn first_rows<'a>(tensor: &View<'a>, group: usize, count: usize) -> Matrix<'a> {
    let (leading, dims, strides) = (tensor.dims().len() - 2, tensor.dims(), tensor.strides());
    let origin = Offsets::new(&dims[..leading], &strides[..leading], tensor.origin()).nth(group);
    let origin = origin.expect("the group exists");
    tensor.matrix(origin, [count, dims[leading + 1]], [strides[leading], strides[leading + 1]])
}
