//! What the keys of a spec make of a gradient.

use opwright::autograd::gradients;
use opwright::prelude::*;
use opwright::{graph, ops as standard};

use crate::kernels::FUNCTIONS;
use crate::{op_tests, ops};
use support::*;

#[test]
fn derive_gives_the_slope_of_every_function() -> Result<()> {
    let ([x, y], step) = ([0.3, 1.7], 1e-6);
    for which in 0..FUNCTIONS {
        let at = |x: f64, y: f64| {
            numbers(&ops::every_function(&vector(&[x]), &vector(&[y]), which).unwrap())[0]
        };
        let point = [vector(&[x]), vector(&[y])];
        let (_, found) = gradients(&point, || ops::every_function(&point[0], &point[1], which))?;
        let expected = [at(x + step, y) - at(x - step, y), at(x, y + step) - at(x, y - step)]
            .map(|change| change / (2.0 * step));
        for (found, expected) in found.iter().map(|it| numbers(it)[0]).zip(expected) {
            let is_near = (found - expected).abs() <= 1e-6 * expected.abs().max(1.0);
            assert!(is_near, "function {which}: {found}, not {expected}");
        }
    }
    Ok(())
}

#[test]
fn the_generated_tests_confirm_right_gradients() {
    op_tests::polar::under_test().test().unwrap();
    op_tests::cube::under_test().test().unwrap();
    op_tests::cube_grad::under_test().test().unwrap();
    op_tests::weigh::under_test().test().unwrap();
}

#[test]
fn the_generated_tests_give_each_input_the_dtype_that_its_kernel_takes() {
    op_tests::masked::under_test().test().unwrap();
    op_tests::gain::under_test().test().unwrap();
    op_tests::single_only::under_test().test().unwrap();
}

#[test]
fn a_gradient_that_the_backward_op_would_lose_is_an_error() {
    let (x, one) = (vector(&[2.0f32]), vector(&[1.0f32]));
    let of_the_weight = gradients(&x, || Ok(ops::weigh(&one, &x)?.0));
    assert_refused(of_the_weight, &["weigh: argument `weight`", "gives no gradient"]);
    let of_the_sum = gradients(&x, || Ok(ops::weigh(&x, &one)?.1));
    assert_refused(of_the_sum, &["weigh: a gradient reaches its output 1"]);
    // The second derivative passes through the intermediate output.
    let second = gradients(&x, || gradients(&x, || ops::cube(&x)).map(|it| it.1));
    assert_refused(second, &["cube: a gradient reaches its output 1"]);
}

#[test]
fn the_generated_tests_catch_a_wrong_gradient() {
    let report = op_tests::reverse_gradient::under_test().test().unwrap_err().to_string();
    assert_mentions(report, &["gradient of `x` at its element 0", "finite differences"]);
}

#[test]
fn a_backward_op_with_a_backward_gives_second_derivatives() -> Result<()> {
    let x = vector(&[2.0f64, -3.0]);
    let slope = || gradients(&x, || standard::sum(&(standard::tanh(&x)? * &x)?)).map(|it| it.1);
    let (_, curvature) = gradients(&x, || standard::sum(&slope()?))?;
    let expected = [2.0f64, -3.0].map(|x| 2.0 * (1.0 - x.tanh().powi(2)) * (1.0 - x * x.tanh()));
    assert_close(&curvature, &expected, 1e-12);
    Ok(())
}

#[test]
fn a_derived_gradient_can_be_differentiated_again_and_again() -> Result<()> {
    let x = vector(&[2.0f64]);
    let first = || gradients(&x, || standard::sin(&x)).map(|it| it.1);
    let second = || gradients(&x, first).map(|it| it.1);
    assert_holds(&second()?, &[-2f64.sin()]);
    assert_holds(&gradients(&x, second)?.1, &[-2f64.cos()]);
    Ok(())
}

#[test]
fn a_function_that_gives_its_input_changes_only_its_own_gradient() -> Result<()> {
    let x = vector(&[1.0f64]);
    let (_, gradient) = gradients(&x, || (ops::reverse_gradient(&x)? * 10.0)? + (&x * 3.0)?)?;
    assert_holds(&gradient, &[-7.0]);
    Ok(())
}

#[test]
fn an_op_without_a_backward_is_an_error_only_if_a_gradient_reaches_it() -> Result<()> {
    let x = vector(&[2.0f64]);
    assert_refused(gradients(&x, || ops::opaque(&x)), &["opaque: argument `x`", "no `backward`"]);
    assert_holds(&gradients(&x, || ops::opaque(&x).and_then(|_| &x * 3.0))?.1, &[3.0]);
    assert_holds(&gradients(&x, || ops::opaque(&x.detach()?)? * &x)?.1, &[2.0]);
    Ok(())
}

#[test]
fn writing_a_kept_tensor_is_an_error_that_names_the_op() {
    let writes_result =
        |x: &Tensor| gradients(x, || standard::add_(&standard::exp(x)?, x)).map(|it| it.1);
    let writes_input = |x: &Tensor| {
        let loss = || {
            let input = x.copy()?;
            let result = standard::sin(&input)?;
            input.fill(0).map(|()| result)
        };
        gradients(x, loss).map(|it| it.1)
    };
    let x = vector(&[2.0f64]);
    for result in [writes_result(&x), graph::compile(writes_result).run(&x)] {
        assert_refused(result, &["exp: its result was written in place"]);
    }
    for result in [writes_input(&x), graph::compile(writes_input).run(&x)] {
        assert_refused(result, &["sin: argument `x`: it was written in place"]);
    }
}

#[test]
fn a_kept_tensor_that_no_wanted_gradient_reads_may_change() -> Result<()> {
    let x = vector(&[2.0f64]);
    let loss = || {
        let y = x.copy()?;
        standard::add_(&y, &(&y * 3.0)?)
    };
    assert_holds(&gradients(&x, loss)?.1, &[4.0]);
    Ok(())
}

#[test]
fn saturated_activations_have_finite_gradients() -> Result<()> {
    let x = vector(&[-1e4f32, -200.0, -88.0, 88.0, 200.0, 1e4]);
    let (open, flat) = ([0.0, 0.0, 0.0, 1.0, 1.0, 1.0], [0.0; 6]);
    let activations: [(fn(&Tensor) -> _, _); 4] = [
        (standard::silu, open),
        (standard::gelu, open),
        (standard::sigmoid, flat),
        (standard::tanh, flat),
    ];
    for (activation, expected) in activations {
        assert_close(&gradients(&x, || standard::sum(&activation(&x)?))?.1, &expected, 1e-6);
    }
    Ok(())
}

/// X5.
#[test]
fn the_gradients_of_repeated_indices_add_up() -> Result<()> {
    let (x, index) = (vector(&[5.0f32, 6.0, 7.0]), vector(&[0i64, 0, 2]));
    let (_, gradient) = gradients(&x, || {
        standard::sum(&(standard::index_select(&x, &index)? * vector(&[1.0f32, 2.0, 4.0]))?)
    })?;
    assert_holds(&gradient, &[3.0, 0.0, 4.0]);
    Ok(())
}

#[test]
fn an_embeddings_gradient_can_be_selected_rows() -> Result<()> {
    let weight = Tensor::zeros(&[4, 2], DType::F32)?;
    let pick = |ids: &[i64]| {
        standard::sum(&standard::embedding::with().sparse(true).call(&vector(ids), &weight)?)
    };
    let (_, gradient) = gradients(&weight, || pick(&[3, 0, 3])? + pick(&[0])?)?;
    assert_eq!(gradient.kind(), Kind::SelectedRows);
    let updated = standard::sgd_(&weight, &gradient, 0.5)?;
    assert_holds(&updated, &[-1.0, -1.0, 0.0, 0.0, 0.0, 0.0, -1.0, -1.0]);

    let (_, tied) = gradients(&weight, || pick(&[1])? + standard::sum(&weight)?)?;
    assert_holds(&tied, &[1.0, 1.0, 2.0, 2.0, 1.0, 1.0, 1.0, 1.0]);
    Ok(())
}
