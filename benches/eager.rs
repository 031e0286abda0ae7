//! Whole eager calls through the public API. Each allocates and drops its result.
//!
//! Inputs are made only for the benchmarks that run. The models download their weights once.

#[path = "../examples/support/hub.rs"]
mod hub;
#[path = "../examples/embed/model.rs"]
#[expect(dead_code, reason = "the pooling is not timed")]
mod minilm;
#[path = "../examples/resnet/model.rs"]
mod resnet;
#[path = "../examples/support/weights.rs"]
mod weights;

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use opwright::ops;
use opwright::prelude::*;

const IMAGES: [i64; 4] = [32, 64, 112, 112];
const ROWS: [i64; 2] = [4096, 1024];

fn random(dims: &[i64]) -> Tensor {
    ops::normal(dims).expect("the shape is valid")
}

fn time<I>(
    criterion: &mut Criterion,
    id: &str,
    inputs: impl FnOnce() -> I,
    call: impl Fn(&I) -> Result<Tensor>,
) {
    let inputs = LazyCell::new(inputs);
    criterion.bench_function(id, |bencher| {
        let inputs = &*inputs;
        bencher.iter(|| call(black_box(inputs)).expect("the call is valid"));
    });
}

fn transforms(criterion: &mut Criterion) {
    let images = || random(&IMAGES);
    time(criterion, "cast_f16", images, |x| ops::cast(x, DType::F16));
    time(criterion, "cast_bf16", images, |x| ops::cast(x, DType::BF16));
    time(criterion, "to_nhwc", images, |x| x.to_layout(Layout::ChannelsLast));
    time(criterion, "to_nhwc_f16", images, |x| x.convert(DType::F16, Layout::ChannelsLast));
    time(criterion, "transpose", || random(&[4096, 4096]), |x| x.t()?.contiguous());
}

fn kernels(criterion: &mut Criterion) {
    let two = |dims: &'static [i64]| move || (random(dims), random(dims));
    time(criterion, "add_scalar", two(&[1]), |(x, y)| ops::add(x, y));
    time(criterion, "matmul_1024", two(&[1024, 1024]), |(x, y)| ops::matmul(x, y));
    time(criterion, "swiglu", two(&ROWS), |(x, y)| ops::swiglu(x, y));
    time(criterion, "softmax", || random(&ROWS), ops::softmax);
    let with_parameters = || (random(&ROWS), random(&ROWS[1..]), random(&ROWS[1..]));
    time(criterion, "layer_norm", with_parameters, |(x, weight, bias)| {
        ops::layer_norm(x, Some(weight), Some(bias))
    });
    time(criterion, "add_row", || (random(&ROWS), random(&ROWS[1..])), |(x, row)| ops::add(x, row));
    time(
        criterion,
        "add_column",
        || (random(&ROWS), random(&[ROWS[0], 1])),
        |(x, column)| ops::add(x, column),
    );
}

fn models(criterion: &mut Criterion) {
    let weights = |repository: &str| {
        hub::find(None, repository, "model.safetensors").expect("the weights download")
    };
    for id in ["resnet18", "resnet50"] {
        let model = || {
            resnet::ResNet::load(&weights(&format!("timm/{id}.a1_in1k")), Place::Cpu)
                .expect("the weights load")
        };
        time(
            criterion,
            id,
            || (model(), random(&[1, 3, 224, 224])),
            |(model, image)| model.forward(image),
        );
    }

    let sentence = || {
        let model =
            minilm::Encoder::load(&weights("sentence-transformers/all-MiniLM-L6-v2"), Place::Cpu)?;
        let ids =
            ops::uniform::with().low(1000.0).high(30000.0).call(&[1, 128])?.to_dtype(DType::I64)?;
        Ok::<_, Error>((model, ids, Tensor::ones(&[1, 128], DType::I64)?))
    };
    time(
        criterion,
        "minilm",
        || sentence().expect("the weights load"),
        |(model, ids, mask)| model.forward(ids, mask),
    );
}

criterion_group!(benches, transforms, kernels, models);
criterion_main!(benches);
