//! What `shapes` makes of a call, and rows at the edges of their range.

use opwright::autograd::gradients;
use opwright::prelude::*;
use opwright::{device, ops as standard};
use support::*;

use crate::ops;

#[test]
fn dims_follow_from_the_inputs_and_the_attributes() -> Result<()> {
    let halve = |x: &[usize], table: &[usize], extra| {
        ops::halve::with().extra(extra).call(&counting(x), &counting(table))
    };
    assert_eq!(halve(&[5, 2, 8], &[7, 3], 3)?.dims(), [5, 2, 4, 2]);
    assert_eq!(halve(&[0], &[1, 3], 1)?.dims(), [0, 0]);
    for (result, message) in [
        (halve(&[], &[5, 3], 1), "argument `x`: expected shape [..., 2 * half], found []"),
        (
            halve(&[7], &[5, 3], 1),
            "argument `x`: expected shape [..., 2 * half], found [7]; `2 * half` cannot be 7",
        ),
        (
            halve(&[8], &[1, 5, 3], 1),
            "argument `table`: expected shape [half + extra, 3], found [1, 5, 3]",
        ),
        (
            halve(&[8], &[5, 4], 1),
            "argument `table`: expected shape [half + extra, 3], found [5, 4]",
        ),
        (
            halve(&[8], &[6, 3], 1),
            "argument `table`: expected shape [half + extra, 3], found [6, 3]; `half` is 4 in `x`; `extra` is 1",
        ),
        (halve(&[8], &[4, 3], 0), "output `out` cannot have the dim `extra - 1`; `extra` is 0"),
    ] {
        assert_eq!(result.unwrap_err().to_string(), format!("halve: {message}"));
    }
    Ok(())
}

#[test]
fn leading_dims_broadcast_and_their_gradients_are_summed() -> Result<()> {
    let (x, angles) =
        (Tensor::ones(&[2, 3, 4], DType::F32)?, [counting(&[3, 2]), counting(&[2, 1, 2])]);
    let (_, found) =
        gradients(&angles, || standard::sum(&standard::rotary(&x, &angles[0], &angles[1])?))?;
    // Each pair gives `2 * cos`, whatever the sine is.
    assert_holds(&found[0], &[4.0; 6]);
    assert_holds(&found[1], &[0.0; 4]);
    let parts = ["argument `sin`", "its leading dims [4] do not broadcast with [2, 3]"];
    assert_refused(standard::rotary(&x, &angles[0], &counting(&[4, 2])), &parts);
    Ok(())
}

#[test]
fn a_row_output_that_varies_inside_a_helper_is_an_error() {
    assert_refused(
        ops::hidden_mistake(&counting(&[2, 3])),
        &["output `out`", "varies along the row"],
    );
}

#[test]
fn a_position_that_varies_along_the_row_is_an_error() {
    assert_refused(
        ops::reversed(&counting(&[2, 3])),
        &["reversed", "`row::at`", "varies along the row"],
    );
}

#[test]
fn a_position_is_checked_even_if_an_attribute_rules_out_its_use() -> Result<()> {
    let x = counting(&[2, 3]);
    assert_holds(&ops::scaled_element(&x, &vector(&[0i64, 2]), 0.0)?, &[0.0, 0.0]);
    for scale in [0.0, 2.0] {
        let result = ops::scaled_element(&x, &vector(&[0i64, 3]), scale);
        assert_refused(result, &["scaled_element", "argument `position`"]);
    }
    Ok(())
}

#[test]
fn a_division_by_a_result_of_the_row_is_exact() -> Result<()> {
    let x = tensor(&[41f32, 82.0, 0.0, 1e-39, 1e-39, 0.0], &[2, 3]);
    assert_holds(&ops::share_of_first(&x)?, &[1.0, 2.0, 0.0, 1.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn the_gradient_of_a_broadcast_input_is_summed_before_it_is_rounded() -> Result<()> {
    let x = tensor(&[1.0 + 1.0 / 128.0, -1f32], &[2, 1]).to_dtype(DType::BF16)?;
    let y = vector(&[1.25f32]).to_dtype(DType::BF16)?;
    let (_, found) = gradients(&y, || standard::sum(&ops::dot_with_cube(&x, &y)?))?;
    assert_holds(&found, &[3.0 * 1.25 * 1.25 / 128.0]);
    Ok(())
}

#[test]
fn there_may_be_no_rows_or_only_empty_ones() -> Result<()> {
    for place in device::present() {
        let zeros = |dims: &[usize]| Tensor::zeros(dims, DType::F32)?.to(place);
        assert_holds(&standard::sum::with().axes(&[1]).call(&zeros(&[2, 0])?)?, &[0.0; 2]);
        assert_holds(
            &standard::logsumexp::with().axes(&[0]).call(&zeros(&[0, 20])?)?,
            &[f64::NEG_INFINITY; 20],
        );
        assert_eq!(standard::softmax(&zeros(&[2, 0])?)?.dims(), [2, 0]);
        for dims in [[0, 3], [3, 0]] {
            let inputs = [zeros(&dims)?, zeros(&dims[1..])?];
            let (_, found) = gradients(&inputs, || {
                standard::sum(&standard::rms_norm(&inputs[0], Some(&inputs[1]))?)
            })?;
            assert_holds(&found[1], &vec![0.0; dims[1]]);
        }
    }
    Ok(())
}

#[test]
fn a_row_may_have_millions_of_elements() -> Result<()> {
    const WIDTH: usize = 3_000_017;
    let x = Tensor::ones(&[WIDTH], DType::F32)?;
    x.narrow(0, WIDTH - 2, 1)?.fill(2)?;
    let (shares, total) = (numbers(&standard::softmax(&x)?), (WIDTH - 1) as f64 + 1f64.exp());
    let expected = |index| if index == WIDTH - 2 { 1f64.exp() } else { 1.0 } / total;
    assert!(
        shares
            .iter()
            .enumerate()
            .all(|(index, share)| (share / expected(index) - 1.0).abs() < 1e-6)
    );
    assert_holds(&standard::argmax(&x)?, &[(WIDTH - 2) as f64]);
    Ok(())
}

#[test]
fn a_large_output_is_right_whether_or_not_its_rows_are_aligned() -> Result<()> {
    for width in [1024, 1000] {
        let row = noise(&[width]);
        let found = standard::rms_norm(&row.expand(&[3300, width])?.contiguous()?, Some(&row))?;
        let expected = numbers(&standard::rms_norm(&row, Some(&row))?);
        assert!(numbers(&found).chunks(width).all(|it| it == expected));
    }
    Ok(())
}

#[test]
fn a_wider_weight_is_read_where_it_lies_and_has_a_gradient_of_its_own_dtype() -> Result<()> {
    let inputs = [noise(&[4, 32]).to_dtype(DType::BF16)?, noise(&[32])];
    let loss = || standard::sum(&standard::rms_norm(&inputs[0], Some(&inputs[1]))?);
    let (found, profile) = opwright::profile::record(|| gradients(&inputs, loss));
    assert!(profile.conversions().is_empty(), "{:?}", profile.conversions());
    assert_eq!(found?.1.iter().map(Tensor::dtype).collect::<Vec<_>>(), [DType::BF16, DType::F32]);
    Ok(())
}
