//! Reductions over any set of axes.
//!
//! How the work is cut depends on the shape and the strides alone, and no atomic takes part, so a
//! result has the same bits on every run.

use opwright::cuda::{Axes, Cuda, Grid, Null};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::Summand;
use crate::standard::shared::cuda::source;

source!(REDUCE = "reduce.cu");

/// Blocks enough to fill a GPU. With fewer, each result is shared among several.
const BLOCKS: usize = 1024;

/// Defines kernels that run a `reducer` of `reduce.cu` over `axes`.
macro_rules! reductions {
    ($($op:ident -> $out:ty = $reducer:literal for $dtypes:tt;)*) => {$(
        #[kernel(place = cuda, dtypes = $dtypes)]
        fn $op<T: Summand>(
            launch: Launch<Cuda>,
            x: OnDevice<Strided<T>>,
            axes: &[i32],
            out: OnDevice<Out<$out>>,
        ) -> Result<()> {
            run(&launch, $reducer, &x, axes, &out)
        }
    )*};
}

reductions! {
    sum -> T::Sum = "reduce<Sum>" for [all];
    mean -> T::Sum = "reduce<Mean>" for [floats, complex];
    max -> T = "reduce<Max>" for [bool, integers, floats];
    min -> T = "reduce<Min>" for [bool, integers, floats];
}

#[kernel(place = cuda, dtypes = [bool, integers, floats])]
fn argmax<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    axis: i32,
    out: OnDevice<Out<i64>>,
) -> Result<()> {
    run(&launch, "reduce<ArgMax>", &x, &[axis], &out)
}

fn run(
    launch: &Launch<Cuda>,
    function: &'static str,
    x: &DeviceTensor,
    axes: &[i32],
    out: &DeviceTensor,
) -> Result<()> {
    let [kept, reduced] = super::Axes::split(x.dims(), x.strides(), axes)?;
    let (results, count) = (kept.count(), reduced.count());
    // Neighbouring threads should read neighbouring elements, be those of one result or of several.
    let least_step = |axes: &super::Axes| {
        let moving = axes.dims.iter().zip(&axes.strides).filter(|&(&dim, &by)| dim > 1 && by != 0);
        moving.map(|(_, by)| by.unsigned_abs()).min().unwrap_or(usize::MAX)
    };
    let is_along = least_step(&reduced) <= least_step(&kept);
    let side_by_side = if is_along { 1 } else { results.next_power_of_two().min(32) };
    let team = (count / 4).next_power_of_two().min(Grid::THREADS / side_by_side);
    let blocks = results.div_ceil(Grid::THREADS / team);
    let parts = (count / (16 * team)).min(BLOCKS / blocks).max(1);

    let kept = Axes::new(&kept.dims, &kept.strides);
    let reduced = Axes::in_order_of(&reduced.strides, &reduced.dims, &reduced.strides);
    let pass = |blocks, partials: &dyn opwright::cuda::Argument, joins: bool| {
        let (grid, sizes) = (Grid::new(blocks, Grid::THREADS), [results, count, team, parts]);
        launch.run(
            &REDUCE,
            function,
            grid,
            &[x, &kept, &reduced, &sizes, &is_along, partials, &joins, out],
        )
    };
    if parts == 1 {
        return pass(blocks, &Null::Output(DType::C128), false);
    }
    let partials = launch.scratch(Meta::new(&[results, parts], DType::C128)?)?;
    pass(blocks * parts, &partials, false)?;
    pass(blocks, &partials, true)
}
