//! Updates of parameters.

use std::iter::zip;

use opwright::prelude::*;

use super::reduce::Summand;
use super::sparse::Entries;

#[infer_meta]
fn sgd_meta(param: &Meta, grad: &Meta) -> Result<Meta> {
    let (expected, found) = (param.dims(), grad.dims());
    ensure!(found == expected, "grad", "expected shape {expected:?}, found {found:?}");
    Ok(param.clone())
}

#[kernel(elementwise, dtypes = [floats])]
fn sgd<T: Float>(param: T, grad: T, learning_rate: T) -> T {
    param - learning_rate * grad
}

#[kernel(dtypes = [floats])]
fn sgd_rows<T: FloatElement + Summand>(
    _param: &Meta,
    grad: SelectedRows<T>,
    learning_rate: f64,
    mut out: InOut<T>,
) -> Result<()> {
    let learning_rate = Number::constant(learning_rate);
    for (start, row) in Entries::try_from(grad)?.blocks() {
        for (param, grad) in zip(&mut out[start..], row) {
            *param = T::narrow(sgd(param.widen(), grad.widen(), learning_rate));
        }
    }
    Ok(())
}

#[infer_meta]
fn adam_meta(
    param: &Meta,
    grad: &Meta,
    moment1: &Meta,
    moment2: &Meta,
    step: &Meta,
    learning_rate: &Meta,
    beta1: f64,
    beta2: f64,
) -> Result<(Meta, Meta, Meta)> {
    for (argument, expected, found) in [
        ("grad", param.dims(), grad),
        ("moment1", param.dims(), moment1),
        ("moment2", param.dims(), moment2),
        ("step", &[], step),
        ("learning_rate", &[], learning_rate),
    ] {
        ensure!(
            found.dims() == expected,
            argument,
            "expected shape {expected:?}, found {:?}",
            found.dims()
        );
    }
    for (argument, beta) in [("beta1", beta1), ("beta2", beta2)] {
        ensure!(
            (0.0..1.0).contains(&beta),
            argument,
            "expected at least 0 and less than 1, found {beta}"
        );
    }
    Ok((param.clone(), moment1.clone(), moment2.clone()))
}

#[kernel(elementwise, dtypes = [floats])]
fn adam<T: Float>(
    param: T,
    grad: T,
    moment1: T,
    moment2: T,
    step: T,
    learning_rate: T,
    beta1: T,
    beta2: T,
    epsilon: T,
    weight_decay: T,
) -> (T, T, T) {
    let moment1 = beta1 * moment1 + (1.0 - beta1) * grad;
    let moment2 = beta2 * moment2 + (1.0 - beta2) * grad * grad;
    // One less each beta to the power of `step`, in a form that vectorises.
    let (filled1, filled2) = (-(step * beta1.ln()).exp_m1(), -(step * beta2.ln()).exp_m1());
    let direction = moment1 / (filled1 * ((moment2 / filled2).sqrt() + epsilon));
    (param - learning_rate * (direction + weight_decay * param), moment1, moment2)
}
