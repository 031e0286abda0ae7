//! Picking slices by a tensor of indices. The GPU checks those, and the host does not wait for it.
//!
//! The ops that add first sort the indices. One thread then has all the terms of an element, so none needs an atomic.

mod filter;

use opwright::cuda::{Argument, Axes, Cuda, Failure, Grid, Null, Parameters};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;
use opwright::shape::{Dims, Strides, merge_axes};

use super::indices::out_of_range;
use crate::standard::shared::cuda::{Arguments, Order, runs_in, scratch, sorted, source};
use crate::standard::shared::lanes::Lanes;

source!(INDEX = "index.cu" after "../../shared/cuda/runs.cuh");

#[kernel(place = cuda, dtypes = [all], runs_when_empty)]
fn index_select<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    index: OnDevice<View>,
    axis: i32,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let slices = Slices::new(&launch, ("index", &index), &x, axis)?;
    if slices.lanes.inner == 1 && out.meta().numel() > 0 {
        // Neighbours in the output then come from different indices.
        let axis = axis.resolve(x.dims().len())?;
        let mut strides = Strides::from_elem(0, x.dims().len());
        strides[axis] = stride_of(&index);
        return pick(&launch, &x, (&index, strides), axis, &slices.failure, &out);
    }
    slices.take(&launch, &x, &index, &out)
}

#[kernel(place = cuda, dtypes = [all], runs_when_empty)]
fn embedding<T: Element>(
    launch: Launch<Cuda>,
    ids: OnDevice<View>,
    weight: OnDevice<In<T>>,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    Slices::new(&launch, ("ids", &ids), &weight, 0)?.take(&launch, &weight, &ids, &out)
}

#[kernel(place = cuda, dtypes = [all])]
fn gather<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    index: OnDevice<View>,
    axis: i32,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let axis = axis.resolve(x.dims().len())?;
    let failure = failure(&launch, "index", axis, x.dims()[axis])?;
    pick(&launch, &x, (&index, index.strides().into()), axis, &failure, &out)
}

#[kernel(place = cuda, dtypes = [all], runs_when_empty)]
fn index_copy<T: Element>(
    launch: Launch<Cuda>,
    index: OnDevice<View>,
    source: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<StridedInOut<T>>,
) -> Result<()> {
    let slices = Slices::new(&launch, ("index", &index), &out, axis)?;
    let (Slices { count, lanes: Lanes { len, .. }, failure, .. }, axes) = (&slices, axes(&index));
    let target = Target::new(&slices, &out, axis)?;
    let put = |winners: &dyn Argument| {
        let arguments: Arguments =
            &[&source, &index, &axes, &slices.sizes(), winners, failure, &out, &target];
        target.run(&launch, ["put<true>", "put<false>"], arguments)
    };
    if *count <= 1 || source.meta().numel() == 0 {
        return put(&Null::Input(DType::I64));
    }
    // Of repeated indices the last wins, which takes a vote before anything is copied.
    let winners = scratch(&launch, *len, DType::I64)?;
    for votes in [false, true] {
        let grid = Grid::per_element(*count);
        launch.run(&INDEX, "elect", grid, &[&index, &axes, count, len, &votes, &winners])?;
    }
    put(&winners.read_only())
}

#[kernel(place = cuda, dtypes = [integers, floats, complex], runs_when_empty)]
fn index_add<T: Element>(
    launch: Launch<Cuda>,
    index: OnDevice<View>,
    source: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<StridedInOut<T>>,
) -> Result<()> {
    let slices = Slices::new(&launch, ("index", &index), &out, axis)?;
    let (index, order) = (index.reshape(&[slices.count])?, Order::OfIndices(slices.lanes.len));
    let [keys, positions] = sorted(&launch, ("index", &index), 0, order)?;
    let (step, sizes, target) =
        (stride_of(&index), slices.sizes(), Target::new(&slices, &out, axis)?);
    let arguments: Arguments =
        &[&keys, &positions, &index, &step, &source, &sizes, &slices.failure, &out, &target];
    target.run(&launch, ["index_add<true>", "index_add<false>"], arguments)
}

#[kernel(place = cuda, dtypes = [integers, floats, complex], runs_when_empty)]
fn scatter_add<T: Element>(
    launch: Launch<Cuda>,
    index: OnDevice<View>,
    source: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<StridedInOut<T>>,
) -> Result<()> {
    let (axis, mut dims) = (axis.resolve(out.dims().len())?, source.dims().to_vec());
    let (count, size) = (std::mem::replace(&mut dims[axis], 1), out.dims()[axis]);
    let [keys, positions] = sorted(&launch, ("index", &index), axis, Order::OfIndices(size))?;
    let strides = [index.strides(), source.strides(), out.strides()];
    let [index_lanes, source_lanes, out_lanes] = strides.map(|it| Axes::new(&dims, it));
    let arguments: Arguments = &[
        &keys,
        &positions,
        &index,
        &index_lanes,
        &source,
        &source_lanes,
        &[dims.iter().product(), count, size],
        &strides.map(|it| it[axis]),
        &failure(&launch, "index", axis, size)?,
        &out,
        &out_lanes,
    ];
    launch.run(&INDEX, "scatter_add", Grid::per_element(source.meta().numel()), arguments)
}

/// Picks each element of `out` by an index of its own. `index_strides` read those at the dims of `out`.
fn pick(
    launch: &Launch<Cuda>,
    x: &DeviceTensor,
    (index, index_strides): (&DeviceTensor, Strides),
    axis: usize,
    failure: &Failure,
    out: &DeviceTensor,
) -> Result<()> {
    let mut strides = [x.strides().into(), index_strides];
    let step = std::mem::take(&mut strides[0][axis]);
    let dims = merge_axes(out.dims(), &(0..x.dims().len()).collect::<Dims>(), &mut strides);
    let last = dims.len() - 1;
    let [rows, index_rows] = strides.each_ref().map(|it| Axes::new(&dims[..last], &it[..last]));
    let sizes = [dims[..last].iter().product(), dims[last], x.dims()[axis]];
    let steps = [strides[0][last], strides[1][last], step];
    let grid = Grid::per_element(sizes[0] * runs_in(dims[last], out.meta().dtype()));
    launch.run(
        &INDEX,
        "gather",
        grid,
        &[x, &rows, index, &index_rows, &sizes, &steps, failure, out],
    )
}

/// The slices of a tensor that `count` indices pick.
struct Slices {
    outer: usize,
    count: usize,
    lanes: Lanes,
    dtype: DType,
    failure: Failure,
}

impl Slices {
    fn new(
        launch: &Launch<Cuda>,
        (argument, index): (&'static str, &DeviceTensor),
        whole: &DeviceTensor,
        axis: i32,
    ) -> Result<Self> {
        let (lanes, axis) = (Lanes::along(whole.dims(), axis)?, axis.resolve(whole.dims().len())?);
        Ok(Self {
            outer: whole.dims()[..axis].iter().product(),
            count: index.meta().numel(),
            lanes,
            dtype: whole.meta().dtype(),
            failure: failure(launch, argument, axis, lanes.len)?,
        })
    }

    fn sizes(&self) -> [usize; 4] {
        [self.outer, self.count, self.lanes.len, self.lanes.inner]
    }

    /// A thread for each run of each slice, or else for each element, and at least one for each index.
    fn grid(&self, takes_runs: bool) -> Grid {
        let inner = self.lanes.inner;
        let threads = if takes_runs { runs_in(inner, self.dtype) } else { inner };
        Grid::per_element(self.count * (self.outer * threads).max(1))
    }

    fn take(
        &self,
        launch: &Launch<Cuda>,
        x: &DeviceTensor,
        index: &DeviceTensor,
        out: &DeviceTensor,
    ) -> Result<()> {
        let arguments: Arguments = &[x, index, &axes(index), &self.sizes(), &self.failure, out];
        launch.run(&INDEX, "take", self.grid(true), arguments)
    }
}

/// Where the slices lie in a tensor of any strides that is written: three arguments, for the axes before the indexed one,
/// for that one, and for those after it.
struct Target {
    outer: Axes,
    step: isize,
    inner: Axes,
    /// Whether each slice is contiguous along the inner axes.
    takes_runs: bool,
    grid: Grid,
}

impl Target {
    fn new(slices: &Slices, out: &DeviceTensor, axis: i32) -> Result<Self> {
        let (axis, dims, strides) = (axis.resolve(out.dims().len())?, out.dims(), out.strides());
        let takes_runs = Layout::RowMajor.packs(&dims[axis + 1..], &strides[axis + 1..]);
        Ok(Self {
            outer: Axes::new(&dims[..axis], &strides[..axis]),
            step: strides[axis],
            inner: Axes::new(&dims[axis + 1..], &strides[axis + 1..]),
            takes_runs,
            grid: slices.grid(takes_runs),
        })
    }

    fn run(
        &self,
        launch: &Launch<Cuda>,
        [on_runs, on_elements]: [&'static str; 2],
        arguments: Arguments,
    ) -> Result<()> {
        launch.run(
            &INDEX,
            if self.takes_runs { on_runs } else { on_elements },
            self.grid,
            arguments,
        )
    }
}

impl Argument for Target {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        self.outer.push_to(parameters)?;
        self.step.push_to(parameters)?;
        self.inner.push_to(parameters)
    }
}

fn axes(tensor: &DeviceTensor) -> Axes {
    Axes::new(tensor.dims(), tensor.strides())
}

/// The stride of a tensor of at most one axis.
fn stride_of(vector: &DeviceTensor) -> isize {
    vector.strides().first().copied().unwrap_or(0)
}

fn failure(
    launch: &Launch<Cuda>,
    argument: &'static str,
    axis: usize,
    size: usize,
) -> Result<Failure> {
    launch.failure(move |index| out_of_range(argument, index, axis, size))
}
