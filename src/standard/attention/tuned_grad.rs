//! The gradients of `attention` on the CPU. The weights are computed again, a block of queries and keys at a time.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::{self, Tile};
use opwright::kernel::{Matrix, Tiles, cast_slice, same_type_mut};
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::softmax::differentiate_row;
use super::tuned::{Scores, rows_of, with_product};
use super::{MaskRow, Shape, is_coarse};
use crate::standard::shared::gemm::{Factor, GemmElement, Right, Rows, work};

/// The queries and the keys of a block. Three matrices of that size stay in the second-level cache.
const BLOCK: [usize; 2] = [96, 256];

/// With fewer groups than this, each is cut into parts for the threads. The cuts fix the order of the sums, so they do not
/// depend on how many threads there are.
const LEAST_TASKS: usize = 8;

#[kernel(tier = tuned, dtypes = [floats])]
fn attention_qkv_grad<T: GemmElement>(
    q: Widened<T>,
    k: Widened<T>,
    v: Widened<T>,
    mask: Option<View>,
    out: In<T>,
    logsumexp: In<T::Compute>,
    out_grad: Widened<T>,
    causal: bool,
    scale: f64,
    mut q_grad: Out<T>,
    mut k_grad: Out<T>,
    mut v_grad: Out<T>,
) -> Result<()> {
    let shape = &Shape::new(q.dims(), k.dims(), v.dims())?;
    if out.is_empty() || shape.keys == 0 {
        [q_grad, k_grad, v_grad].iter_mut().for_each(|it| it.fill(T::default()));
        return Ok(());
    }
    let gradients = Rows::new(&out_grad, v.meta().dtype())?;
    let scores = Scores::new(shape, &q, &k, mask, causal, scale)?;
    let backward = Backward {
        shares: shares(&scores, &logsumexp)?,
        scores,
        inputs: [&q, &k, &v, &out_grad],
        gradient_starts: gradients.starts()?,
        gradients,
        logsumexp: &logsumexp,
        means: means(shape, &out, &out_grad)?,
    };
    summing(&mut q_grad, |q_grad| {
        summing(&mut k_grad, |k_grad| {
            summing(&mut v_grad, |v_grad| backward.add_to([q_grad, k_grad, v_grad]))
        })
    })
}

/// For each query, the mean of the gradients of its weights, under those weights. That is `out` times its gradient.
fn means<T: GemmElement>(
    shape: &Shape,
    out: &[T],
    out_grad: &View<'_>,
) -> Result<Scratch<T::Compute>> {
    let (queries, width) = (shape.queries, shape.width);
    let mut means = Scratch::new(out.len() / width)?;
    let heads = zip(means.chunks_mut(queries), out.chunks(queries * width)).enumerate();
    parallel::try_for_each(heads, out.len(), |(): &mut (), (head, (means, out))| {
        let mut gradient = Scratch::<T::Compute>::new(width)?;
        for (query, (mean, out)) in zip(means, out.chunks(width)).enumerate() {
            rows_of(out_grad, head, query..query + 1).copy_to(&mut gradient, width);
            zip(gradient.iter_mut(), out).for_each(|(term, out)| *term *= out.widen());
            *mean = opwright::cpu::sum_of(&gradient, |term| term).cast();
        }
        Ok::<_, Error>(())
    })?;
    Ok(means)
}

/// For each query, the factor under which its weights add up to one. That is one, unless its `logsumexp` is coarse.
fn shares<C: Factor>(scores: &Scores<'_, C>, logsumexp: &[C]) -> Result<Scratch<C>> {
    let Shape { queries, keys, depth, .. } = *scores.shape;
    let is_coarse = |logsumexp: &C| is_coarse(logsumexp.cast());
    let mut shares = Scratch::new(logsumexp.len())?;
    shares.fill(C::constant(1.0));
    let work = work(logsumexp.iter().filter(|it| is_coarse(it)).count(), depth, keys);
    let heads = zip(shares.chunks_mut(queries), logsumexp.chunks(queries)).enumerate();
    parallel::try_for_each(heads, work, |mask: &mut MaskRow<C>, (head, (shares, logsumexp))| {
        let runs = logsumexp.chunk_by(|a, b| is_coarse(a) == is_coarse(b));
        let mut first = 0;
        for block in runs.flat_map(|run| run.chunks(BLOCK[0])) {
            if is_coarse(&block[0]) {
                write_shares(scores, head * queries + first, block, mask, &mut shares[first..])?;
            }
            first += block.len();
        }
        Ok::<_, Error>(())
    })?;
    Ok(shares)
}

/// Adds up the weights of the rows from `first`, which have these `logsumexp`, and writes the reciprocals to `shares`.
fn write_shares<C: Factor>(
    scores: &Scores<'_, C>,
    first: usize,
    logsumexp: &[C],
    mask: &mut MaskRow<C>,
    shares: &mut [C],
) -> Result<()> {
    let (rows, keys) = (first..first + logsumexp.len(), scores.shape.keys);
    let mut room = Scratch::new(rows.len() * keys)?;
    scores.compute(rows.clone(), 0..keys, mask, &mut room)?;
    for ((row, line), (&shift, share)) in zip(zip(rows, room.chunks(keys)), zip(logsumexp, shares))
    {
        let line = &line[scores.visible(row, &(0..keys))];
        let total: f64 = opwright::cpu::sum_of(line, |score| C::exp(score - shift)).cast();
        *share = C::constant(if total == 0.0 { total } else { 1.0 / total });
    }
    Ok(())
}

/// Has `add` add to zeros in the compute type, from which a 16-bit `out` is rounded once.
fn summing<T: Element>(
    out: &mut [T],
    add: impl FnOnce(&mut [T::Compute]) -> Result<()>,
) -> Result<()>
where
    T::Compute: Element,
{
    if let Some(out) = same_type_mut(out) {
        out.fill(T::Compute::default());
        return add(out);
    }
    let mut wide = Scratch::new(out.len())?;
    wide.fill(T::Compute::default());
    add(&mut wide).map(|()| cast_slice(&wide, out))
}

struct Backward<'a, C> {
    scores: Scores<'a, C>,
    /// `q`, `k`, `v` and the output's gradient.
    inputs: [&'a View<'a>; 4],
    gradients: Rows<'a, C>,
    gradient_starts: Scratch<usize>,
    logsumexp: &'a [C],
    shares: Scratch<C>,
    means: Scratch<C>,
}

/// Some rows of a gradient, all of one group.
struct Part<'a, C> {
    rows: Range<usize>,
    values: &'a mut [C],
}

impl<'a, C> Part<'a, C> {
    /// Cuts each of the `groups` of `values`, which has `len` rows, into so many `parts`.
    fn all(mut values: &'a mut [C], [groups, len, parts]: [usize; 3]) -> Result<Vec<Self>> {
        let width = values.len() / (groups * len);
        try_collect((0..groups * parts).map(|index| {
            let rows = index * len / parts..(index + 1) * len / parts;
            let values =
                values.split_off_mut(..rows.len() * width).expect("the parts are all of it");
            Self { rows, values }
        }))
    }

    /// Adds the row-major matrix `left` times `right` to the rows from `first`.
    fn add(&mut self, first: usize, left: &[C], right: Matrix<'_>) -> Result<()>
    where
        C: Factor,
    {
        let [depth, width] = right.dims();
        let values = &mut self.values[(first - self.rows.start) * width..];
        let tile = Tile::new(values, width, 0..left.len() / depth, 0..width);
        with_product(left, right, |product| product.add_to(tile))
    }
}

impl<C: Factor> Backward<'_, C> {
    /// In each round, every part of a group's keys meets another part of its queries, so no two tasks add to one row.
    fn add_to(&self, [q_grad, k_grad, v_grad]: [&mut [C]; 3]) -> Result<()> {
        let Shape { group_rows, keys, depth, width, .. } = *self.scores.shape;
        let groups = self.means.len() / group_rows;
        let parts = LEAST_TASKS.div_ceil(groups).min(group_rows.min(keys).div_ceil(BLOCK[1]));
        let mut q_parts = Part::all(q_grad, [groups, group_rows, parts])?;
        let [mut k_parts, mut v_parts] =
            [Part::all(k_grad, [groups, keys, parts])?, Part::all(v_grad, [groups, keys, parts])?];
        let work = work(4 * self.means.len(), depth + width, keys) / parts;
        for _ in 0..parts {
            let tasks = zip(&mut q_parts, zip(&mut k_parts, &mut v_parts));
            parallel::try_for_each(tasks, work, |(): &mut (), (q, (k, v))| {
                self.add_part([q, k, v])
            })?;
            q_parts.chunks_mut(parts).for_each(|group| group.rotate_left(1));
        }
        Ok(())
    }

    fn add_part(&self, [q_grad, k_grad, v_grad]: [&mut Part<'_, C>; 3]) -> Result<()> {
        let (Shape { group_rows, queries, keys: all_keys, .. }, [q, k, v, out_grad]) =
            (self.scores.shape, self.inputs);
        let (group, most) =
            (q_grad.rows.start / group_rows, BLOCK[0].min(*queries) * BLOCK[1].min(*all_keys));
        let own_keys = k_grad.rows.start - group * all_keys..k_grad.rows.end - group * all_keys;
        let (mut room, mut mask) = (Scratch::new(3 * most)?, MaskRow::default());
        let mut first = q_grad.rows.start;
        while first < q_grad.rows.end {
            let (head, query) = (first / queries, first % queries);
            let rows = first..q_grad.rows.end.min(first + BLOCK[0].min(queries - query));
            let (in_head, seen) =
                (query..query + rows.len(), self.scores.visible(rows.end - 1, &own_keys));
            for keys in seen.clone().step_by(BLOCK[1]).map(|key| key..seen.end.min(key + BLOCK[1]))
            {
                let [weights, scores_grad, transposed] = room
                    .get_disjoint_mut(
                        [0, 1, 2].map(|it| it * most..it * most + rows.len() * keys.len()),
                    )
                    .expect("the ranges are apart");
                self.scores.compute(rows.clone(), keys.clone(), &mut mask, weights)?;
                let values = Right::Matrix(rows_of(v, group, keys.clone()).transposed());
                let product = self.gradients.times(&self.gradient_starts[rows.clone()], values);
                product.compute(Tiles::over(scores_grad, keys.len()))?;
                let lines = zip(weights.chunks_mut(keys.len()), scores_grad.chunks_mut(keys.len()));
                for (row, (weights, gradient)) in zip(rows.clone(), lines) {
                    let sees_any = self.logsumexp[row] != C::constant(f64::NEG_INFINITY);
                    let len = if sees_any { self.scores.visible(row, &keys).len() } else { 0 };
                    let numbers =
                        [self.logsumexp[row], self.shares[row], self.means[row], self.scores.scale];
                    differentiate_row(&mut weights[..len], &mut gradient[..len], numbers);
                    weights[len..].fill(C::default());
                    gradient[len..].fill(C::default());
                }

                q_grad.add(rows.start, scores_grad, rows_of(k, group, keys.clone()))?;
                for (total, left, right) in
                    [(&mut *k_grad, scores_grad, q), (&mut *v_grad, weights, out_grad)]
                {
                    Matrix::row_major(left, keys.len())
                        .transposed()
                        .copy_to(transposed, rows.len());
                    total.add(
                        group * all_keys + keys.start,
                        transposed,
                        rows_of(right, head, in_head.clone()),
                    )?;
                }
            }
            first = rows.end;
        }
        Ok(())
    }
}
