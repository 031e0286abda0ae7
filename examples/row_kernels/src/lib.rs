//! Nine ops of a transformer, each written once. A body gives the vector code, the CUDA kernel and the gradient.
//!
//! `compare.py` holds them to PyTorch, and `llama.py` trains a model of PyTorch's with them.

use std::f64::consts::FRAC_1_SQRT_2;

use opwright::prelude::*;

opwright::include_ops!();
opwright::test_ops!();
#[cfg(feature = "python")]
opwright_python::package!(row_kernels);

#[kernel(rows, dtypes = [floats])]
fn rms_norm<T: Float>(x: T, weight: T, epsilon: T) -> T {
    x * weight / (row::mean(x * x) + epsilon).sqrt()
}

/// One kernel can call another, and several outputs are a tuple.
#[kernel(rows, dtypes = [floats])]
fn add_rms_norm<T: Float>(x: T, residual: T, weight: T, epsilon: T) -> (T, T) {
    (x + residual, rms_norm(x + residual, weight, epsilon))
}

#[kernel(rows, dtypes = [floats])]
fn layer_norm<T: Float>(x: T, weight: Option<T>, bias: Option<T>, epsilon: T) -> T {
    rms_norm(x - row::mean(x), weight.unwrap_or(1.0), epsilon) + bias.unwrap_or(0.0)
}

/// The shift does not change the result, so `detach` spares the gradient its share of the work.
#[kernel(rows, dtypes = [floats])]
fn softmax<T: Float>(x: T) -> T {
    let power = (x - row::max(x).detach()).exp();
    power / row::sum(power)
}

#[kernel(rows, dtypes = [floats])]
fn cross_entropy<T: Float>(logits: T, label: Integer<T>, ignore_index: i64, smoothing: T) -> T {
    let is_ignored = label == ignore_index;
    let chosen = row::at(logits, if is_ignored { 0 } else { label });
    // Without smoothing, a logit of minus infinity must count for nothing.
    let spread = row::mean(if smoothing == 0.0 { 0.0 } else { logits });
    let loss = row::logsumexp(logits) - (1.0 - smoothing) * chosen - smoothing * spread;
    if is_ignored { 0.0 } else { loss }
}

#[kernel(rows, dtypes = [floats])]
fn kl_divergence<T: Float>(logits: T, target: T) -> T {
    let log_softmax = logits - row::logsumexp(logits);
    row::sum(if target > 0.0 { target * (target.ln() - log_softmax) } else { 0.0 })
}

/// A tensor whose last dim is `2 * half` arrives as an element of each half.
#[kernel(rows, dtypes = [floats])]
fn rotary<T: Float>([first, second]: [T; 2], cos: T, sin: T) -> [T; 2] {
    [first * cos - second * sin, second * cos + first * sin]
}

#[kernel(rows, dtypes = [floats])]
fn geglu<T: Float>([gate, up]: [T; 2]) -> T {
    0.5 * gate * (1.0 + (gate * T::constant(FRAC_1_SQRT_2)).erf()) * up
}

/// With no reduction and no parts, a kernel is element-wise.
#[kernel(elementwise, dtypes = [floats])]
fn swiglu<T: Float>(gate: T, up: T) -> T {
    gate / (1.0 + (-gate).exp()) * up
}
