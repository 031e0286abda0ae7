//! Pooling and its gradients. They take any strides, and the threads follow the layout of the image.

use opwright::cuda::{Cuda, Grid};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::grid::windows;
use crate::standard::shared::cuda::{Arguments, BUSY_THREADS, runs_in, scratch, source};
use crate::standard::shared::window::Window;

source!(POOL = "pool.cu" after "../shared/cuda/runs.cuh");

/// The taps, the stride and the padding, on H and on W.
type Windows = [[usize; 3]; 2];

/// Taps of 0 ask for adaptive windows.
const ADAPTIVE: Windows = [[0; 3]; 2];

#[kernel(place = cuda, dtypes = [integers, floats])]
fn max_pool2d<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    out: OnDevice<ViewMut>,
) -> Result<()> {
    let ([rows, columns], threads) =
        (sliding(&x, kernel_size, strides, padding)?, Threads::along(&x));
    let function = threads.of(["max_pool<false, false>", "max_pool<true, false>"]);
    let arguments: Arguments = &[&x, &geometry(&x), &rows, &columns, &out, &geometry(&out)];
    launch.run(&POOL, function, Grid::per_element(threads.count(&out)), arguments)
}

#[kernel(place = cuda, dtypes = [integers, floats])]
fn max_pool2d_indices<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    out: OnDevice<Out<i64>>,
) -> Result<()> {
    find_largest(&launch, &x, sliding(&x, kernel_size, strides, padding)?, &out)
}

#[kernel(place = cuda, dtypes = [floats])]
fn max_pool2d_grad<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    _out: OnDevice<Strided<T>>,
    out_grad: OnDevice<Strided<T>>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    x_grad: OnDevice<ViewMut>,
) -> Result<()> {
    let (windows @ [rows, columns], threads) =
        (sliding(&x, kernel_size, strides, padding)?, Threads::along(&x_grad));
    let dtype =
        if i32::try_from(x.dims()[2] * x.dims()[3]).is_ok() { DType::I32 } else { DType::I64 };
    let (indices, dims) = (scratch(&launch, out_grad.meta().numel(), dtype)?, out_grad.dims());
    let indices = match threads.across_channels {
        true => indices.reshape(&[0, 2, 3, 1].map(|axis| dims[axis]))?.permute(&[0, 3, 1, 2])?,
        false => indices.reshape(dims)?,
    };
    find_largest(&launch, &x, windows, &indices)?;

    let [from, of_indices, to] = [&*out_grad, &indices, &x_grad].map(geometry);
    let arguments: Arguments =
        &[&out_grad, &from, &rows, &columns, &indices.read_only(), &of_indices, &x_grad, &to];
    let function = threads.of(["max_pool_grad<false>", "max_pool_grad<true>"]);
    launch.run(&POOL, function, Grid::per_element(threads.count(&x_grad)), arguments)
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
    let windows @ [rows, columns] = sliding(&x, kernel_size, strides, padding)?;
    average(&launch, &x, windows, rows[0] * columns[0], count_include_pad, &out)
}

#[kernel(place = cuda, dtypes = [floats])]
fn avg_pool2d_grad<T: Element>(
    launch: Launch<Cuda>,
    out_grad: OnDevice<Strided<T>>,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
    x_grad: OnDevice<ViewMut>,
) -> Result<()> {
    let windows = sliding(&x_grad, kernel_size, strides, padding)?;
    average_grad(&launch, &out_grad, windows, count_include_pad, &x_grad)
}

#[kernel(place = cuda, dtypes = [floats])]
fn adaptive_avg_pool2d<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    out: OnDevice<ViewMut>,
) -> Result<()> {
    average(&launch, &x, ADAPTIVE, x.meta().numel() / out.meta().numel(), false, &out)
}

/// The gradient of a global average has no layout to follow, so this gives that of a convolution's output.
#[kernel(place = cuda, dtypes = [floats])]
fn adaptive_avg_pool2d_grad<T: Element>(
    launch: Launch<Cuda>,
    out_grad: OnDevice<Strided<T>>,
    x_grad: OnDevice<OutChannelsLast<T>>,
) -> Result<()> {
    average_grad(&launch, &out_grad, ADAPTIVE, false, &x_grad)
}

fn find_largest(
    launch: &Launch<Cuda>,
    x: &DeviceTensor,
    [rows, columns]: Windows,
    out: &DeviceTensor,
) -> Result<()> {
    let threads = Threads::along(x);
    let function = threads.of(["max_pool<false, true>", "max_pool<true, true>"]);
    let arguments: Arguments = &[x, &geometry(x), &rows, &columns, out, &geometry(out)];
    launch.run(&POOL, function, Grid::per_element(threads.count(out)), arguments)
}

/// A window has about `taps` elements.
fn average(
    launch: &Launch<Cuda>,
    x: &DeviceTensor,
    [rows, columns]: Windows,
    taps: usize,
    counts_padding: bool,
    out: &DeviceTensor,
) -> Result<()> {
    const LEAST_TAPS: usize = 8;
    let (threads, count) = (Threads::along(x), Threads::along(x).count(out));
    // Across channels, a block keeps two teams, which together read whole sectors of 32 bytes. Along a row, it is the members
    // of a team that read neighbours, so that is worth having however many windows there are.
    let most = match threads.across_channels {
        true => (BUSY_THREADS / count).min(Grid::THREADS / 2),
        false => (BUSY_THREADS / count).clamp(32, Grid::THREADS),
    };
    let team = 1usize << most.min(taps / LEAST_TAPS).max(1).ilog2();
    let function = threads.of(["average_pool<false>", "average_pool<true>"]);
    let arguments: Arguments =
        &[x, &geometry(x), &rows, &columns, &counts_padding, &team, out, &geometry(out)];
    launch.run(&POOL, function, Grid::per_element(count * team), arguments)
}

fn average_grad(
    launch: &Launch<Cuda>,
    out_grad: &DeviceTensor,
    [rows, columns]: Windows,
    counts_padding: bool,
    x_grad: &DeviceTensor,
) -> Result<()> {
    let threads = Threads::along(x_grad);
    let function = threads.of(["average_pool_grad<false>", "average_pool_grad<true>"]);
    let arguments: Arguments = &[
        out_grad,
        &geometry(out_grad),
        &rows,
        &columns,
        &counts_padding,
        x_grad,
        &geometry(x_grad),
    ];
    launch.run(&POOL, function, Grid::per_element(threads.count(x_grad)), arguments)
}

/// How the threads are laid over pixels.
#[derive(Clone, Copy)]
struct Threads {
    /// Whether each takes a run of channels, and not one.
    across_channels: bool,
    dtype: DType,
}

impl Threads {
    fn along(image: &DeviceTensor) -> Self {
        Self {
            across_channels: image.dims()[1] > 1 && image.strides()[1] == 1,
            dtype: image.meta().dtype(),
        }
    }

    /// The threads for all the pixels of `image`.
    fn count(self, image: &DeviceTensor) -> usize {
        let dims = image.dims();
        let per_pixel = if self.across_channels { runs_in(dims[1], self.dtype) } else { dims[1] };
        dims[0] * per_pixel * dims[2] * dims[3]
    }

    /// Chooses between the functions for a thread for each channel, and for each run of them.
    fn of(self, functions: [&'static str; 2]) -> &'static str {
        functions[usize::from(self.across_channels)]
    }
}

fn sliding(
    x: &DeviceTensor,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<Windows> {
    let windows = windows(x.dims(), kernel_size, strides, padding)?;
    Ok(windows.map(|Window { taps, stride, padding, .. }| [taps, stride, padding]))
}

fn geometry(image: &DeviceTensor) -> [isize; 8] {
    std::array::from_fn(
        |at| if at < 4 { image.dims()[at] as isize } else { image.strides()[at - 4] },
    )
}
