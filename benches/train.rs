//! A training step: the forward pass, the loss, the backward pass and the update.

#[expect(dead_code, reason = "no pretrained model is trained")]
mod support;

use std::iter::zip;

use criterion::{Criterion, criterion_group, criterion_main};
use opwright::prelude::*;
use opwright::{autograd, graph, ops};

use support::{random, time};

const BATCH: i64 = 128;

/// Each layer's weight and bias, scaled as PyTorch starts them.
fn parameters() -> Vec<Tensor> {
    let layer = |&[inputs, outputs]: &[i64; 2]| {
        let bound = (inputs as f64).sqrt().recip();
        [&[outputs, inputs][..], &[outputs]].map(|dims| {
            ops::uniform::with().low(-bound).high(bound).call(dims).expect("the shape is valid")
        })
    };
    [784, 512, 512, 10].array_windows().flat_map(layer).collect()
}

fn batch() -> [Tensor; 2] {
    let labels =
        ops::uniform::with().high(10.0).call(&[BATCH]).and_then(|it| it.to_dtype(DType::I64));
    [random(&[BATCH, 784]), labels.expect("the shape is valid")]
}

fn step(parameters: &Vec<Tensor>, [x, labels]: &[Tensor; 2]) -> Result<Tensor> {
    let (loss, gradients) = autograd::gradients(parameters, || {
        let layer = |x: &Tensor, index: usize| {
            ops::linear(x, &parameters[2 * index], Some(&parameters[2 * index + 1]))
        };
        let hidden = ops::relu(&layer(&ops::relu(&layer(x, 0)?)?, 1)?)?;
        ops::cross_entropy(&layer(&hidden, 2)?, labels)
    })?;
    zip(parameters, &gradients)
        .try_for_each(|(parameter, gradient)| ops::sgd_(parameter, gradient, 1e-3).map(drop))?;
    Ok(loss)
}

fn mlp(criterion: &mut Criterion) {
    let compiled = || {
        let parameters = parameters();
        (graph::compile(move |batch| step(&parameters, batch)), batch())
    };
    time(criterion, "mlp_train_step", compiled, |(step, batch)| step.run(batch));
    let eager = || (parameters(), batch());
    time(criterion, "mlp_eager_step", eager, |(parameters, batch)| step(parameters, batch));
}

criterion_group!(benches, mlp);
criterion_main!(benches);
