//! Element-wise ops that a graph fuses onto the tiles of a product.

use opwright::prelude::*;
use opwright::{graph, ops};
use support::*;

/// Asserts that the compiled `tail` of `head` has these steps, and the bits that it has when its input is stored.
#[track_caller]
fn assert_fuses(
    x: &Tensor,
    head: impl Fn(&Tensor) -> Result<Tensor> + Sync,
    tail: impl Fn(&Tensor) -> Result<Tensor> + Sync,
    links: &[&[&str]],
) {
    let model = graph::compile(|x| tail(&head(x)?));
    let plan = model.plan(x).unwrap();
    let steps = plan.steps().into_iter().filter(|it| !it.is_mark && it.name != "copy");
    let found: Vec<_> = steps
        .map(|it| if it.links.is_empty() { vec![it.name] } else { it.links.clone() })
        .collect();
    assert_eq!(found, links);
    let stored = graph::compile(&head).run(x).unwrap();
    assert_identical(
        &model.run(x).unwrap(),
        &tail(&stored).unwrap(),
        &format!("{links:?} on {:?}", x.meta()),
    );
}

#[test]
fn any_elementwise_op_fuses_onto_a_layer_of_any_size_and_dtype() -> Result<()> {
    let sizes =
        [[1, 1, 40, 2], [1, 3, 100, 70], [3, 5, 9, 64], [2, 53, 20, 130], [1, 250, 900, 17]];
    for [batch, rows, depth, columns] in sizes {
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            let values = |dims: &[usize]| noise(dims).to_dtype(dtype).unwrap();
            let (x, weight, bias) =
                (values(&[batch, rows, depth]), values(&[columns, depth]), values(&[columns]));
            let layer = |x: &Tensor| ops::linear(x, &weight, Some(&bias));
            assert_fuses(&x, layer, ops::gelu, &[&["linear", "gelu"]]);
            assert_fuses(&x, layer, |y| y * y, &[&["linear", "multiply"]]);
            assert_fuses(&x, layer, |y| ops::less_than(y, &bias), &[&["linear", "less_than"]]);
            for dims in [[batch, rows, columns], [batch, 1, columns], [batch, rows, 1], [1, 1, 1]] {
                let other = values(&dims).flip(-1)?;
                let tail = |y: &Tensor| ops::tanh(&ops::multiply(y, &other)?);
                assert_fuses(&x, layer, tail, &[&["linear", "multiply", "tanh"]]);
            }
        }
    }
    Ok(())
}

#[test]
fn an_op_of_a_users_and_a_cast_fuse_too() {
    let (x, weight) = (noise(&[70, 30]), noise(&[100, 30]));
    let layer = |x: &Tensor| ops::linear(x, &weight, None);
    let clipped = |y: &Tensor| crate::ops::clipped_square(y, 0.5);
    assert_fuses(&x, layer, clipped, &[&["linear", "clipped_square"]]);
    assert_fuses(&x, layer, |y| y.to_dtype(DType::BF16), &[&["linear", "copy"]]);
    assert_fuses(&x, layer, ops::softmax, &[&["linear"], &["softmax"]]);
}

#[test]
fn products_of_two_inputs_and_every_kind_of_convolution_take_an_epilogue() {
    assert_fuses(
        &noise(&[3, 50, 8]),
        |x| ops::matmul(x, &x.t()?),
        ops::sigmoid,
        &[&["matmul", "sigmoid"]],
    );
    let gain = noise(&[80, 1, 1]);
    for (dims, groups) in
        [([80, 80, 3, 3], 1), ([80, 80, 1, 1], 1), ([80, 8, 3, 3], 10), ([80, 1, 3, 3], 80)]
    {
        let weight = noise(&dims);
        let conv = |x: &Tensor| ops::conv2d::with().groups(groups).call(x, &weight, None);
        let tail = |y: &Tensor| ops::silu(&(y * &gain)?);
        assert_fuses(&noise(&[2, 80, 16, 17]), conv, tail, &[&["conv2d", "multiply", "silu"]]);
    }
}

#[test]
fn a_result_that_is_read_elsewhere_is_stored() -> Result<()> {
    let (x, weight) = (noise(&[9, 8]), noise(&[20, 8]));
    let model = graph::compile(|x: &Tensor| {
        let y = ops::linear(x, &weight, None)?;
        Ok([ops::gelu(&y)?, y])
    });
    let [activated, y] = model.run(&x)?;
    assert_identical(&activated, &ops::gelu(&y)?, "gelu");
    assert_close(&y, &numbers(&ops::linear(&x.to_dtype(DType::F64)?, &weight, None)?), 1e-5);
    Ok(())
}
