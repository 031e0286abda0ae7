//! What a tape makes of views, writes, conversions and graphs.

use opwright::autograd::{Tape, gradients, untracked};
use opwright::prelude::*;
use opwright::sim::Sim;
use opwright::{graph, ops, profile};
use proptest::prelude::*;
use support::{assert_close, assert_holds, assert_refused, counting, numbers, tensor, vector};

#[test]
fn a_gradient_has_the_shape_dtype_and_place_of_its_input() -> Result<()> {
    let place = Sim::fresh()?.place();
    let inputs = [
        tensor(&[1.0f32, 2.0], &[2, 1]).to_dtype(DType::BF16)?,
        vector(&[1.0f64, 10.0, 100.0]).to(place)?,
    ];
    let (_, found) = gradients(&inputs, || ops::sum(&ops::multiply(&inputs[0], &inputs[1])?))?;
    for ((input, gradient), expected) in
        inputs.iter().zip(&found).zip([&[111.0, 111.0][..], &[3.0; 3]])
    {
        assert_eq!((gradient.meta(), gradient.place()?), (input.meta(), input.place()?));
        assert_holds(gradient, expected);
    }
    Ok(())
}

#[test]
fn gradients_share_no_memory_and_unused_parameters_get_zeros() -> Result<()> {
    let parameters = [1.0f32, 2.0, 3.0].map(|value| vector(&[value]));
    let (_, found) = gradients(&parameters, || &parameters[0] + &parameters[1])?;
    found[0].fill(5)?;
    found[2].copy_from(&(&found[2] - 1.0)?)?;
    assert_eq!(found.each_ref().map(|it| numbers(it)[0]), [5.0, 1.0, -1.0]);
    Ok(())
}

#[test]
fn parameters_may_be_views_of_one_tensor() -> Result<()> {
    let flat = counting(&[5]);
    let parameters = [flat.slice(0, 2)?, flat.slice(3, 5)?.flip(0)?];
    let (_, found) = gradients(&parameters, || ops::sum(&(&parameters[0] * &parameters[1])?))?;
    assert_holds(&found[0], &[4.0, 3.0]);
    assert_holds(&found[1], &[0.0, 1.0]);
    Ok(())
}

#[test]
fn slices_that_are_apart_are_copied_into_a_gradient_and_others_are_added() -> Result<()> {
    for (why, starts, sums, expected) in [
        ("apart", [0, 4, 2], 0, [1.0, 1.0, 3.0, 3.0, 2.0, 2.0]),
        ("overlapping", [0, 4, 1], 1, [1.0, 4.0, 3.0, 0.0, 2.0, 2.0]),
        ("the same", [2, 2, 2], 2, [0.0, 0.0, 6.0, 6.0, 0.0, 0.0]),
    ] {
        let x = counting(&[2, 6]);
        let slices =
            || starts.iter().map(|&start| x.narrow(1, start, 2)).collect::<Result<Vec<_>>>();
        let (slices, tape) = Tape::record(&x, slices)?;
        let seeds = [1f32, 2.0, 3.0].map(|seed| tensor(&[seed; 4], &[2, 2]));
        let (found, profile) =
            profile::record(|| tape.backward(&Vec::from_iter(slices.iter().zip(&seeds))));
        assert_holds(&found?[0], &[expected; 2].concat());
        let calls = profile.ops().into_iter().filter(|it| it.op == "accumulate").map(|it| it.calls);
        assert_eq!(calls.sum::<usize>(), sums, "{why}");
    }
    Ok(())
}

#[test]
fn a_tape_takes_any_seeds_and_keeps_only_what_the_gradient_reads() -> Result<()> {
    let (x, allocator) =
        (counting(&[1000]), opwright::memory::Allocator::of(Sim::fresh()?.place())?);
    let there = x.to(allocator.place())?;
    let (y, tape) = Tape::record(&there, || (0..20).try_fold(there.clone(), |y, _| &y + &there))?;
    assert!(allocator.statistics().live_bytes < 4 * 4096, "{:?}", allocator.statistics());
    assert_holds(&tape.backward(&[(&y, &x)])?[0].slice(0, 3)?, &[0.0, 21.0, 42.0]);
    Ok(())
}

#[test]
fn what_is_untracked_is_constant() -> Result<()> {
    let x = vector(&[3.0f32]);
    let inner = || gradients(&x, || &x * &x).map(|it| it.1);
    assert_holds(&gradients(&x, || untracked(inner)? * &x)?.1, &[6.0]);
    assert_holds(&gradients(&x, || inner()? * &x)?.1, &[12.0]);
    Ok(())
}

#[test]
fn misuse_is_an_error() -> Result<()> {
    let x = vector(&[1.0f32, 2.0]);
    assert_refused(gradients(&x, || Ok(x.clone())), &["`loss`", "one float", "[2]"]);
    assert_refused(gradients(&vector(&[1]), || ops::sum(&x)), &["`parameters`", "int32"]);
    let of_a_broadcast = gradients(&x.expand(&[2, 2])?, || ops::sum(&x));
    assert_refused(of_a_broadcast, &["`parameters`", "overlaps itself"]);
    let through_complex = gradients(&x, || ops::sum(&ops::abs(&x.to_dtype(DType::C64)?)?));
    assert_refused(through_complex, &["abs", "complex"]);
    let through_sparse = gradients(&x, || ops::sum(&ops::to_dense(&ops::to_sparse_coo(&x)?)?));
    assert_refused(through_sparse, &["to_dense", "sparse_coo"]);
    let plan = graph::compile(ops::sum).plan(&x)?;
    let through_a_replay = gradients(&x, || Ok(plan.run(&[&x])?.remove(0)));
    assert_refused(through_a_replay, &["no gradient passes through a replay"]);
    let branch = |x: &Tensor| {
        gradients(x, || graph::cond(&Tensor::scalar(true)?, || ops::sum(x), || ops::max(x)))
            .map(|it| it.1)
    };
    assert_holds(&branch(&x)?, &[1.0, 1.0]);
    assert_refused(graph::compile(branch).run(&x), &["cond", "no gradient"]);
    Ok(())
}

#[test]
fn a_gradient_passes_through_a_compiled_function() -> Result<()> {
    let (x, square) = (vector(&[3.0f32]), graph::compile(ops::square));
    assert_holds(&square.run(&x)?, &[9.0]);
    assert_holds(&gradients(&x, || square.run(&x))?.1, &[6.0]);
    Ok(())
}

#[test]
fn a_whole_step_compiles_once_and_descends() -> Result<()> {
    let weight = vector(&[0.0f64, 4.0]);
    let step = graph::compile(|target: &Tensor| {
        let (loss, gradient) =
            gradients(&weight, || ops::sum(&ops::square(&(&weight - target)?)?))?;
        ops::sgd_(&weight, &gradient, 0.25).map(|_| loss)
    });
    let losses = (0..3)
        .map(|_| step.run(&vector(&[8.0f64, 4.0]))?.to_scalar())
        .collect::<Result<Vec<f64>>>()?;
    assert_eq!((losses, step.compilations()), (vec![64.0, 16.0, 4.0], 1));
    assert_holds(&weight, &[7.0, 4.0]);
    Ok(())
}

/// A view of a 4 by 4 tensor, as 2 by 2.
fn view(x: &Tensor, which: u8) -> Result<Tensor> {
    match which % 6 {
        0 => x.slice(0, 2)?.narrow(1, 1, 2),
        1 => x.t()?.slice(1, 3)?.narrow(1, 0, 2),
        2 => x.slice_axis(0, .., -2)?.slice_axis(1, .., 2),
        3 => x.select(0, 1)?.reshape(&[2, 2]),
        4 => x.select(1, 2)?.reshape(&[2, 2])?.t(),
        _ => x.slice(2, 4)?.flip(1)?.narrow(1, 1, 2),
    }
}

/// Each step reads two views of the tensors so far, and writes a third or makes a new tensor.
fn program(x: &Tensor, steps: &[[u8; 7]]) -> Result<Tensor> {
    let mut values = vec![x.copy()?, ops::sin(x)?.t()?];
    for &[action, target, first, second, views @ ..] in steps {
        let whole = |number: u8| &values[usize::from(number) % values.len()];
        let target = view(whole(target), views[0])?;
        let (first, second) = (view(whole(first), views[1])?, view(whole(second), views[2])?);
        match action % 8 {
            0 => target.copy_from(&first)?,
            1 => target.select(0, 0)?.fill(0.5)?,
            2 => _ = ops::add_(&target, &first)?,
            3 => _ = ops::multiply_(&target, &first.select(1, 0)?.copy()?)?,
            4 => _ = ops::sin_(&target)?,
            5 => target.copy_from(&ops::matmul(&first.copy()?, &second.copy()?)?)?,
            6 => values.push(ops::subtract(
                &first.reshape(&[4, 1])?.expand(&[4, 4])?,
                &second.reshape(&[4])?,
            )?),
            _ => values.push(ops::cos_(&whole(views[0]).t()?.to_dtype(DType::F64)?.copy()?)?),
        }
    }
    let weights = ops::cos(&counting(&[4, 4]))?;
    values
        .iter()
        .try_fold(Tensor::scalar(0.0f64)?, |total, value| total + ops::sum(&(value * &weights)?)?)
}

proptest! {
    #![proptest_config(support::seeded(300, 7))]

    #[test]
    fn views_and_writes_in_any_order_have_the_slopes_that_differences_give(steps in prop::collection::vec(any::<[u8; 7]>(), 1..10)) {
        let values: Vec<_> = (0..16).map(|index| (f64::from(index) * 0.7).sin()).collect();
        let loss_after = |index: usize, step: f64| {
            let mut values = values.clone();
            values[index] += step;
            numbers(&program(&tensor(&values, &[4, 4]), &steps).unwrap())[0]
        };
        let expected: Vec<_> = (0..16).map(|index| (loss_after(index, 1e-6) - loss_after(index, -1e-6)) / 2e-6).collect();
        let (x, gradient) = (tensor(&values, &[4, 4]), |x: &Tensor| gradients(x, || program(x, &steps)).map(|it| it.1));
        assert_close(&gradient(&x).unwrap(), &expected, 1e-6);
        assert_close(&graph::compile(gradient).run(&x).unwrap(), &expected, 1e-6);
    }
}

#[test]
fn many_terms_of_a_16_bit_gradient_do_not_stall() -> Result<()> {
    // Each counts 300 uses, where adding ones in bfloat16 would stop at 256.
    let whole: fn(&Tensor) -> Result<Tensor> = |w| w.to_dtype(DType::F32);
    let part = |w: &Tensor| w.narrow(0, 0, 1)?.to_dtype(DType::F32);
    let weight = Tensor::ones(&[2], DType::BF16)?;
    for (uses, expected) in [
        ([whole, whole], [300.0; 2]),
        ([part, part], [300.0, 0.0]),
        ([whole, part], [300.0, 150.0]),
    ] {
        let loss = |w: &Tensor| {
            (0..300)
                .try_fold(Tensor::scalar(0f32)?, |total, at| total + ops::sum(&uses[at % 2](w)?)?)
        };
        let gradient = |w: &Tensor| gradients(w, || loss(w)).map(|it| it.1);
        for found in [gradient(&weight)?, graph::compile(gradient).run(&weight)?] {
            assert_eq!((found.dtype(), numbers(&found)), (DType::BF16, expected.to_vec()));
        }
    }
    Ok(())
}

#[test]
fn the_derived_gradient_of_a_broadcast_input_is_rounded_only_after_its_sum() -> Result<()> {
    for place in [Place::Cpu, Sim::fresh()?.place()] {
        let half = |values: &[f32]| vector(values).to_dtype(DType::F16)?.to(place);
        let (x, y, seed) = (half(&[300.0, 299.0])?, half(&[1.0])?, half(&[300.0, -300.0])?);
        // `silu` leaves such large numbers as they are, so each term is about 90,000, which float16 cannot hold.
        let (out, tape) = Tape::record(&y, || ops::swiglu(&x, &y))?;
        assert_holds(&tape.backward(&[(&out, &seed)])?[0], &[300.0]);
    }
    Ok(())
}
