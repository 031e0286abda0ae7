//! `cached_attention`: its shape rule, and its kernels for the CPU.
//!
//! A *block* is some tokens' queries for all the heads of one group, so that the group's keys are read once for them. It
//! meets the keys a *chunk* at a time, and the chunks' results are joined in order. How the chunks are shared among threads
//! therefore changes no result.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::{self, Tile};
use opwright::cpu::prefetch_address;
use opwright::kernel::{Matrix, cast_slice};
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::{Pages, Paging, four_dims};
use crate::standard::attention::{
    aligned, rows_of, scale_all, scale_of, softmax_rows, with_product,
};
use crate::standard::index::check_integers;
use crate::standard::shared::gemm::{Factor, GemmElement, LEAST_AHEAD, Right, Rows, work};

const CHUNK: usize = 256;
const BLOCK_ROWS: usize = 48;
/// The exponentials and the logarithm of a [`join`] take as long as so many additions in a vectorised loop.
const JOIN_COST: usize = 128;

/// The checked sizes.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) batch: usize,
    pub(super) heads: usize,
    pub(super) groups: usize,
    pub(super) queries: usize,
    pub(super) depth: usize,
    pub(super) width: usize,
    pub(super) paging: Paging,
}

impl Shape {
    pub(super) fn new([q, k, v, lengths]: [&Meta; 4], pages: Option<&Meta>) -> Result<Self> {
        let [sequences, heads, queries, depth] = four_dims("q", q.dims(), "[batch, heads, L, D]")?;
        let [count, groups, len, found] = four_dims("k", k.dims(), "[pages, groups, tokens, D]")?;
        ensure!(
            found == depth,
            "k",
            "expected the last axis of q, {depth}, found shape {:?}",
            k.dims()
        );
        ensure!(
            heads.is_multiple_of(groups),
            "k",
            "its {groups} groups do not divide the {heads} heads of q"
        );
        let [.., width] = four_dims("v", v.dims(), "[pages, groups, tokens, E]")?;
        let fits = v.dims()[..3] == [count, groups, len];
        ensure!(
            fits,
            "v",
            "expected all but the last axis of k {:?}, found shape {:?}",
            k.dims(),
            v.dims()
        );
        check_integers("lengths", lengths)?;
        ensure!(
            lengths.rank() == 1,
            "lengths",
            "expected shape [batch], found {:?}",
            lengths.dims()
        );

        let (paging, mut batch) = (Paging::new(k.dims(), pages)?, sequences);
        for (argument, found) in
            [("lengths", lengths.numel()), (pages.map_or("k", |_| "pages"), paging.sequences())]
        {
            let fits = found == batch || found == 1 || batch == 1;
            ensure!(fits, argument, "expected a batch of {batch} or of 1, found {found}");
            batch = if batch == 1 { found } else { batch };
        }
        Ok(Self { batch, heads, groups, queries, depth, width, paging })
    }

    /// The heads that one group serves.
    pub(super) fn served(&self) -> usize {
        self.heads / self.groups.max(1)
    }
}

#[infer_meta]
fn cached_attention_meta(
    q: &Meta,
    k: &Meta,
    v: &Meta,
    lengths: &Meta,
    pages: Option<&Meta>,
) -> Result<Meta> {
    let Shape { batch, heads, queries, width, .. } = Shape::new([q, k, v, lengths], pages)?;
    Meta::new(&[batch, heads, queries, width], q.dtype())
}

/// Which keys the queries of a call see, and where those are. All of them exist.
struct Context {
    shape: Shape,
    lengths: Vec<i64>,
    pages: Pages,
    causal: bool,
}

impl Context {
    fn new(
        shape: Shape,
        lengths: &View<'_>,
        pages: Option<&View<'_>>,
        causal: bool,
    ) -> Result<Self> {
        let (lengths, pages) = (lengths.cast_to_vec::<i64>()?, Pages::new(shape.paging, pages)?);
        for (sequence, &length) in zip(0..shape.batch, lengths.iter().cycle()) {
            let live = usize::try_from(length).ok().filter(|&it| it <= shape.paging.capacity());
            let live = live.ok_or_else(|| shape.paging.bad_length(length))?;
            pages.runs(sequence, 0..live).try_for_each(|run| run.map(drop))?;
        }
        Ok(Self { shape, lengths, pages, causal })
    }

    /// How many keys the query for `token` sees.
    fn visible(&self, sequence: usize, token: usize) -> usize {
        let hidden = if self.causal { self.shape.queries - 1 - token } else { 0 };
        (self.lengths[sequence % self.lengths.len()] as usize).saturating_sub(hidden)
    }
}

#[kernel(dtypes = [floats])]
fn cached_attention<T: FloatElement>(
    q: Strided<T>,
    k: Strided<T>,
    v: Strided<T>,
    lengths: View,
    pages: Option<View>,
    causal: bool,
    scale: f64,
    mut out: Out<T>,
) -> Result<()> {
    let shape =
        Shape::new([q.meta(), k.meta(), v.meta(), lengths.meta()], pages.as_ref().map(View::meta))?;
    let Shape { heads, queries, depth, width, .. } = shape;
    let context = Context::new(shape, &lengths, pages.as_ref(), causal)
        .inspect_err(|_| out.fill(T::default()))?;
    for (row, out) in out.chunks_mut(width).enumerate() {
        let (sequence, head, token) =
            (row / (heads * queries), row / queries % heads, row % queries);
        let (group, mut terms) = (head / shape.served(), Vec::new());
        for position in 0..context.visible(sequence, token) {
            let [page, place] = context.pages.locate(sequence, position)?;
            let query = |at| q.at(&[sequence % q.dims()[0], head, token, at]).cast::<f64>();
            let product: f64 = (0..depth)
                .map(|at| query(at) * k.at(&[page, group, place, at]).cast::<f64>())
                .sum();
            opwright::memory::try_extend(
                &mut terms,
                [(product * scale_of(scale, depth), page, place)],
            )?;
        }
        let largest = terms.iter().map(|it| it.0).fold(f64::MIN, Real::max);
        let total: f64 = terms.iter().map(|it| (it.0 - largest).exp()).sum();
        for (at, out) in out.iter_mut().enumerate() {
            let term = |&(score, page, place): &(f64, _, _)| {
                (score - largest).exp() * v.at(&[page, group, place, at]).cast::<f64>()
            };
            let sum = terms.iter().map(term).fold(0.0, |sum, term| sum + term);
            *out = if total == 0.0 { sum } else { sum / total }.cast();
        }
    }
    Ok(())
}

#[kernel(implements = cached_attention, tier = tuned, dtypes = [floats])]
fn cached_attention_tuned<T: GemmElement>(
    q: Widened<T>,
    k: Widened<T>,
    v: Widened<T>,
    lengths: View,
    pages: Option<View>,
    causal: bool,
    scale: f64,
    mut out: Out<T>,
) -> Result<()> {
    let shape =
        Shape::new([q.meta(), k.meta(), v.meta(), lengths.meta()], pages.as_ref().map(View::meta))?;
    let Shape { heads, queries, depth, width, .. } = shape;
    let context = Context::new(shape, &lengths, pages.as_ref(), causal)
        .inspect_err(|_| out.fill(T::default()))?;
    let rows = Rows::<T::Compute>::new(&q, T::Compute::DTYPE)?;
    let attention = Attention {
        context,
        starts: rows.starts()?,
        rows,
        k: &k,
        v: &v,
        scale: scale_of(scale, depth),
    };

    let (tokens, tasks) = attention.tasks()?;
    let (len, block_rows) = (tokens * shape.served() * (width + 1), tokens * shape.served());
    let mut parts = Scratch::new(tasks.len().saturating_mul(len))?;
    let keys = tasks.iter().map(|task| task.keys.len()).sum();
    parallel::try_for_each(
        zip(&tasks, parts.chunks_mut(len)),
        4 * work(block_rows, depth + width, keys),
        |room, (task, part)| attention.attend(task, room, part),
    )?;

    let blocks = queries.div_ceil(tokens);
    let joins = tasks.len().div_ceil(shape.batch * shape.groups * blocks).max(1);
    parallel::try_for_each_rows(&mut out, width, joins * (width + JOIN_COST), |first, out| {
        let mut joined = Scratch::new(width)?;
        for (row, out) in zip(first.., out.chunks_mut(width)) {
            let (sequence, head, token) =
                (row / (heads * queries), row / queries % heads, row % queries);
            let block = (sequence * shape.groups + head / shape.served()) * blocks + token / tokens;
            let own = tasks.partition_point(|it| it.block < block)
                ..tasks.partition_point(|it| it.block <= block);
            let (at, mut logsumexp) =
                (token % tokens * shape.served() + head % shape.served(), never());
            joined.fill(Default::default());
            for part in parts.chunks(len).take(own.end).skip(own.start) {
                join(
                    (&mut joined, &mut logsumexp),
                    (&part[at * width..][..width], part[block_rows * width + at]),
                );
            }
            cast_slice(&joined, out);
        }
        Ok(())
    })
}

/// Some chunks of keys for one block.
struct Task {
    /// The block's number, which counts through the sequences, their groups and then their tokens.
    block: usize,
    sequence: usize,
    group: usize,
    tokens: Range<usize>,
    keys: Range<usize>,
}

struct Attention<'a, C> {
    context: Context,
    rows: Rows<'a, C>,
    starts: Scratch<usize>,
    k: &'a View<'a>,
    v: &'a View<'a>,
    scale: f64,
}

/// What a thread keeps from one task to the next.
#[derive(Default)]
struct Room<C> {
    scores: Vec<C>,
    gathered: Vec<C>,
    chunk: Vec<C>,
}

impl<C: Factor> Attention<'_, C> {
    /// The tokens of a block, and the tasks in the order of their blocks and keys. If a group has one block, as in
    /// decoding, its chunks are a task each.
    fn tasks(&self) -> Result<(usize, Vec<Task>)> {
        let shape @ Shape { batch, groups, queries, .. } = self.context.shape;
        let blocks = queries.div_ceil((BLOCK_ROWS / shape.served()).max(1));
        let len = queries.div_ceil(blocks);
        let blocks = queries.div_ceil(len);
        let tasks = (0..batch * groups * blocks).flat_map(|block| {
            let (sequence, group, first) =
                (block / (groups * blocks), block / blocks % groups, block % blocks * len);
            let tokens = first..queries.min(first + len);
            let visible = self.context.visible(sequence, tokens.end - 1);
            let step = if blocks == 1 { CHUNK } else { visible.max(1) };
            (0..visible).step_by(step).map(move |key| Task {
                block,
                sequence,
                group,
                tokens: tokens.clone(),
                keys: key..visible.min(key + step),
            })
        });
        Ok((len, try_collect(tasks)?))
    }

    /// Writes a row of results for each query of the task to the start of `part`, and their log-sum-exps to its last rows' worth.
    fn attend(&self, task: &Task, room: &mut Room<C>, part: &mut [C]) -> Result<()> {
        let shape @ Shape { heads, queries, width, .. } = self.context.shape;
        let (served, own) = (shape.served(), task.sequence * heads * queries % self.starts.len());
        let start = |row: usize| {
            self.starts[own
                + (task.group * served + row % served) * queries
                + task.tokens.start
                + row / served]
        };
        let starts = try_collect((0..task.tokens.len() * served).map(start))?;
        let (results, logsumexps) = part.split_at_mut(part.len() / (width + 1) * width);
        let (results, logsumexps) =
            (&mut results[..starts.len() * width], &mut logsumexps[..starts.len()]);
        for first in task.keys.clone().step_by(CHUNK) {
            let keys = first..task.keys.end.min(first + CHUNK);
            let Room { scores, gathered, chunk } = room;
            if first == task.keys.start {
                self.attend_chunk(task, &starts, keys, [scores, gathered], (results, logsumexps))?;
                continue;
            }
            let (more, shifts) =
                aligned(chunk, results.len() + starts.len())?.split_at_mut(results.len());
            self.attend_chunk(task, &starts, keys, [scores, gathered], (more, shifts))?;
            let totals = zip(results.chunks_mut(width), logsumexps.iter_mut());
            zip(totals, zip(more.chunks(width), shifts.iter().copied()))
                .for_each(|(total, more)| join(total, more));
        }
        Ok(())
    }

    fn attend_chunk(
        &self,
        task: &Task,
        starts: &[usize],
        keys: Range<usize>,
        [scores, gathered]: [&mut Vec<C>; 2],
        (results, logsumexps): (&mut [C], &mut [C]),
    ) -> Result<()> {
        let (rows, len, shape) = (starts.len(), keys.len(), self.context.shape);
        let scores = aligned(scores, rows * len)?;
        let right = Right::Matrix(self.chunk_of(self.k, task, &keys, gathered)?.transposed());
        self.rows.times(starts, right).write_to(Tile::new(scores, len, 0..rows, 0..len))?;
        scale_all(scores, C::constant(self.scale));
        for (row, scores) in scores.chunks_mut(len).enumerate() {
            let visible =
                self.context.visible(task.sequence, task.tokens.start + row / shape.served());
            scores[visible.clamp(keys.start, keys.end) - keys.start..].fill(never());
        }
        let values = self.chunk_of(self.v, task, &keys, gathered)?;
        softmax_rows(scores, logsumexps);
        with_product(scores, values, |it| {
            it.write_to(Tile::new(results, shape.width, 0..rows, 0..shape.width))
        })
    }

    /// The rows of `cache` at some `positions` of the task's sequence. They are gathered if they lie on several pages.
    fn chunk_of<'a>(
        &self,
        cache: &View<'a>,
        task: &Task,
        positions: &Range<usize>,
        gathered: &'a mut Vec<C>,
    ) -> Result<Matrix<'a>> {
        let (width, mut done) = (cache.dims()[3], 0);
        for run in self.context.pages.runs(task.sequence, positions.clone()) {
            let (page, places) = run?;
            let rows =
                rows_of(cache, page * self.context.shape.groups + task.group, places.clone());
            if places.len() == positions.len() {
                // The product prefetches only from there on.
                let len = LEAST_AHEAD.min(places.len() * width * rows.dtype().size());
                (0..len)
                    .step_by(64)
                    .for_each(|at| prefetch_address(rows.address().wrapping_add(at)));
                return Ok(rows);
            }
            rows.copy_to(&mut aligned(gathered, positions.len() * width)?[done * width..], width);
            done += places.len();
        }
        Ok(Matrix::new(aligned(gathered, done * width)?, 0, [done, width], [width as isize, 1]))
    }
}

fn never<C: Factor>() -> C {
    C::constant(f64::NEG_INFINITY)
}

/// Joins a query's result over some keys, with their log-sum-exp, to its result over those before them.
fn join<C: Factor>((total, logsumexp): (&mut [C], &mut C), (more, shift): (&[C], C)) {
    if *logsumexp == never() {
        *logsumexp = shift;
        return zip(total, more).for_each(|(total, &more)| *total += more);
    }
    let largest = Real::max(*logsumexp, shift);
    let [old, new] = [*logsumexp, shift].map(|it| Analytic::exp(it - largest));
    let [old_share, new_share] = [old, new].map(|it| it / (old + new));
    zip(total, more).for_each(|(total, &more)| *total = *total * old_share + more * new_share);
    *logsumexp = largest + Analytic::ln(old + new);
}
