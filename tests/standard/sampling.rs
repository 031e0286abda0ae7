//! `multinomial`, held to a plain sort. It runs on each device that is present.

use opwright::prelude::*;
use opwright::{device, ops, random};
use proptest::prelude::*;
use support::*;

fn places() -> impl Iterator<Item = Place> {
    [Place::Cpu].into_iter().chain(device::present())
}

/// Each class's probability.
fn probabilities(logits: &[f32], temperature: f64, top_k: usize, top_p: f64) -> Vec<f64> {
    let mut sorted = logits.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let weight = |logit: f32| (f64::from(logit - sorted[0]) / temperature).exp();
    let mass_from =
        |least: f32| sorted.iter().filter(|&&it| it >= least).map(|&it| weight(it)).sum::<f64>();
    let total =
        mass_from(sorted[if top_k == 0 { sorted.len() } else { top_k.min(sorted.len()) } - 1]);
    let least = *sorted.iter().find(|&&it| mass_from(it) >= top_p * total).unwrap();
    logits.iter().map(|&it| if it >= least { weight(it) / mass_from(least) } else { 0.0 }).collect()
}

proptest! {
    #![proptest_config(seeded(16, 3))]

    /// The logits are quarters, so many of them tie.
    #[test]
    fn a_draw_picks_the_class_at_its_share_of_the_kept_ones(
        quarters in prop::collection::vec(-20..20i8, 1..300),
        temperature in 0.3..3.0f64,
        top_k in prop_oneof![Just(0usize), 1..40usize],
        top_p in prop_oneof![Just(1.0), 0.0..1.0f64],
    ) {
        let logits: Vec<_> = quarters.iter().map(|&it| f32::from(it) / 4.0).collect();
        let (mut before, mut cases) = (0.0, Vec::new());
        for (class, share) in probabilities(&logits, temperature, top_k, top_p).into_iter().enumerate() {
            cases.extend((share > 1e-4).then_some((before + share / 2.0, class as i64)));
            before += share;
        }
        let (draws, classes): (Vec<_>, Vec<_>) = cases.iter().step_by(cases.len().div_ceil(6)).copied().unzip();
        for place in places() {
            let rows = vector(&logits).to(place)?.expand(&[draws.len(), logits.len()])?;
            let call = ops::multinomial_from::with().temperature(temperature).top_k(top_k as i64).top_p(top_p);
            prop_assert_eq!(&call.call(&rows, &vector(&draws).to(place)?)?.to_vec::<i64>()?, &classes);
        }
    }
}

#[test]
fn the_classes_are_drawn_as_often_as_they_should_be() -> Result<()> {
    let (logits, count) = ([0.5f32, -1.0, 2.0, f32::NEG_INFINITY, 1.0, 0.0], 20_000);
    let rows = vector(&logits).expand(&[count, 6])?;
    let drawn =
        random::with_seed(1, || ops::multinomial::with().temperature(2.0).top_k(4).call(&rows))?
            .to_vec::<i64>()?;
    for (class, share) in (0..).zip(probabilities(&logits, 2.0, 4, 1.0)) {
        let found = drawn.iter().filter(|&&it| it == class).count() as f64 / count as f64;
        assert!(
            (found - share).abs() <= 4.0 * (share / count as f64).sqrt(),
            "class {class}: {found}, not {share}"
        );
    }
    Ok(())
}

#[test]
fn the_ends_of_each_range_give_a_class_that_can_be_drawn() -> Result<()> {
    const NEVER: f32 = f32::NEG_INFINITY;
    for place in places() {
        let pick = |logits: &[f32], draw: f64, temperature: f64, top_p: f64| {
            let call = ops::multinomial_from::with().temperature(temperature).top_p(top_p);
            call.call(&vector(logits).to(place)?, &Tensor::scalar(draw)?.to(place)?)?
                .to_scalar::<i64>()
        };
        assert_eq!(
            [
                pick(&[NEVER, 1.0, 1.0, NEVER], 0.0, 1.0, 1.0)?,
                pick(&[NEVER, 1.0, 1.0, NEVER], 1.0, 1.0, 1.0)?
            ],
            [1, 2]
        );
        assert_eq!(
            [pick(&[0.0, 3.0, 3.0], 0.9, 0.0, 1.0)?, pick(&[0.0, 3.0, 2.9], 0.99, 1.0, 0.0)?],
            [1, 1]
        );
        assert_eq!(
            [pick(&[2.9, 3.0], 0.0, 1e-300, 1.0)?, pick(&[NEVER, -9.0, 9.0], 0.4, 1e300, 1.0)?],
            [1, 1]
        );
        assert_eq!(
            [pick(&[5.0, f32::INFINITY], 0.0, 1.0, 1.0)?, pick(&[-0.0, 0.0], 0.2, 1.0, 0.1)?],
            [1, 0]
        );
        assert_refused(
            pick(&[1.0, f32::NAN], 0.5, 1.0, 1.0),
            &["multinomial_from", "`logits`", "NaN"],
        );
        assert_refused(pick(&[NEVER], 0.5, 0.0, 1.0), &["`logits`", "minus infinity"]);
        assert_refused(pick(&[1.0], 1.5, 1.0, 1.0), &["`draws`"]);
        assert_refused(pick(&[1.0], 0.5, -1.0, 1.0), &["`temperature`", "-1"]);
        assert_refused(pick(&[1.0], 0.5, 1.0, 1.5), &["`top_p`", "1.5"]);
    }
    assert_refused(ops::multinomial(&noise(&[3, 0])), &["multinomial", "`logits`", "[3, 0]"]);
    Ok(())
}
