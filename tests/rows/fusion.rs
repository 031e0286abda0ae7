//! A fused kernel has the bits of its parts, though the CPU runs it as machine code of another origin.

use opwright::graph;
use opwright::prelude::*;
use support::{assert_identical, tensor};

use crate::kernels::FUNCTIONS;
use crate::ops;

/// Every pair of some ordinary and some special values, as two matrices with rows of an odd length.
fn pairs() -> [Tensor; 2] {
    let special = [
        0.0,
        -0.0,
        0.5,
        1.0,
        -87.5,
        -103.9,
        88.7,
        89.0,
        1e-40,
        3e38,
        65_520.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    let values: Vec<_> = (0..75).map(|it| (it as f32 - 37.3) * 0.71).chain(special).collect();
    let dims = [values.len(); 2];
    let column = tensor(&values, &[values.len(), 1]);
    [column.expand(&dims), column.t().and_then(|it| it.expand(&dims))]
        .map(|it| it.unwrap().contiguous().unwrap())
}

#[track_caller]
fn assert_same_bits(
    function: impl Fn(&[Tensor; 2]) -> Result<Tensor> + Sync,
    inputs: &[Tensor; 2],
    what: &str,
) {
    let compiled = graph::compile(&function);
    let steps = compiled.plan(inputs).unwrap().steps();
    assert!(steps.len() == 3 && steps[1].name == "fused", "{what}: {steps:?}");
    assert_identical(&compiled.run(inputs).unwrap(), &function(inputs).unwrap(), what);
}

#[test]
fn each_function_and_each_rounding_has_the_same_bits_fused() {
    for dtype in [DType::F32, DType::BF16, DType::F16, DType::F64] {
        let inputs = pairs().map(|it| it.to_dtype(dtype).unwrap());
        for which in 0..FUNCTIONS {
            let function =
                |[x, y]: &[Tensor; 2]| opwright::ops::neg(&ops::every_function(x, y, which)?);
            assert_same_bits(function, &inputs, &format!("function {which} in {dtype}"));
        }
    }
}

#[test]
fn conditions_and_row_results_have_the_same_bits_fused() {
    use opwright::ops::{abs, less_than, max, neg, softmax, r#where};

    let inputs = pairs();
    assert_same_bits(|[x, y]| less_than(&neg(x)?, y), &inputs, "a condition that is stored");
    assert_same_bits(|[x, y]| max::with().axes(&[1]).call(&(x * y)?), &inputs, "NaN in a row");
    let [x, y] = inputs;
    let masked = [less_than(&x, &y).unwrap(), abs(&x).unwrap()];
    assert_same_bits(
        |[mask, x]| softmax(&r#where(mask, x, &neg(x)?)?),
        &masked,
        "a condition that is read",
    );
}

#[test]
fn a_sum_is_added_in_the_same_order_after_a_long_body() {
    use opwright::ops::{exp, sum};

    for width in [40, 100, 1000, 20_000] {
        let values = |step: f32| (0..20 * width).map(|it| (it as f32 * step).sin()).collect();
        let inputs = [0.7, 1.3].map(|step| Tensor::from_vec(values(step), &[20, width]).unwrap());
        let function = |[x, y]: &[Tensor; 2]| sum::with().axes(&[1]).call(&(exp(x)? * exp(y)?)?);
        assert_same_bits(function, &inputs, &format!("rows of {width}"));
    }
}
