//! The packed and Winograd kernels, against the plain ones in float64.

use opwright::prelude::*;
use opwright::testing::tolerance;
use opwright::{graph, ops};
use support::*;

/// Gives the number of operands of the kernel that did it.
#[track_caller]
fn assert_agrees(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor> + Sync) -> usize {
    let expected = numbers(&function(&x.to_dtype(DType::F64).unwrap()).unwrap());
    let finite = expected.iter().filter(|value| value.is_finite());
    let size = (finite.map(|value| value * value).sum::<f64>() / expected.len() as f64).sqrt();
    let model = graph::compile(&function);
    assert_close(&model.run(x).unwrap(), &expected, tolerance(DType::F32) * size);
    model.plan(x).unwrap().steps().iter().rev().nth(1).unwrap().reads.len()
}

#[test]
fn winograd_stays_within_the_tolerance_at_any_size_and_padding() {
    for ([images, channels, filters, height, width], padding) in [
        ([2, 16, 32, 7, 7], 1),
        ([1, 32, 80, 15, 17], 1),
        ([1, 16, 16, 5, 150], 0),
        ([2, 16, 16, 37, 18], 2),
        ([1, 512, 64, 14, 14], 1),
        ([1, 16, 144, 29, 23], 1),
    ] {
        let (weight, bias) = (noise(&[filters, channels, 3, 3]), noise(&[filters]));
        let conv =
            |x: &Tensor| ops::conv2d::with().padding(&[padding]).call(x, &weight, Some(&bias));
        let x = noise(&[images, channels, height, width]);
        let residual = noise(conv(&x).unwrap().dims());
        // With both kinds of panels, and the gains.
        assert_eq!(assert_agrees(&x, conv), 5);
        assert_eq!(assert_agrees(&x, |x| ops::relu(&(conv(x)? + &residual)?)), 6);
    }
}

#[test]
fn a_value_that_is_not_finite_reaches_only_the_windows_that_hold_it() -> Result<()> {
    let weight = noise(&[16, 16, 3, 3]);
    for value in [f32::NAN, f32::INFINITY] {
        let x = noise(&[2, 16, 16, 16]);
        x.select(0, 1)?.select(0, 3)?.select(0, 5)?.select(0, 6)?.fill(value)?;
        assert_eq!(assert_agrees(&x, |x| ops::relu(&ops::conv2d(x, &weight, None)?)), 4);
    }
    Ok(())
}

/// Sets channel 3 of one pixel of the last image.
fn plant(x: &Tensor, [row, column]: [usize; 2], value: f32) -> Result<()> {
    x.select(0, x.dim(0)? - 1)?.select(0, 3)?.select(0, row)?.select(0, column)?.fill(value)
}

#[test]
fn the_root_of_a_sum_of_squares_is_never_nan() -> Result<()> {
    let weight = Tensor::ones(&[16, 16, 3, 3], DType::F32)?;
    let x = Tensor::zeros(&[1, 16, 16, 16], DType::F32)?;
    plant(&x, [5, 6], 1.0)?;
    let model = graph::compile(|x| ops::sqrt(&ops::conv2d(&ops::square(x)?, &weight, None)?));
    let sees_it = |at: usize| (3..=5).contains(&(at / 14 % 14)) && (4..=6).contains(&(at % 14));
    let expected: Vec<_> = (0..16 * 14 * 14).map(|at| f64::from(sees_it(at))).collect();
    assert_holds(&model.run(&x)?, &expected);
    Ok(())
}

/// No pixel stands out here, since the channels that the filter ignores are full.
#[test]
fn one_filter_of_one_sign_among_others_keeps_its_zeros() -> Result<()> {
    for (filter, tap) in [(0, 1.0), (21, -1.0), (47, 0.5)] {
        let (weight, x) = (noise(&[48, 16, 3, 3]), noise(&[1, 16, 16, 16]));
        weight.select(0, filter)?.fill(0)?;
        weight.select(0, filter)?.select(0, 3)?.fill(tap)?;
        x.select(1, 3)?.fill(0)?;
        plant(&x, [5, 6], 1.0)?;
        let found = graph::compile(|x| ops::conv2d(x, &weight, None)).run(&x)?;
        let sees_it = |at: usize| (3..=5).contains(&(at / 14)) && (4..=6).contains(&(at % 14));
        let expected: Vec<_> = (0..14 * 14).map(|at| tap * f64::from(sees_it(at))).collect();
        assert_holds(&found.select(1, filter)?, &expected);
    }
    Ok(())
}

#[test]
fn a_huge_pixel_costs_no_accuracy_where_it_does_not_reach() -> Result<()> {
    let (weight, bias) = (noise(&[32, 16, 3, 3]), noise(&[32]));
    let grid = |step: usize| (0..16usize).map(move |at| [at / 4 * step, at % 4 * step]).collect();
    for (why, side, padding, pixels) in [
        ("inside a tile", 16, 0, vec![[5, 6]]),
        ("in four tiles", 16, 1, vec![[7, 8]]),
        ("in the corners of the image", 17, 2, vec![[0, 0], [16, 16]]),
        ("in a tile that the image cuts off", 19, 1, vec![[18, 15]]),
        ("in tiles of 2 by 2", 7, 1, vec![[1, 2]]),
        ("in every corner of one tile", 24, 0, vec![[4, 4], [4, 9], [9, 4], [9, 9]]),
        ("in most tiles", 16, 1, grid(5)),
    ] {
        let x = noise(&[2, 16, side, side]);
        pixels.into_iter().try_for_each(|pixel| plant(&x, pixel, -1e6))?;
        let conv = |x: &Tensor, weight: &Tensor| {
            ops::conv2d::with().padding(&[padding]).call(x, weight, Some(&bias))
        };
        let residual = noise(conv(&x, &weight)?.dims());
        let layer = |x: &Tensor| ops::relu(&(conv(x, &weight)? + &residual)?);
        let found = numbers(&graph::compile(layer).run(&x)?);

        // A direct sum errs by a few roundings of the sum of its terms' sizes.
        let exact = x.to_dtype(DType::F64)?;
        let sizes = numbers(&conv(&ops::abs(&exact)?, &ops::abs(&weight)?)?);
        for ((found, expected), size) in found.iter().zip(numbers(&layer(&exact)?)).zip(sizes) {
            let bound = 1e-5 * (size.abs() + 10.0);
            assert!((found - expected).abs() <= bound, "{why}: {found} is not {expected}");
        }
    }
    Ok(())
}

/// With zeros for its transformed filters, every result that is not zero comes from the direct path.
#[test]
fn only_the_tiles_of_an_outlier_are_computed_directly() -> Result<()> {
    let weight = noise(&[16, 16, 3, 3]);
    let panels = ops::packed::panels(&weight.permute(&[0, 2, 3, 1])?.flatten(1, 3)?)?;
    let gains = ops::packed::winograd_gains(&weight)?;
    let zeros = Tensor::zeros(&[36, 1, 16, 16], DType::F32)?;
    let x = ops::relu(&noise(&[1, 16, 18, 18]))?;
    for (value, direct_pixels) in [(20.0, 0), (1e6, 4 * 4)] {
        plant(&x, [6, 7], value)?;
        let found = ops::packed::conv2d(&x, &weight, &panels, Some(&zeros), Some(&gains), None)?;
        assert_eq!(ops::nonzero(&found)?.dim(0)?, 16 * direct_pixels, "with {value}");
    }
    Ok(())
}

/// Noise of which about a tenth is positive, and the rest zero.
fn mostly_zeros(dims: &[usize]) -> Result<Tensor> {
    let mut sorted = numbers(&noise(dims));
    sorted.sort_by(f64::total_cmp);
    ops::relu(&(&noise(dims) - sorted[sorted.len() * 9 / 10])?)
}

#[test]
fn convolutions_of_many_zeros_are_right() -> Result<()> {
    for ([images, channels, filters, side], taps, stride) in [
        ([1, 128, 256, 7], 3, 1),
        ([2, 80, 144, 14], 3, 1),
        ([1, 100, 130, 17], 3, 2),
        ([3, 72, 300, 11], 1, 1),
    ] {
        let (weight, bias) = (noise(&[filters, channels, taps, taps]), noise(&[filters]));
        let conv2d = ops::conv2d::with().padding(&[1]);
        let conv = |x: &Tensor| conv2d.strides(&[stride]).call(x, &weight, Some(&bias));
        let x = mostly_zeros(&[images, channels, side, side])?;
        let residual = noise(conv(&x)?.dims());
        assert_agrees(&x, |x| ops::relu(&(conv(x)? + &residual)?));
    }
    Ok(())
}

/// An image with many zeros is summed directly, and another by Winograd's algorithm, which rounds differently.
#[test]
fn the_result_for_an_image_does_not_depend_on_the_zeros_of_another() -> Result<()> {
    let (weight, dims) = (noise(&[256, 64, 3, 3]), [1, 64, 7, 7]);
    let model = graph::compile(|x| ops::conv2d::with().padding(&[1]).call(x, &weight, None));
    let (thin, full) = (mostly_zeros(&dims)?, noise(&dims));
    let together = model.run(&ops::concat(&[&full, &thin, &full])?)?;
    for (index, image) in [&full, &thin, &full].into_iter().enumerate() {
        assert_holds(&together.narrow(0, index, 1)?, &numbers(&model.run(image)?));
    }
    Ok(())
}

#[test]
fn products_are_right_however_they_are_cut() {
    for [rows, depth, columns] in
        [[5, 1, 2], [7, 33, 17], [193, 20, 150], [410, 900, 81], [13, 8, 64]]
    {
        let (weight, bias, residual) =
            (noise(&[columns, depth]), noise(&[columns]), noise(&[rows, columns]));
        let layer = |x: &Tensor| ops::linear(x, &weight, Some(&bias))? + &residual;
        assert_eq!(assert_agrees(&noise(&[rows, depth]), layer), 4);
    }
}

#[test]
fn an_outlier_does_not_hide_behind_a_channel_in_other_units() -> Result<()> {
    let (weight, x) = (noise(&[32, 16, 3, 3]), noise(&[1, 16, 16, 16]));
    x.select(1, 1)?.fill(1e5)?;
    ops::multiply_(&weight.select(1, 1)?, &Tensor::scalar(1e-5f32)?)?;
    plant(&x, [5, 6], 1e6)?;
    let layer = |x: &Tensor| ops::conv2d(x, &weight, None);
    let (found, expected) = (graph::compile(layer).run(&x)?, layer(&x.to_dtype(DType::F64)?)?);
    for (found, expected) in numbers(&found).into_iter().zip(numbers(&expected)) {
        let is_right = expected.abs() > 100.0 || (found - expected).abs() < 1e-3;
        assert!(is_right, "{found} is not {expected}");
    }
    Ok(())
}
