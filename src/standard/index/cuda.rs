//! Picking slices by a tensor of indices. The GPU checks those, and the host does not wait for it.

use opwright::cuda::{Argument, Axes, Cuda, Failure, Grid, Null};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::out_of_range;
use crate::standard::shared::cuda::{Arguments, source};
use crate::standard::shared::lanes::Lanes;

source!(INDEX = "index.cu");

#[kernel(place = cuda, dtypes = [all], runs_when_empty)]
fn index_select<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    index: OnDevice<View>,
    axis: i32,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    take(&launch, &x, ("index", &index), axis, &out)
}

#[kernel(place = cuda, dtypes = [all], runs_when_empty)]
fn embedding<T: Element>(
    launch: Launch<Cuda>,
    ids: OnDevice<View>,
    weight: OnDevice<In<T>>,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    take(&launch, &weight, ("ids", &ids), 0, &out)
}

#[kernel(place = cuda, dtypes = [all])]
fn gather<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    index: OnDevice<View>,
    axis: i32,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let (axis, len) = (axis.resolve(x.dims().len())?, out.meta().numel());
    let mut strides = x.strides().to_vec();
    let (size, step) = (x.dims()[axis], std::mem::take(&mut strides[axis]));
    let starts = Axes::new(out.dims(), &strides);
    let failure = failure(&launch, "index", axis, size)?;
    let arguments: Arguments =
        &[&x, &starts, &size, &step, &index, &axes(&index), &len, &failure, &out];
    launch.run(&INDEX, "gather", Grid::per_element(len), arguments)
}

#[kernel(place = cuda, dtypes = [all], runs_when_empty)]
fn index_copy<T: Element>(
    launch: Launch<Cuda>,
    index: OnDevice<View>,
    source: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<InOut<T>>,
) -> Result<()> {
    let Lanes { len, inner } = Lanes::along(out.dims(), axis)?;
    let (count, numel, axes) = (index.meta().numel(), source.meta().numel(), axes(&index));
    let failure = failure(&launch, "index", axis.resolve(out.dims().len())?, len)?;
    let put = |winners: &dyn Argument| {
        let (grid, sizes) = (Grid::per_element(numel.max(count)), [count, len, inner, numel]);
        launch.run(&INDEX, "put", grid, &[&source, &index, &axes, &sizes, winners, &failure, &out])
    };
    if count <= 1 || numel == 0 {
        return put(&Null::Input(DType::I64));
    }
    // Of repeated indices the last wins, which takes a vote before anything is copied.
    let winners = launch.scratch(Meta::new(&[len], DType::I64)?)?;
    for votes in [false, true] {
        let grid = Grid::per_element(count);
        launch.run(&INDEX, "elect", grid, &[&index, &axes, &count, &len, &votes, &winners])?;
    }
    put(&winners.read_only())
}

#[kernel(place = cuda, dtypes = [floats], runs_when_empty)]
fn index_add<T: Element>(
    launch: Launch<Cuda>,
    index: OnDevice<View>,
    source: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<InOut<T>>,
) -> Result<()> {
    let axis = axis.resolve(out.dims().len())?;
    let mut strides = vec![0; out.dims().len()];
    strides[axis] = index.strides().first().copied().unwrap_or(0);
    add_along(&launch, (&index, strides), &source, axis, &out)
}

#[kernel(place = cuda, dtypes = [floats], runs_when_empty)]
fn scatter_add<T: Element>(
    launch: Launch<Cuda>,
    index: OnDevice<View>,
    source: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<InOut<T>>,
) -> Result<()> {
    let axis = axis.resolve(out.dims().len())?;
    add_along(&launch, (&index, index.strides().to_vec()), &source, axis, &out)
}

/// `strides` read the indices at the dims of `source`. A thread adds one lane in order, so the bits are the
/// same in every run.
fn add_along(
    launch: &Launch<Cuda>,
    (index, strides): (&DeviceTensor, Vec<isize>),
    source: &DeviceTensor,
    axis: usize,
    out: &DeviceTensor,
) -> Result<()> {
    let mut dims = source.dims().to_vec();
    let (count, size) = (std::mem::replace(&mut dims[axis], 1), out.dims()[axis]);
    let (lanes, indices) = (dims.iter().product::<usize>(), index.meta().numel());
    let [by_index, by_source, by_out] =
        [&strides[..], source.strides(), out.strides()].map(|it| (Axes::new(&dims, it), it[axis]));
    let wide = out.meta().dtype().compute();
    let totals = (wide != out.meta().dtype() && count > 1)
        .then(|| launch.scratch(out.meta().with_dtype(wide)?))
        .transpose()?;
    let no_totals = Null::Output(wide);
    let arguments: Arguments = &[
        index,
        &axes(index),
        &by_index.0,
        &by_index.1,
        source,
        &by_source.0,
        &by_source.1,
        &by_out.0,
        &by_out.1,
        &[indices, lanes, count, size],
        &failure(launch, "index", axis, size)?,
        totals.as_ref().map_or(&no_totals as &dyn Argument, |totals| totals),
        out,
    ];
    launch.run(&INDEX, "add_along", Grid::per_element(lanes.max(indices)), arguments)
}

fn take(
    launch: &Launch<Cuda>,
    x: &DeviceTensor,
    (argument, index): (&'static str, &DeviceTensor),
    axis: i32,
    out: &DeviceTensor,
) -> Result<()> {
    let Lanes { len, inner } = Lanes::along(x.dims(), axis)?;
    let (count, numel) = (index.meta().numel(), out.meta().numel());
    let failure = failure(launch, argument, axis.resolve(x.dims().len())?, len)?;
    let (grid, sizes) = (Grid::per_element(numel.max(count)), [count, len, inner, numel]);
    launch.run(&INDEX, "take", grid, &[x, index, &axes(index), &sizes, &failure, out])
}

fn axes(tensor: &DeviceTensor) -> Axes {
    Axes::new(tensor.dims(), tensor.strides())
}

fn failure(
    launch: &Launch<Cuda>,
    argument: &'static str,
    axis: usize,
    size: usize,
) -> Result<Failure> {
    launch.failure(move |index| out_of_range(argument, index, axis, size))
}
