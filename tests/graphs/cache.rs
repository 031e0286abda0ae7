//! A plan for each shape, and the constants that they share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use opwright::graph::{Named, Tensors};
use opwright::prelude::*;
use opwright::{Policy, distributed, graph, ops, profile};
use support::*;

#[test]
fn the_plan_that_has_gone_unused_for_longest_is_dropped() -> Result<()> {
    let model = graph::compile(ops::sum);
    let compilations_after = |lens: &[usize]| {
        lens.iter().for_each(|&len| {
            assert_holds(&model.run(&counting(&[len])).unwrap(), &[(len * (len - 1) / 2) as f64])
        });
        model.compilations()
    };
    assert_eq!(compilations_after(&[1, 2, 3, 4, 5, 6, 7, 8, 1]), 8);
    assert_eq!(compilations_after(&[9, 1, 3]), 9);
    assert_eq!(compilations_after(&[2]), 10);
    Policy::STRICT.scope(|| assert_eq!(compilations_after(&[2]), 11));
    Ok(())
}

#[test]
fn each_rank_keeps_its_plan() -> Result<()> {
    let model = graph::compile(ops::sum);
    for _ in 0..2 {
        distributed::on_threads(9, |_| model.run(&counting(&[2])))?;
    }
    assert_eq!(model.compilations(), 9);
    Ok(())
}

#[test]
fn each_form_of_the_inputs_has_its_own_plan() -> Result<()> {
    let named = |name| Named::new().with(name, vector(&[3f32]));
    let model = graph::compile(|inputs: &Named| match inputs.get("a") {
        Some(a) => ops::neg(&a.tensors()[0]),
        None => ops::square(inputs.tensors()[0]),
    });
    assert_holds(&model.run(&named("a"))?, &[-3.0]);
    assert_holds(&model.run(&named("b"))?, &[9.0]);

    let holds = vector(&[false]);
    let branches = graph::compile(|holds| graph::cond(holds, || Ok(named("a")), || Ok(named("b"))));
    assert_refused(branches.run(&holds), &["cond", "`otherwise`", "another form"]);
    let repeat =
        |holds: &Tensor| graph::while_loop(&named("a"), |_| Ok(holds.clone()), |_| Ok(named("b")));
    assert_refused(repeat(&vector(&[true])), &["while_loop", "`body`", "another form"]);
    assert_refused(graph::compile(repeat).run(&holds), &["while_loop", "`body`", "another form"]);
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

#[test]
fn a_run_beside_a_writer_compiles_again_and_sees_one_value_of_the_weight() {
    let (weight, x) = (vector(&[0f32]), vector(&[1f32]));
    let is_done = AtomicBool::new(false);
    let results: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            for value in (0..100).cycle().take_while(|_| !is_done.load(Relaxed)) {
                weight.fill(value).unwrap();
            }
        });
        // The first term is folded, and the second is read in each run.
        let model = || graph::compile(|x| (x * ops::neg(&weight)?)? + (x * &weight)?);
        let results = (0..200).map(|_| model().run(&x)).collect();
        is_done.store(true, Relaxed);
        results
    });
    results.into_iter().for_each(|result| assert_holds(&result.unwrap(), &[0.0]));
}
