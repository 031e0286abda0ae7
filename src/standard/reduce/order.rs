//! Ops that rank the elements along an axis. NaN ranks above every number.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::memory::{try_extend, try_resize};
use opwright::prelude::*;

use super::{Entry, Ranked, is_narrow, sort_entries};
use crate::standard::shared::lanes::Lanes;
use crate::standard::shared::runs::{WORD, positions_where};

/// Putting an element in order takes about as long as this many elements of simple work.
const SORT_COST: usize = 32;

#[infer_meta]
fn topk_meta(x: &Meta, k: i64, axis: i32) -> Result<(Meta, Meta)> {
    let axis = axis.resolve(x.rank())?;
    let size = x.dims()[axis];
    ensure!(
        (0..=size as i64).contains(&k),
        "k",
        "expected 0 to {size}, the size of axis {axis}, found {k}"
    );
    let values = x.with_dim(axis, k as usize)?;
    Ok((values.clone(), values.with_dtype(DType::I64)?))
}

#[infer_meta]
fn sort_meta(x: &Meta, axis: i32) -> Result<(Meta, Meta)> {
    let lanes = Lanes::along(x.dims(), axis)?;
    if x.rank() > 0 {
        return topk_meta(x, lanes.len as i64, axis);
    }
    Ok((x.clone(), x.with_dtype(DType::I64)?))
}

/// Also the kernel of `sort`, whose outputs keep every element.
#[kernel(dtypes = [bool, integers, floats])]
fn topk<T: Ranked>(
    x: In<T>,
    axis: i32,
    largest: bool,
    mut values: Out<T>,
    mut indices: Out<i64>,
) -> Result<()> {
    let (lanes, kept) = (Lanes::along(x.dims(), axis)?, Lanes::along(values.dims(), axis)?);
    match is_narrow::<T>(lanes.len) {
        true => rank_lanes::<T, u64>(&x, lanes, kept, largest, &mut values, &mut indices),
        false => rank_lanes::<T, u128>(&x, lanes, kept, largest, &mut values, &mut indices),
    }
}

fn rank_lanes<T: Ranked, E: Entry>(
    x: &[T],
    lanes: Lanes,
    kept: Lanes,
    largest: bool,
    values: &mut [T],
    indices: &mut [i64],
) -> Result<()> {
    let cost = lanes.len + SORT_COST * kept.len;
    let (work, flip) = (x.len() / lanes.len * cost, if largest { u64::MAX } else { 0 });
    let threads_per_lane = parallel::threads() / (x.len() / lanes.len);
    let tiles = zip(kept.tiles(values, cost), kept.tiles(indices, cost));
    parallel::try_for_each(
        tiles,
        work,
        |(gathered, entries): &mut (Vec<T>, Vec<E>), (mut values, mut indices)| {
            try_resize(entries, lanes.len.min(2 * kept.len + WORD))?;
            for outer in kept.blocks_of(&values) {
                let block = &x[outer * lanes.block_len()..][..lanes.block_len()];
                for (column, inner) in values.columns().enumerate() {
                    let mut lane = block;
                    if lanes.inner > 1 {
                        gathered.clear();
                        try_extend(gathered, block[inner..].iter().step_by(lanes.inner).copied())?;
                        lane = gathered;
                    }
                    let best = best_of(lane, flip, kept.len, entries);
                    sort_entries(best, threads_per_lane);
                    for (row, entry) in zip(outer * kept.len.., best) {
                        values.row_mut(row)[column] = lane[entry.position()];
                        indices.row_mut(row)[column] = entry.position() as i64;
                    }
                }
            }
            Ok(())
        },
    )
}

/// Returns, in any order, the `count` entries of `lane` whose keys are least once `flip` has inverted their bits.
fn best_of<'e, T: Ranked, E: Entry>(
    lane: &[T],
    flip: u64,
    count: usize,
    entries: &'e mut [E],
) -> &'e mut [E] {
    // Once `count` entries are known, only an element with a key below all of theirs can displace one. Few have that.
    let (mut filled, mut bound) = (0, None);
    let key = move |value: T| E::narrow(value.key() ^ flip);
    vectorize(
        #[inline(always)]
        || {
            for (first, word) in zip((0..).step_by(WORD), lane.chunks(WORD)) {
                if filled >= 2 * count {
                    (filled, bound) = (count, Some(select(&mut entries[..filled], count).key()));
                }
                let Some(bound) = bound else {
                    for (entry, (at, &value)) in
                        zip(&mut entries[filled..], word.iter().enumerate())
                    {
                        *entry = E::new(key(value), first + at);
                    }
                    filled += word.len();
                    continue;
                };
                for at in positions_where(word, |value| key(value) < bound) {
                    entries[filled] = E::new(key(word[at]), first + at);
                    filled += 1;
                }
            }
        },
    );
    if filled > count {
        select(&mut entries[..filled], count);
    }
    &mut entries[..count]
}

/// Moves the least `count` entries to the front, and returns the greatest of them.
#[inline(never)]
fn select<E: Entry>(entries: &mut [E], count: usize) -> E {
    *entries.select_nth_unstable(count - 1).1
}
