//! Ops that rank the elements along an axis. NaN ranks above every number.

use std::cmp::Ordering;

use opwright::cpu::parallel;
use opwright::memory::try_resize;
use opwright::prelude::*;

use crate::standard::shared::lanes::Lanes;

/// The order of these ops.
pub(crate) trait Ranked: RealElement {
    #[inline(always)]
    fn outranks(self, other: Self) -> bool {
        let (this, other) = (self.widen(), other.widen());
        this > other || this.is_nan() && !other.is_nan()
    }

    fn rank(self, other: Self) -> Ordering {
        self.outranks(other).cmp(&other.outranks(self))
    }
}

impl<T: RealElement> Ranked for T {}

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
    let order = |a: &(T, i64), b: &(T, i64)| {
        if largest { b.0.rank(a.0) } else { a.0.rank(b.0) }.then(a.1.cmp(&b.1))
    };

    let blocks = parallel::items_per_task(x.len() / lanes.block_len(), lanes.block_len());
    let results = values
        .chunks_mut(blocks * kept.block_len())
        .zip(indices.chunks_mut(blocks * kept.block_len()));
    parallel::try_for_each(
        x.chunks(blocks * lanes.block_len()).zip(results),
        x.len(),
        |entries: &mut Vec<_>, (x, (values, indices))| {
            for lane in 0..x.len() / lanes.len {
                // When the buffer is full, all but the best make room.
                try_resize(entries, lanes.len.min((2 * kept.len).max(4096)))?;
                let mut filled = 0;
                for entry in lanes.offsets(lane).map(|offset| x[offset]).zip(0..) {
                    if filled == entries.len() {
                        entries.select_nth_unstable_by(kept.len, order);
                        filled = kept.len;
                    }
                    entries[filled] = entry;
                    filled += 1;
                }
                entries[..filled].select_nth_unstable_by(kept.len - 1, order);
                entries[..kept.len].sort_unstable_by(order);
                for (offset, &entry) in kept.offsets(lane).zip(entries.iter()) {
                    (values[offset], indices[offset]) = entry;
                }
            }
            Ok(())
        },
    )
}
