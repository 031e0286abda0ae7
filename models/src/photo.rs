//! A photo as the network's input, by timm's evaluation recipe.

use std::path::Path;

use anyhow::Result;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};
use opwright::Tensor;

const SHORT_SIDE: u32 = 235;
const CROP: u32 = 224;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The normalised centre of the photo, `[1, 3, 224, 224]`.
pub fn load(path: &Path) -> Result<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);

    // Most of a very long photo would be enlarged only to be cut off.
    let short = photo.width().min(photo.height()).max(1);
    let photo = centre(&photo.into_rgb8(), short.saturating_mul(3));
    let scaled = |side: u32| (u64::from(side) * u64::from(SHORT_SIDE) / u64::from(short)) as u32;
    let (width, height) = (scaled(photo.width()), scaled(photo.height()));
    let resized = imageops::resize(&photo, width, height, FilterType::CatmullRom);

    // The pixels are channels-last already, which is what `conv2d` takes.
    let pixels =
        Tensor::from_vec(centre(&resized, CROP).into_raw(), &[1, CROP as usize, CROP as usize, 3])?;
    let centred = ((pixels / 255.0)? - Tensor::from_slice(&MEAN, &[3])?)?;
    Ok((centred / Tensor::from_slice(&DEVIATION, &[3])?)?.permute(&[0, 3, 1, 2])?)
}

/// At most `side` by `side` from the middle.
fn centre(image: &RgbImage, side: u32) -> RgbImage {
    let margin =
        |length: u32| (f64::from(length.saturating_sub(side)) / 2.0).round_ties_even() as u32;
    imageops::crop_imm(image, margin(image.width()), margin(image.height()), side, side).to_image()
}
