//! The distinct elements of a tensor.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::filter::vector_of_unknown_len;
use crate::standard::reduce::{Entry, Ranked, is_narrow, sort_entries};

#[infer_meta]
fn unique_meta(x: &Meta) -> Result<(Meta, Meta, Meta)> {
    let values = vector_of_unknown_len(x.dtype())?;
    Ok((values, x.with_dtype(DType::I64)?, vector_of_unknown_len(DType::I64)?))
}

#[kernel(dtypes = [bool, integers, floats])]
fn unique<T: Ranked>(
    x: In<T>,
    values: Unsized<T>,
    mut inverse: Out<i64>,
    counts: Unsized<i64>,
) -> Result<()> {
    let (least, greatest) = vectorize(
        #[inline(always)]
        || x.iter().fold((u64::MAX, 0), |(low, high), it| (low.min(it.key()), high.max(it.key()))),
    );
    let span = greatest.wrapping_sub(least);
    if span < x.len() as u64 && !x.iter().any(|value| value.widen().is_nan()) {
        let slot = |value: T| (value.key() - least) as usize;
        unique_by_table(&x, span as usize + 1, slot, values, &mut inverse, counts)
    } else if is_narrow::<T>(x.len()) {
        unique_by_sorting::<T, u64>(&x, values, &mut inverse, counts)
    } else {
        unique_by_sorting::<T, u128>(&x, values, &mut inverse, counts)
    }
}

/// This takes linear time, where each value has its own `slot` in a table of `slots`, and the slots rise with the values.
fn unique_by_table<T: Ranked>(
    x: &[T],
    slots: usize,
    slot: impl Fn(T) -> usize + Sync,
    values: Unsized<T>,
    inverse: &mut [i64],
    counts: Unsized<i64>,
) -> Result<()> {
    let (table, firsts) = (&mut *Scratch::<i64>::new(slots)?, &mut *Scratch::<T>::new(slots)?);
    table.fill(0);
    // Zero has two signs, and the first one met stands for both.
    for &value in x.iter().rev() {
        table[slot(value)] += 1;
        firsts[slot(value)] = value;
    }
    let len = table.iter().filter(|&&count| count > 0).count();
    let (mut values, mut counts) = (values.allocate(len)?, counts.allocate(len)?);
    let used = zip(&mut *table, &*firsts).filter(|(count, _)| **count > 0);
    for (group, (entry, &value)) in used.enumerate() {
        (values[group], counts[group]) = (value, std::mem::replace(entry, group as i64));
    }
    parallel::for_each_rows(inverse, 1, 2, |first, inverse| {
        zip(inverse, &x[first..]).for_each(|(group, &value)| *group = table[slot(value)]);
    });
    Ok(())
}

fn unique_by_sorting<T: Ranked, E: Entry>(
    x: &[T],
    values: Unsized<T>,
    inverse: &mut [i64],
    counts: Unsized<i64>,
) -> Result<()> {
    let entry = |(position, value): (usize, &T)| E::new(E::narrow(value.key()), position);
    let mut order = try_collect(x.iter().enumerate().map(entry))?;
    sort_entries(&mut order, parallel::threads());

    // Every NaN has the same key, and yet is distinct.
    let groups = order.chunk_by(|a, b| a.key() == b.key() && !x[a.position()].widen().is_nan());
    let len = groups.clone().count();
    let (mut values, mut counts) = (values.allocate(len)?, counts.allocate(len)?);
    for (group, entries) in groups.enumerate() {
        (values[group], counts[group]) = (x[entries[0].position()], entries.len() as i64);
        entries.iter().for_each(|entry| inverse[entry.position()] = group as i64);
    }
    Ok(())
}
