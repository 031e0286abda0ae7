//! Running sums on CUDA. The shape alone decides the order of the additions, so the bits repeat.

use opwright::Family;
use opwright::cuda::{Cuda, Grid, Null};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::{BUSY_THREADS, scratch, source};
use crate::standard::shared::lanes::Lanes;

source!(SCAN = "scan.cu" after "runs.cuh", "prefix.cuh");

/// The elements that a thread takes in one step. `scan.cu` has the same number.
const STEP: usize = 4;

/// A shorter part than this many steps is not worth the further launches.
const LEAST_STEPS: usize = 8;

/// Writes the running sums along the `lanes` of `x` to `out`. Both are contiguous. They are added in 64 bits.
pub(crate) fn scan(
    launch: &Launch<Cuda>,
    x: &DeviceTensor,
    Lanes { len, inner }: Lanes,
    out: &DeviceTensor,
) -> Result<()> {
    let Some(count) = x.meta().numel().checked_div(len).filter(|&count| count > 0) else {
        return Ok(());
    };
    // Where lanes lie side by side, it is neighbouring threads that read neighbouring elements.
    let team = if inner == 1 { len.div_ceil(STEP).next_power_of_two().min(32) } else { 1 };
    let parts = (BUSY_THREADS / (count * team)).min(len / (team * STEP * LEAST_STEPS)).max(1);
    let part_len = len.div_ceil(parts).next_multiple_of(team * STEP);
    let parts = len.div_ceil(part_len);

    let (x, grid) = (x.read_only(), Grid::per_element(count * parts * team));
    let sizes = [count / inner, len, inner, parts, part_len, team];
    let wide = match x.meta().dtype().family() {
        Family::Complex => DType::C128,
        Family::Float => DType::F64,
        _ => DType::I64,
    };
    if parts == 1 {
        return launch.run(&SCAN, "scan_parts", grid, &[&x, &Null::Input(wide), &sizes, out]);
    }
    let (totals, ends) =
        (scratch(launch, count * parts, wide)?, scratch(launch, count * parts, wide)?);
    launch.run(&SCAN, "total_parts", grid, &[&x, &sizes, &totals])?;
    scan(launch, &totals, Lanes { len: parts, inner }, &ends)?;
    launch.run(&SCAN, "scan_parts", grid, &[&x, &ends.read_only(), &sizes, out])
}

/// Returns the running sums of a vector of counts, and waits for the last of them.
pub(crate) fn running_counts<'a>(
    launch: &Launch<'a, Cuda>,
    counts: &DeviceTensor,
) -> Result<(DeviceTensor<'a>, usize)> {
    let len = counts.meta().numel();
    let ends = scratch(launch, len, DType::I64)?;
    scan(launch, counts, Lanes { len, inner: 1 }, &ends)?;
    let total = if len == 0 { 0 } else { launch.read::<i64>(&ends.select(0, len - 1)?)?[0] };
    Ok((ends.read_only(), total as usize))
}
