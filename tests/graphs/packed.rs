//! The packed and Winograd kernels, against the plain ones in float64.

use opwright::prelude::*;
use opwright::testing::tolerance;
use opwright::{graph, ops, random};

use crate::support::*;

fn normal(dims: &[usize]) -> Tensor {
    let dims: Vec<_> = dims.iter().map(|&dim| dim as i64).collect();
    random::with_seed(dims.iter().sum::<i64>() as u64, || ops::normal(&dims)).unwrap()
}

/// Gives the number of operands of the kernel that did it.
#[track_caller]
fn assert_agrees(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor> + Sync) -> usize {
    let expected = numbers(&function(&x.to_dtype(DType::F64).unwrap()).unwrap());
    let finite = expected.iter().filter(|value| value.is_finite());
    let size = (finite.map(|value| value * value).sum::<f64>() / expected.len() as f64).sqrt();
    let model = graph::compile(&function);
    assert_close(&model.run(x).unwrap(), &expected, tolerance(DType::F32) * size);
    model.plan(x).unwrap().steps().iter().rev().nth(1).unwrap().reads.len()
}

#[test]
fn winograd_stays_within_the_tolerance_at_any_size_and_padding() {
    for ([images, channels, filters, height, width], padding) in [
        ([2, 16, 32, 7, 7], 1),
        ([1, 32, 80, 15, 17], 1),
        ([1, 16, 16, 5, 150], 0),
        ([2, 16, 16, 37, 18], 2),
        ([1, 512, 64, 14, 14], 1),
    ] {
        let (weight, bias) = (normal(&[filters, channels, 3, 3]), normal(&[filters]));
        let conv =
            |x: &Tensor| ops::conv2d::with().padding(&[padding]).call(x, &weight, Some(&bias));
        let x = normal(&[images, channels, height, width]);
        let residual = normal(conv(&x).unwrap().dims());
        // With both kinds of panels.
        assert_eq!(
            [assert_agrees(&x, conv), assert_agrees(&x, |x| ops::relu(&(conv(x)? + &residual)?))],
            [4, 5]
        );
    }
}

#[test]
fn a_value_that_is_not_finite_reaches_only_the_windows_that_hold_it() -> Result<()> {
    let weight = normal(&[16, 16, 3, 3]);
    for value in [f32::NAN, f32::INFINITY] {
        let x = normal(&[2, 16, 16, 16]);
        x.select(0, 1)?.select(0, 3)?.select(0, 5)?.select(0, 6)?.fill(value)?;
        assert_eq!(assert_agrees(&x, |x| ops::relu(&ops::conv2d(x, &weight, None)?)), 3);
    }
    Ok(())
}

#[test]
fn products_are_right_however_they_are_cut() {
    for [rows, depth, columns] in
        [[5, 1, 1], [7, 33, 17], [193, 20, 150], [410, 900, 81], [13, 8, 64]]
    {
        let (weight, bias, residual) =
            (normal(&[columns, depth]), normal(&[columns]), normal(&[rows, columns]));
        assert_eq!(
            assert_agrees(&normal(&[rows, depth]), |x| ops::linear(x, &weight, Some(&bias))?
                + &residual),
            4
        );
    }
}
