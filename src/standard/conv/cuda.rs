//! `conv2d`, on cuDNN.

use opwright::cuda::{Convolution, Cuda};
use opwright::prelude::*;

use crate::standard::shared::window::pair;

#[kernel(place = cuda, tier = vendor, dtypes = [f16, bf16, f32])]
fn conv2d<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<ChannelsLast<T>>,
    weight: OnDevice<ChannelsLast<T>>,
    bias: Option<OnDevice<Strided<T>>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    out: OnDevice<OutChannelsLast<T>>,
) -> Result<()> {
    let convolution = Convolution {
        strides: pair("strides", strides, 1)?,
        padding: pair("padding", padding, 0)?,
        dilations: pair("dilations", dilations, 1)?,
        groups: groups as usize,
    };
    // cuDNN adds onto the bias before it rounds.
    bias.iter().try_for_each(|bias| launch.copy(&bias.reshape(&[bias.dims()[0], 1, 1])?, &out))?;
    launch.convolve(&x, &weight, convolution, &out, bias.is_some())
}
