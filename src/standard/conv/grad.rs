//! The backward op of `conv2d`: a matrix product for each tap of the window.

use opwright::autograd::if_wanted;
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::{sum_but, widened, zeros_like};
use crate::standard::shared::taps::Tap;
use crate::standard::shared::window::{Window, four_dims, image_dims};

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
    let image = image_dims(x.dims())?;
    let windows = Window::pair(image, ("weight", [height, width]), strides, padding, dilations)?;
    ensure!(groups > 0, "groups", "expected at least 1, found {groups}");
    let out_grad = &widened(out_grad)?.to_layout(Layout::ChannelsLast)?;
    let (taps, groups) = (&Tap::all(windows)?, groups as usize);

    // From `[N, C, H, W]` to `[groups, pixels, channels of a group]`.
    let pixels = |image: Tensor| {
        let [images, channels, height, width] = image_dims(image.dims())?;
        let by_group = [images * height * width, groups, channels / groups];
        image.permute(&[0, 2, 3, 1])?.reshape(&by_group)?.transpose(0, 1)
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
