//! Updates of parameters. Each checks its hyperparameters before its first write.

#[cfg(feature = "cuda")]
mod cuda;

use std::iter::zip;

use opwright::Family;
use opwright::cpu::parallel;
use opwright::cpu::simd::vectorize;
use opwright::kernel::cast_slice;
use opwright::prelude::*;

use crate::standard::reduce::Summand;
use crate::standard::shared::check_dims;
use crate::standard::sparse::Entries;

#[infer_meta]
fn sgd_meta(param: &Meta, grad: &Meta, learning_rate: f64) -> Result<Meta> {
    check_dims("grad", Some(grad), param.dims())?;
    check_finite("learning_rate", learning_rate, param.dtype())?;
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
    epsilon: f64,
    weight_decay: f64,
) -> Result<(Meta, Meta, Meta)> {
    check_dims("grad", Some(grad), param.dims())?;
    check_dims("moment1", Some(moment1), param.dims())?;
    check_dims("moment2", Some(moment2), param.dims())?;
    check_dims("step", Some(step), &[])?;
    check_dims("learning_rate", Some(learning_rate), &[])?;
    for (argument, beta) in [("beta1", beta1), ("beta2", beta2)] {
        let is_fraction = (0.0..1.0).contains(&beta);
        ensure!(is_fraction, argument, "expected at least 0 and less than 1, found {beta}");
    }
    let dtype = param.dtype().promote(moment1.dtype()).promote(moment2.dtype());
    let dtype = if dtype.family() < Family::Float { DType::F32 } else { dtype };
    check_finite("epsilon", epsilon, dtype)?;
    ensure!(epsilon >= 0.0, "epsilon", "expected at least 0, found {epsilon}");
    check_finite("weight_decay", weight_decay, dtype)?;
    Ok((param.with_dtype(dtype)?, moment1.with_dtype(dtype)?, moment2.with_dtype(dtype)?))
}

/// This is not an element-wise kernel, because such a kernel cannot refuse the value of a tensor.
#[kernel(dtypes = [floats], runs_when_empty)]
fn adam<T: FloatElement>(
    grad: In<T>,
    step: In<T::Compute>,
    learning_rate: In<T::Compute>,
    beta1: f64,
    beta2: f64,
    epsilon: f64,
    weight_decay: f64,
    mut param_out: InOut<T>,
    mut moment1_out: InOut<T>,
    mut moment2_out: InOut<T>,
) -> Result<()> {
    let (step, learning_rate) = (step[0], learning_rate[0]);
    if step.is_nan() || step < Number::constant(1.0) {
        return Err(bad_step(step.cast()));
    }
    if !learning_rate.is_finite() {
        return Err(not_finite("learning_rate", learning_rate.cast()));
    }
    let adam = Adam {
        averages: [beta1, beta2].map(MovingAverage::new),
        step,
        learning_rate,
        epsilon: Number::constant(epsilon),
        weight_decay: Number::constant(weight_decay),
    };
    let len = parallel::items_per_task(grad.len(), 1);
    let moments = zip(moment1_out.chunks_mut(len), moment2_out.chunks_mut(len));
    parallel::for_each(
        zip(zip(grad.chunks(len), param_out.chunks_mut(len)), moments),
        |((grad, param), (moment1, moment2))| adam.update(grad, [param, moment1, moment2]),
    );
    Ok(())
}

/// The factors of an exponential moving average. They are computed in `f64`, since a `beta` near 1
/// loses most of its distance from 1 in `f32`.
#[derive(Clone, Copy)]
struct MovingAverage<C> {
    beta: C,
    one_less_beta: C,
    log_beta: C,
}

impl<C: Float> MovingAverage<C> {
    fn new(beta: f64) -> Self {
        let [beta, one_less_beta, log_beta] = [beta, 1.0 - beta, beta.ln()].map(C::constant);
        Self { beta, one_less_beta, log_beta }
    }

    /// Returns `1 - beta.powf(step)`.
    fn bias_correction(self, step: C) -> C {
        -(step * self.log_beta).exp_m1()
    }
}

/// One step of Adam, in the compute type.
struct Adam<C> {
    averages: [MovingAverage<C>; 2],
    step: C,
    learning_rate: C,
    epsilon: C,
    weight_decay: C,
}

impl<C: Float + Element> Adam<C> {
    /// `state` is the parameter and its two moments. They are widened a strip at a time.
    fn update<T: Element>(&self, grad: &[T], mut state: [&mut [T]; 3]) {
        const STRIP: usize = 512;
        let corrections = self.averages.map(|average| average.bias_correction(self.step));
        let mut strips = [[C::default(); STRIP]; 4];
        for (start, grad) in zip((0..).step_by(STRIP), grad.chunks(STRIP)) {
            let len = grad.len();
            let [wide_grad, mut wide_state @ ..] = strips.each_mut().map(|strip| &mut strip[..len]);
            cast_slice(grad, wide_grad);
            zip(&state, &mut wide_state)
                .for_each(|(from, to)| cast_slice(&from[start..][..len], to));
            self.update_strip(corrections, wide_grad, &mut wide_state);
            zip(wide_state, &mut state)
                .for_each(|(from, to)| cast_slice(from, &mut to[start..][..len]));
        }
    }

    fn update_strip(&self, corrections: [C; 2], grad: &[C], state: &mut [&mut [C]; 3]) {
        let Self { averages: [first, second], learning_rate, epsilon, weight_decay, .. } = *self;
        let ([param, moment1, moment2], zero) = (state, C::default());
        let elements = zip(zip(grad, &mut **param), zip(&mut **moment1, &mut **moment2));
        vectorize(
            #[inline(always)]
            move || {
                for ((&grad, param), (moment1, moment2)) in elements {
                    *moment1 = first.beta * *moment1 + first.one_less_beta * grad;
                    *moment2 = second.beta * *moment2 + second.one_less_beta * grad * grad;
                    // Without an epsilon, an element that has had no gradient would become NaN.
                    let scale = corrections[0] * ((*moment2 / corrections[1]).sqrt() + epsilon);
                    let direction = if scale == zero { zero } else { *moment1 / scale };
                    *param -= learning_rate * (direction + weight_decay * *param);
                }
            },
        );
    }
}

/// Checks that a hyperparameter is finite in the type that `dtype` computes in.
fn check_finite(argument: &'static str, value: f64, dtype: DType) -> Result<()> {
    let is_finite =
        if dtype == DType::F64 { value.is_finite() } else { (value as f32).is_finite() };
    if is_finite { Ok(()) } else { Err(not_finite(argument, value)) }
}

fn not_finite(argument: &'static str, value: f64) -> Error {
    Error::invalid_argument(argument, format!("expected a finite number, found {value:?}"))
}

fn bad_step(step: f64) -> Error {
    Error::invalid_argument("step", format!("expected at least 1, found {step}"))
}
