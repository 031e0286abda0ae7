//! What the benchmarks of whole calls share. Inputs are made only for those that run, and the models
//! download their weights once.

use std::cell::LazyCell;
use std::hint::black_box;
use std::path::PathBuf;

use criterion::Criterion;
use opwright::ops;
use opwright::prelude::*;
use opwright_models::{hub, minilm, resnet};

pub fn random(dims: &[i64]) -> Tensor {
    ops::normal(dims).expect("the shape is valid")
}

pub fn time<I, O>(
    criterion: &mut Criterion,
    id: &str,
    inputs: impl FnOnce() -> I,
    call: impl Fn(&I) -> Result<O>,
) {
    let inputs = LazyCell::new(inputs);
    criterion.bench_function(id, |bencher| {
        let inputs = &*inputs;
        bencher.iter(|| call(black_box(inputs)).expect("the call is valid"));
    });
}

fn weights_of(repository: &str) -> PathBuf {
    hub::find(None, repository, "model.safetensors").expect("the weights download")
}

/// `resnet18` or `resnet50`, and one image.
pub fn resnet(name: &str) -> (resnet::ResNet, Tensor) {
    let model = resnet::ResNet::load(&weights_of(&format!("timm/{name}.a1_in1k")), Place::Cpu);
    (model.expect("the weights load"), random(&[1, 3, 224, 224]))
}

/// MiniLM, and the ids and the mask of one sentence.
pub fn minilm() -> (minilm::Encoder, [Tensor; 2]) {
    let model =
        minilm::Encoder::load(&weights_of("sentence-transformers/all-MiniLM-L6-v2"), Place::Cpu);
    let ids = ops::uniform::with().low(1000.0).high(30000.0).call(&[1, 128]);
    let sentence =
        [ids.and_then(|it| it.to_dtype(DType::I64)), Tensor::ones(&[1, 128], DType::I64)];
    (model.expect("the weights load"), sentence.map(|it| it.expect("the shape is valid")))
}
