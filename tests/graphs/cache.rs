//! A plan for each shape, and the constants that they share.

use opwright::prelude::*;
use opwright::{Policy, graph, ops, profile};

use crate::support::*;

#[test]
fn the_plan_that_has_gone_unused_for_longest_is_dropped() -> Result<()> {
    let model = graph::compile(ops::sum);
    let compilations_after = |lens: &[usize]| {
        lens.iter().for_each(|&len| {
            assert_holds(&model.run(&counting(&[len])).unwrap(), &[(len * (len - 1) / 2) as f64])
        });
        model.compilations()
    };
    assert_eq!(
        [
            compilations_after(&[1, 2, 3, 4, 5, 6, 7, 8, 1]),
            compilations_after(&[9, 1, 3]),
            compilations_after(&[2])
        ],
        [8, 9, 10]
    );
    Policy::STRICT.scope(|| assert_eq!(compilations_after(&[2]), 11));
    Ok(())
}

#[test]
fn plans_share_their_packed_weights() -> Result<()> {
    let weight = counting(&[20, 3]);
    let model = graph::compile(|x| ops::linear(x, &(&weight * 2)?, None));
    let folded = |rows| {
        let (_, profile) = profile::record(|| model.plan(&counting(&[rows, 3])).unwrap());
        profile.ops().iter().map(|it| it.calls).sum::<usize>()
    };
    // The product, and the packing.
    assert_eq!([folded(5), folded(6)], [2, 0]);
    let x = counting(&[6, 3]);
    assert_holds(&model.run(&x)?, &numbers(&(ops::linear(&x, &weight, None)? * 2)?));
    Ok(())
}

#[test]
fn a_folded_tensor_that_changes_is_folded_no_more() -> Result<()> {
    let (weight, x) = (vector(&[1f32]), vector(&[10f32]));
    let model = graph::compile(|x| x + ops::square(&weight)?);
    let first = model.plan(&x)?;
    for value in 1..5 {
        assert_holds(&model.run(&x)?, &[f64::from(10 + value * value)]);
        weight.fill(value + 1)?;
    }
    assert_eq!(model.compilations(), 2);
    assert_refused(first.run(&[&x]), &["has been written since"]);
    Ok(())
}
