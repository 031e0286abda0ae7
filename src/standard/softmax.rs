//! Softmax and its logarithm.

use opwright::prelude::*;

/// `x` less its row's largest, which keeps the exponentials finite. The shift changes no result of these ops, so it
/// needs no gradient.
#[kernel(helper)]
pub(super) fn shifted<T: Float>(x: T) -> T {
    x - row::max(x).detach()
}

#[kernel(rows, dtypes = [floats])]
fn softmax<T: Float>(x: T) -> T {
    let power = shifted(x).exp();
    power * row::sum(power).recip()
}

#[kernel(rows, dtypes = [floats])]
fn log_softmax<T: Float>(x: T) -> T {
    shifted(x) - row::sum(shifted(x).exp()).ln()
}
