//! Scaled dot-product attention.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;
mod reference;
mod softmax;
mod tuned;
mod tuned_grad;

use std::iter::zip;

use opwright::Family;
use opwright::memory::try_resize;
use opwright::prelude::*;
use opwright::shape::{Dims, Offsets, Strides, broadcast_strides};

use crate::standard::shared::check_dims;
use crate::standard::shared::gemm::Factor;
pub(super) use softmax::{scale_all, softmax_rows};
pub(super) use tuned::{aligned, rows_of, with_product};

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
        scale_of(given, self.depth)
    }

    /// How many keys row `row` of the queries may see.
    fn visible(&self, row: usize, causal: bool) -> usize {
        if causal { self.keys.min(row % self.queries + 1) } else { self.keys }
    }
}

/// What the scores are multiplied by, if the call gives this `scale`.
pub(super) fn scale_of(scale: f64, depth: usize) -> f64 {
    if scale == 0.0 { (depth.max(1) as f64).sqrt().recip() } else { scale }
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

    /// Where in the mask each row from `row` on has the entry for `key`.
    fn origins(&self, [row, key]: [usize; 2]) -> impl Iterator<Item = usize> {
        let axis = self.dims.len() - 1;
        let first = self.mask.origin().wrapping_add_signed(key as isize * self.strides[axis]);
        Offsets::new(&self.dims[..axis], &self.strides[..axis], first).skip(row)
    }

    /// The entry for the first of `scores` is at `origin`.
    fn apply<C: Factor>(
        &self,
        origin: usize,
        scores: &mut [C],
        last: &mut MaskRow<C>,
    ) -> Result<()> {
        let axis = self.dims.len() - 1;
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

/// Whether rounding has taken too much of the logarithm of the sum out of `logsumexp`, as under a mask of -1e9. The gradient
/// then adds up the query's weights again.
fn is_coarse(logsumexp: f64) -> bool {
    (256.0..f64::INFINITY).contains(&logsumexp.abs())
}
