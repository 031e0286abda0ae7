//! Running sums.

use std::iter::{repeat_n, zip};

use opwright::Family;
use opwright::cpu::parallel;
use opwright::memory::try_collect;
use opwright::prelude::*;

use super::{Reducer, Sum, Summand};
use crate::standard::shared::lanes::Lanes;

#[infer_meta]
fn cumsum_meta(x: &Meta, axis: i32) -> Result<Meta> {
    Lanes::along(x.dims(), axis)?;
    x.with_dtype(if x.dtype().family() < Family::Float { DType::I64 } else { x.dtype() })
}

#[kernel(dtypes = [all])]
fn cumsum<T: Summand>(x: In<T>, axis: i32, mut out: Out<T::Sum>) -> Result<()> {
    scan::<T, Sum>(&x, Lanes::along(x.dims(), axis)?, &mut out)
}

fn scan<T: Element, R: Reducer<T>>(x: &[T], lanes: Lanes, out: &mut [R::Output]) -> Result<()> {
    parallel::try_for_each_rows(out, lanes.block_len(), lanes.block_len(), |first, out| {
        let mut totals = try_collect(repeat_n(R::identity(), lanes.inner))?;
        let rows =
            zip(x[first * lanes.block_len()..].chunks(lanes.inner), out.chunks_mut(lanes.inner));
        for (count, (x, out)) in zip((1..=lanes.len).cycle(), rows) {
            for (total, (&x, out)) in zip(&mut totals, zip(x, out)) {
                *total = R::combine(if count == 1 { R::identity() } else { *total }, R::lift(x));
                *out = R::finish(*total, count);
            }
        }
        Ok(())
    })
}
