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
) {
    let learning_rate = Number::constant(learning_rate);
    for (start, row) in Entries::from(grad).blocks() {
        for (param, grad) in zip(&mut out[start..], row) {
            *param = T::narrow(sgd(param.widen(), grad.widen(), learning_rate));
        }
    }
}
