//! An optimizer refuses what would ruin the weights, and then leaves its state as it was.

use std::iter::zip;

use opwright::distributed::{Mesh, Placement, on_threads};
use opwright::prelude::*;
use opwright::{device, graph, ops, random};

use crate::failures::after_any_failure;
use support::*;

/// A parameter, and its two moments.
const STATE: [[f32; 2]; 3] = [[1.0, 2.0], [0.5, -0.5], [0.25, 4.0]];

fn state_in(place: Place) -> [Tensor; 3] {
    STATE.map(|values| vector(&values).to(place).unwrap())
}

#[track_caller]
fn assert_unchanged(state: &[Tensor; 3]) {
    assert_eq!(state.each_ref().map(after_any_failure), STATE, "on {:?}", state[0].place());
}

#[test]
fn adam_refuses_a_bad_step_or_learning_rate() -> Result<()> {
    for (step, learning_rate, cause) in [
        (0.0f32, 0.5f32, "`step`: expected at least 1, found 0"),
        (-3.0, 0.5, "`step`: expected at least 1, found -3"),
        (f32::NAN, 0.5, "`step`: expected at least 1, found NaN"),
        (1.0, f32::NAN, "`learning_rate`: expected a finite number, found NaN"),
        (1.0, f32::INFINITY, "`learning_rate`: expected a finite number, found inf"),
    ] {
        for place in device::present().into_iter().chain([Place::Cpu]) {
            for is_compiled in [false, true] {
                let state @ [param, moment1, moment2] = &state_in(place);
                let update = |[grad, step, learning_rate]: &[Tensor; 3]| {
                    ops::adam_(param, grad, moment1, moment2, step, learning_rate)?;
                    ops::neg(grad)
                };
                let [step, rate] = [Tensor::scalar(step)?, Tensor::scalar(learning_rate)?];
                let inputs = [vector(&[1.0f32, -1.0]), step, rate].map(|it| it.to(place).unwrap());
                let queued =
                    if is_compiled { graph::compile(update).run(&inputs) } else { update(&inputs) };
                assert_refused(queued.and_then(|_| param.to_vec::<f32>()), &["adam_", cause]);
                assert_unchanged(state);
            }
        }
    }
    Ok(())
}

#[test]
fn bad_hyperparameters_are_refused_by_the_call() -> Result<()> {
    for place in device::present().into_iter().chain([Place::Cpu]) {
        let state @ [param, moment1, moment2] = &state_in(place);
        let (grad, one) = (vector(&[1.0f32, 0.0]).to(place)?, Tensor::scalar(1)?);
        let sparse_grad = ops::to_selected_rows(&grad)?;
        // The last is infinite in float32.
        for bad in [f64::NAN, f64::NEG_INFINITY, 1e300] {
            for (adam, argument) in [
                (ops::adam_::with().beta1(bad), "`beta1`"),
                (ops::adam_::with().beta2(bad), "`beta2`"),
                (ops::adam_::with().epsilon(bad), "`epsilon`"),
                (ops::adam_::with().epsilon(-0.5), "`epsilon`"),
                (ops::adam_::with().weight_decay(bad), "`weight_decay`"),
            ] {
                let result = adam.call(param, &grad, moment1, moment2, &one, &one);
                assert_refused(result, &["adam_", argument]);
            }
            for grad in [&grad, &sparse_grad] {
                assert_refused(ops::sgd_(param, grad, bad), &["sgd_", "`learning_rate`"]);
            }
        }
        assert_unchanged(state);
    }
    Ok(())
}

/// The first step of Adam moves each element by the learning rate, against its gradient.
#[test]
fn the_first_step_of_adam_is_right_at_the_edges_of_what_it_takes() -> Result<()> {
    for place in device::present().into_iter().chain([Place::Cpu]) {
        for (why, adam) in [
            ("no epsilon, and a gradient of zero", ops::adam_::with().epsilon(0.0)),
            ("a beta that is 1 in float32", ops::adam_::with().beta1(1.0 - 1e-9)),
            ("betas of zero", ops::adam_::with().beta1(0.0).beta2(0.0)),
        ] {
            let [param, moment1, moment2, grad] =
                [[1.0f32; 3], [0.0; 3], [0.0; 3], [8.0, -2.0, 0.0]]
                    .map(|values| vector(&values).to(place).unwrap());
            let (step, learning_rate) = (Tensor::scalar(1)?, Tensor::scalar(0.25)?);
            adam.call(&param, &grad, &moment1, &moment2, &step, &learning_rate)?;
            let found = numbers(&param);
            let is_right = zip(&found, [0.75, 1.25, 1.0]).all(|(a, b)| (a - b).abs() < 1e-6);
            assert!(is_right, "{why}: {found:?} on {place}");
        }
    }
    Ok(())
}

/// The parameter is long enough for several threads, and lies in another order than its moments.
#[test]
fn adam_follows_its_formula_with_a_narrow_parameter_and_wide_moments() -> Result<()> {
    let draw = |seed| random::with_seed(seed, || ops::uniform::with().low(0.1).call(&[130, 131]));
    for place in device::present().into_iter().chain([Place::Cpu]) {
        let param = draw(0)?.to_dtype(DType::F16)?.to(place)?.t()?;
        let [grad, moment1, moment2] =
            [1, 2, 3].map(|seed| draw(seed)?.reshape(&[131, 130])?.to(place));
        let (grad, moment1, moment2) = (grad?, moment1?, moment2?);
        let [mut params, grads, mut firsts, mut seconds] =
            [&param, &grad, &moment1, &moment2].map(numbers);
        for (at, grad) in grads.into_iter().enumerate() {
            firsts[at] = 0.9 * firsts[at] + 0.1 * grad;
            seconds[at] = 0.999 * seconds[at] + 0.001 * grad * grad;
            let root = (seconds[at] / (1.0 - 0.999f64.powi(70))).sqrt();
            let direction = firsts[at] / (1.0 - 0.9f64.powi(70)) / (root + 1e-8);
            params[at] -= 0.25 * (direction + 0.5 * params[at]);
        }

        let (step, learning_rate) = (Tensor::scalar(70)?, Tensor::scalar(0.25)?);
        let adam = ops::adam_::with().weight_decay(0.5);
        adam.call(&param, &grad, &moment1, &moment2, &step, &learning_rate)?;
        assert_close(&param, &params, 1e-3);
        assert_close(&moment1, &firsts, 1e-6);
        assert_close(&moment2, &seconds, 1e-6);
    }
    Ok(())
}

#[test]
fn adam_updates_the_shards_of_a_distributed_parameter() -> Result<()> {
    let update = |_| {
        let shard =
            |values: [f32; 3]| vector(&values).distribute(&Mesh::all(), &[Placement::Shard(0)]);
        let (param, grad) = (shard([1.0; 3])?, shard([8.0, -2.0, 4.0])?);
        let (step, learning_rate) = (Tensor::scalar(1)?, Tensor::scalar(0.25)?);
        ops::adam_(&param, &grad, &shard([0.0; 3])?, &shard([0.0; 3])?, &step, &learning_rate)?;
        assert_close(&param.gathered()?, &[0.75, 1.25, 0.75], 1e-6);
        Ok(())
    };
    on_threads(2, update).map(drop)
}

/// A kernel must never get two outputs that overlap.
#[test]
fn a_compiled_step_agrees_with_an_eager_one_when_the_moments_are_one_tensor() -> Result<()> {
    for place in device::present().into_iter().chain([Place::Cpu]) {
        let [eager, compiled] = [false, true].map(|is_compiled| {
            let ([param, _, moments], one) = (state_in(place), Tensor::scalar(1)?);
            let update =
                |grad: &Tensor| Ok(ops::adam_(&param, grad, &moments, &moments, &one, &one)?.0);
            let grad = vector(&[1.0f32, 2.0]).to(place)?;
            if is_compiled { graph::compile(update).run(&grad) } else { update(&grad) }?;
            Ok::<_, Error>([&param, &moments].map(numbers))
        });
        assert_eq!(compiled?, eager?, "on {place}");
    }
    Ok(())
}
