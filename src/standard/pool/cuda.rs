//! Pooling. The output takes the layout of `x`, and the threads follow it.

use opwright::cuda::{Cuda, Grid};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::windows;
use crate::standard::shared::cuda::source;
use crate::standard::shared::window::Window;

source!(POOL = "pool.cu");

/// Taps of 0 ask for adaptive windows.
const ADAPTIVE: [[usize; 3]; 2] = [[0; 3]; 2];

#[kernel(place = cuda, dtypes = [integers, floats])]
fn max_pool2d<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    out: OnDevice<ViewMut>,
) -> Result<()> {
    let windows = windows(x.dims(), kernel_size, strides, padding)?.map(sliding);
    run(&launch, "max_pool", &x, windows, false, &out)
}

#[kernel(place = cuda, dtypes = [floats])]
fn avg_pool2d<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    out: OnDevice<ViewMut>,
) -> Result<()> {
    let windows = windows(x.dims(), kernel_size, strides, padding)?.map(sliding);
    run(&launch, "average_pool", &x, windows, count_include_pad, &out)
}

#[kernel(place = cuda, dtypes = [floats])]
fn adaptive_avg_pool2d<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    out: OnDevice<ViewMut>,
) -> Result<()> {
    run(&launch, "average_pool", &x, ADAPTIVE, false, &out)
}

fn sliding(Window { taps, stride, padding, .. }: Window) -> [usize; 3] {
    [taps, stride, padding]
}

fn run(
    launch: &Launch<Cuda>,
    function: &'static str,
    x: &DeviceTensor,
    [rows, columns]: [[usize; 3]; 2],
    counts_padding: bool,
    out: &DeviceTensor,
) -> Result<()> {
    let geometry = |it: &DeviceTensor| -> [isize; 8] {
        std::array::from_fn(|at| if at < 4 { it.dims()[at] as isize } else { it.strides()[at - 4] })
    };
    let (grid, from, to) = (Grid::per_element(out.meta().numel()), geometry(x), geometry(out));
    launch.run(&POOL, function, grid, &[x, &from, &rows, &columns, &counts_padding, out, &to])
}
