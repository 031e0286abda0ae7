//! Of convolution and pooling. One tap of a window meets the image in a strided view, so each tap is one step.

use std::ops::Range;

use opwright::autograd::if_wanted;
use opwright::memory::try_collect;
use opwright::ops;
use opwright::prelude::*;

use super::reduce::is_chosen;
use super::{Link, Three, masked, sum_but, transposed, widened, zeros_like};
use crate::standard::pool::{Grid, windows};
use crate::standard::window::{Window, four_dims, image_dims};

/// One tap, on H and on W.
struct Tap([Reach; 2]);

#[derive(Clone)]
struct Reach {
    tap: usize,
    /// The window's positions at which the tap falls inside the image, and where in that it then falls.
    positions: Range<usize>,
    sources: Range<usize>,
    stride: usize,
}

impl Tap {
    /// Those that ever fall inside the image, in row-major order.
    fn all(windows: [Window; 2]) -> Result<Vec<Self>> {
        let [rows, columns] = windows.map(|window| {
            let reach = |tap| {
                let mut inside = (0..window.output())
                    .filter_map(|position| Some((position, window.source(position, tap)?)));
                let first = inside.next()?;
                let last = inside.next_back().unwrap_or(first);
                Some(Reach {
                    tap,
                    positions: first.0..last.0 + 1,
                    sources: first.1..last.1 + 1,
                    stride: window.stride,
                })
            };
            try_collect((0..window.taps).filter_map(reach))
        });
        let (rows, columns) = (rows?, columns?);
        try_collect(
            rows.iter()
                .flat_map(|row| columns.iter().map(|column| Self([row.clone(), column.clone()]))),
        )
    }

    fn of_image(&self, image: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.0.clone();
        image.slice_axis(2, rows.sources, rows.stride as isize)?.slice_axis(
            3,
            columns.sources,
            columns.stride as isize,
        )
    }

    fn of_output(&self, output: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.0.clone();
        output.slice_axis(2, rows.positions, 1)?.slice_axis(3, columns.positions, 1)
    }

    /// As `[groups, outputs of a group, channels of a group]`.
    fn of_weight(&self, weight: &Tensor, groups: usize) -> Result<Tensor> {
        let matrix = weight.select(3, self.0[1].tap)?.select(2, self.0[0].tap)?;
        matrix.reshape(&[groups, matrix.dim(0)? / groups, matrix.dim(1)?])
    }
}

#[function]
fn conv2d_grad(
    x: &Tensor,
    weight: &Tensor,
    out_grad: &Tensor,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
    let [.., height, width] = four_dims("weight", "out, C / groups, height, width", weight.dims())?;
    let windows = Window::pair(
        image_dims(x.dims())?,
        ("weight", [height, width]),
        strides,
        padding,
        dilations,
    )?;
    ensure!(groups > 0, "groups", "expected at least 1, found {groups}");
    convolution_grad(
        x,
        weight,
        &widened(out_grad)?.to_layout(Layout::ChannelsLast)?,
        &Tap::all(windows)?,
        groups as usize,
    )
}

fn convolution_grad(
    x: &Tensor,
    weight: &Tensor,
    out_grad: &Tensor,
    taps: &[Tap],
    groups: usize,
) -> Result<Three> {
    // From `[N, C, H, W]` to `[groups, pixels, channels of a group]`.
    let pixels = |image: Tensor| {
        let [images, channels, height, width] = image_dims(image.dims())?;
        image
            .permute(&[0, 2, 3, 1])?
            .reshape(&[images * height * width, groups, channels / groups])?
            .transpose(0, 1)
    };
    let x_grad = if_wanted(0, || {
        let total = zeros_like(out_grad, x.dims())?.to_layout(Layout::ChannelsLast)?;
        for tap in taps {
            let terms =
                ops::matmul(&pixels(tap.of_output(out_grad)?)?, &tap.of_weight(weight, groups)?)?;
            let part = tap.of_image(&total)?.permute(&[0, 2, 3, 1])?;
            ops::add_(&part, &terms.transpose(0, 1)?.reshape(part.dims())?)?;
        }
        Ok(total)
    })?;
    let weight_grad = if_wanted(1, || {
        let total = zeros_like(out_grad, weight.dims())?;
        for tap in taps {
            let product =
                ops::matmul(&pixels(tap.of_output(out_grad)?)?.t()?, &pixels(tap.of_image(x)?)?)?;
            tap.of_weight(&total, groups)?.copy_from(&product)?;
        }
        Ok(total)
    })?;
    Ok((x_grad, weight_grad, if_wanted(2, || sum_but(out_grad, 1))?))
}

/// Of equal elements, the first gets the gradient.
#[function]
fn max_pool2d_grad(
    x: &Tensor,
    out: &Tensor,
    out_grad: &Tensor,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
) -> Result<Tensor> {
    let unclaimed = widened(out_grad)?.copy()?;
    let total = zeros_like(&unclaimed, x.dims())?;
    for tap in Tap::all(windows(x.dims(), kernel_size, strides, padding)?)? {
        let (hits, left) =
            (is_chosen(&tap.of_image(x)?, &tap.of_output(out)?)?, tap.of_output(&unclaimed)?);
        ops::add_(&tap.of_image(&total)?, &masked(&hits, &left)?)?;
        left.copy_from(&masked(&ops::logical_not(&hits)?, &left)?)?;
    }
    Ok(total)
}

#[function]
fn avg_pool2d_grad(
    x: &Tensor,
    out_grad: &Tensor,
    kernel_size: &[i32],
    strides: &[i32],
    padding: &[i32],
    count_include_pad: bool,
) -> Result<Tensor> {
    mean_grad(&Grid::sliding(x.dims(), kernel_size, strides, padding, count_include_pad)?, out_grad)
}

#[function]
fn adaptive_avg_pool2d_grad(x: &Tensor, out_grad: &Tensor) -> Result<Tensor> {
    mean_grad(&Grid::adaptive(&image_dims(x.dims())?, &image_dims(out_grad.dims())?), out_grad)
}

/// A window's mean is the mean of the means of its rows.
fn mean_grad(grid: &Grid, out_grad: &Tensor) -> Result<Tensor> {
    [(2, grid.rows), (3, grid.columns)].into_iter().try_fold(
        out_grad.clone(),
        |gradient, (axis, windows)| {
            let (input, output) = windows.sizes();
            let fixed_count = windows.taps().filter(|_| grid.fixed_count.is_some());
            let links = (0..output).flat_map(|to| {
                let weight = (fixed_count.unwrap_or(windows.at(to).len()) as f64).recip();
                windows.at(to).map(move |from| Link { from, to, weight })
            });
            transposed(&try_collect(links)?, &gradient, axis, input)
        },
    )
}
