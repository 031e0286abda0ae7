//! Runs of compiled models, and the time to compile. Each run allocates and drops its result.

mod support;

use criterion::{Criterion, criterion_group, criterion_main};
use opwright::prelude::*;
use opwright::{graph, ops};

use support::{random, time};

fn models(criterion: &mut Criterion) {
    for id in ["resnet18", "resnet50"] {
        let compiled = || {
            let (model, image) = support::resnet(id);
            (graph::compile(move |image| model.forward(image)), image)
        };
        time(criterion, id, compiled, |(model, image)| model.run(image));
    }
    let compiled = || {
        let (model, sentence) = support::minilm();
        (graph::compile(move |[ids, mask]: &[Tensor; 2]| model.forward(ids, mask)), sentence)
    };
    time(criterion, "minilm", compiled, |(model, sentence)| model.run(sentence));
}

/// Ten calls for each layer. As in training, the second half needs what the first has computed.
fn deep_network(x: &Tensor, weight: &Tensor, calls: usize) -> Result<Tensor> {
    let mut activations = vec![x.clone()];
    for layer in 0..calls / 10 {
        let x = ops::layer_norm(&activations[layer], None, None)?;
        let gate = ops::sigmoid(&ops::linear(&x, weight, None)?)?;
        activations.push(ops::add_(&ops::multiply(&gate, &x)?, &activations[layer])?);
    }
    activations.iter().rev().try_fold(x.clone(), |total, saved| {
        let gradient = ops::matmul(&ops::multiply(&total, &ops::tanh(saved)?)?, weight)?;
        ops::add(&ops::softmax(&gradient)?, &total)
    })
}

fn compilation(criterion: &mut Criterion) {
    for (place, calls) in
        ["cpu", "sim:0"].into_iter().flat_map(|place| [(place, 1_000), (place, 10_000)])
    {
        let inputs =
            || [&[64, 64], &[64, 64]].map(|dims| random(dims).to(place).expect("it is present"));
        time(criterion, &format!("compile_{calls}_on_{place}"), inputs, |[x, weight]| {
            graph::compile(|x| deep_network(x, weight, calls)).plan(x)
        });
    }
}

criterion_group!(benches, models, compilation);
criterion_main!(benches);
