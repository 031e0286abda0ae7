//! Ops whose output is as long as the data makes it. The host waits once, to learn that length.

use std::iter::once;

use opwright::cuda::{Axes, Cuda, Grid};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;
use opwright::shape::{broadcast, broadcast_strides};

use crate::standard::shared::cuda::{
    Arguments, Order, Sizes, running_counts, scratch, sorted, source,
};

source!(FILTER = "filter.cu" after "../../shared/cuda/runs.cuh");

/// The flags in a word. `filter.cu` has the same number.
const WORD: usize = 16;

#[kernel(place = cuda, dtypes = [all])]
fn nonzero<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    out: ToAllocate<Unsized<i64>>,
) -> Result<()> {
    let dims = once(x.dims().len()).chain(x.dims().iter().rev().copied());
    compact(&launch, &x, "nonzero", &[&Sizes(dims.map(usize::cast_signed).collect())], out)
}

#[kernel(place = cuda, dtypes = [all])]
fn masked_select<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    mask: OnDevice<Strided<Bool>>,
    out: ToAllocate<Unsized<T>>,
) -> Result<()> {
    let dims = broadcast(x.dims(), mask.dims())?;
    let axes = Axes::new(&dims, &broadcast_strides(x.dims(), x.strides(), &dims)?);
    if mask.dims() == &dims[..] && Layout::RowMajor.packs(&dims, mask.strides()) {
        return compact(&launch, &mask, "masked_select", &[&x, &axes], out);
    }
    let flags = launch.scratch(Meta::new(&dims, DType::Bool)?)?;
    launch.copy(&mask, &flags)?;
    compact(&launch, &flags.read_only(), "masked_select", &[&x, &axes], out)
}

/// Gives `out` a row for each of the contiguous `flags` that is set. `function` writes those, with its `own` arguments.
fn compact<P>(
    launch: &Launch<Cuda>,
    flags: &DeviceTensor,
    function: &'static str,
    own: Arguments,
    out: ToAllocate<P>,
) -> Result<()> {
    let (len, count) = (flags.meta().numel(), flags.meta().numel().div_ceil(WORD));
    let (words, counts) = (scratch(launch, count, DType::I16)?, scratch(launch, count, DType::U8)?);
    launch.run(&FILTER, "mark_set", Grid::per_element(count), &[flags, &len, &words, &counts])?;
    let (ends, rows) = running_counts(launch, &counts)?;
    let (words, out) = (words.read_only(), launch.allocate(out, rows)?);
    let marks: Arguments = &[&words, &ends, &len];
    let arguments = [marks, own, &[&out[0]]].concat();
    launch.run(&FILTER, function, Grid::per_element(len), &arguments)
}

#[kernel(place = cuda, dtypes = [bool, integers, floats])]
fn unique<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    values: ToAllocate<Unsized<T>>,
    inverse: OnDevice<Out<i64>>,
    counts: ToAllocate<Unsized<i64>>,
) -> Result<()> {
    let (len, grid) = (x.meta().numel(), Grid::per_element(x.meta().numel()));
    let [in_order, positions] = sorted(&launch, ("x", &x.reshape(&[len])?), 0, Order::Rising)?;
    let is_first = scratch(&launch, len, DType::U8)?;
    launch.run(&FILTER, "mark_firsts", grid, &[&in_order, &len, &is_first])?;
    let (begun, groups) = running_counts(&launch, &is_first)?;

    let (values, counts) = (launch.allocate(values, groups)?, launch.allocate(counts, groups)?);
    let starts = scratch(&launch, groups, DType::I32)?;
    let arguments: Arguments =
        &[&in_order, &positions, &begun, &len, &values[0], &inverse, &starts];
    launch.run(&FILTER, "number_groups", grid, arguments)?;
    let arguments: Arguments = &[&starts.read_only(), &groups, &len, &counts[0]];
    launch.run(&FILTER, "count_groups", Grid::per_element(groups), arguments)
}
