//! The distributions of the random ops. Each bound is about four standard errors.

use std::iter::zip;

use opwright::prelude::*;
use opwright::{ops, random};
use support::*;

const COUNT: i64 = 400_000;

fn assert_moments(values: &[f64], mean: f64, variance: f64, kurtosis: f64) {
    let count = values.len() as f64;
    let moment = |power| values.iter().map(|value| (value - mean).powi(power)).sum::<f64>() / count;
    assert!(moment(1).abs() < 4.0 * (variance / count).sqrt(), "the mean is off by {}", moment(1));
    let is_near = (moment(2) / variance - 1.0).abs() < 4.0 * ((kurtosis - 1.0) / count).sqrt();
    assert!(is_near, "the variance is {}", moment(2));
}

/// Pearson's test that `fractions` spread evenly over 0 to 1.
fn assert_uniform(fractions: impl Iterator<Item = f64>) {
    let mut bins = [0.0; 256];
    fractions.for_each(|fraction| bins[(fraction * 256.0) as usize] += 1.0);
    let expected = bins.iter().sum::<f64>() / 256.0;
    let chi_squared: f64 = bins.iter().map(|count| (count - expected).powi(2) / expected).sum();
    let is_even = (chi_squared - 255.0).abs() < 4.0 * 510f64.sqrt();
    assert!(is_even, "chi squared is {chi_squared} with 255 degrees of freedom");
}

#[test]
fn uniform_is_even_and_independent() -> Result<()> {
    let draw = || ops::uniform::with().low(-1.0).high(3.0).call(&[COUNT]).map(|x| numbers(&x));
    let (first, second) = random::with_seed(1, || Ok::<_, Error>((draw()?, draw()?)))?;
    assert_moments(&first, 1.0, 16.0 / 12.0, 1.8);
    assert_uniform(first.iter().map(|value| (value + 1.0) / 4.0));

    // Pairs fill a 16 by 16 grid evenly: neighbours in one call, and one element in two calls.
    let cell = |a: f64, b: f64| (((a + 1.0) * 4.0).floor() + (b + 1.0) / 4.0) / 16.0;
    assert_uniform(first.chunks(2).map(|pair| cell(pair[0], pair[1])));
    assert_uniform(zip(&first, &second).map(|(&a, &b)| cell(a, b)));
    Ok(())
}

#[test]
fn uniform_stays_below_its_bound_in_every_dtype() -> Result<()> {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let values =
            numbers(&ops::uniform::with().low(-3.0).high(-2.0).dtype(dtype).call(&[20_000])?);
        assert!(values.iter().all(|value| (-3.0..-2.0).contains(value)), "{dtype}");
    }
    let too_high = ops::uniform::with().high(7e4).dtype(DType::F16).call(&[1]);
    assert_refused(too_high, &["`high`", "65504"]);
    Ok(())
}

#[test]
fn normal_follows_its_distribution() -> Result<()> {
    let x = random::with_seed(2, || {
        ops::normal::with().mean(5.0).std(2.0).dtype(DType::F64).call(&[COUNT])
    })?;
    assert_moments(&numbers(&x), 5.0, 4.0, 3.0);
    let share_below = |value: f64| (1.0 + Float::erf((value - 5.0) / 8f64.sqrt())) / 2.0;
    assert_uniform(numbers(&x).into_iter().map(share_below));
    Ok(())
}

#[test]
fn dropout_keeps_the_mean() -> Result<()> {
    let ones = Tensor::ones(&[COUNT as usize], DType::F32)?;
    let values = numbers(&random::with_seed(3, || ops::dropout::with().p(0.75).call(&ones))?);
    assert!(values.iter().all(|&value| value == 0.0 || value == 4.0));
    assert_moments(&values, 1.0, 3.0, 7.0 / 3.0);
    Ok(())
}

#[test]
fn a_seed_repeats_its_numbers_and_another_does_not() {
    let draw = |seed| random::with_seed(seed, || numbers(&ops::uniform(&[8]).unwrap()));
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
}
