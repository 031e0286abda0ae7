//! `adam_`. The GPU checks the step and the learning rate, and the host does not wait for it.

use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use super::{MovingAverage, bad_step, not_finite};
use crate::standard::shared::cuda::{Arguments, runs_in, source};

source!(OPTIMIZER = "optimizer.cu" after "../shared/cuda/runs.cuh");

#[kernel(place = cuda, dtypes = [floats], runs_when_empty)]
fn adam<T: FloatElement>(
    launch: Launch<Cuda>,
    grad: OnDevice<In<T>>,
    step: OnDevice<In<T::Compute>>,
    learning_rate: OnDevice<In<T::Compute>>,
    beta1: f64,
    beta2: f64,
    epsilon: f64,
    weight_decay: f64,
    param_out: OnDevice<InOut<T>>,
    moment1_out: OnDevice<InOut<T>>,
    moment2_out: OnDevice<InOut<T>>,
) -> Result<()> {
    let [first, second] = [beta1, beta2].map(MovingAverage::<T::Compute>::new);
    let reported = |bits: i64| f64::from(f32::from_bits(bits as u32));
    let len = grad.meta().numel();
    let arguments: Arguments = &[
        &grad,
        &step,
        &learning_rate,
        &first.beta,
        &first.one_less_beta,
        &first.log_beta,
        &second.beta,
        &second.one_less_beta,
        &second.log_beta,
        &epsilon.cast::<T::Compute>(),
        &weight_decay.cast::<T::Compute>(),
        &len,
        &launch.failure(move |bits| bad_step(reported(bits)))?,
        &launch.failure(move |bits| not_finite("learning_rate", reported(bits)))?,
        &param_out,
        &moment1_out,
        &moment2_out,
    ];
    launch.run(&OPTIMIZER, "adam", Grid::per_element(runs_in(len, T::DTYPE).max(1)), arguments)
}
