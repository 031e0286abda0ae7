//! Whole eager calls through the public API. Each allocates and drops its result.
//!
//! Inputs are made only for the benchmarks that run. The ResNets download their weights once.

#[path = "../examples/support/hub.rs"]
mod hub;
#[path = "../examples/resnet/model.rs"]
mod resnet;

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use opwright::ops;
use opwright::prelude::*;

const IMAGES: [usize; 4] = [32, 64, 112, 112];
const ROWS: [usize; 2] = [4096, 1024];

/// Pseudo-random `f32`, uniform with mean 0 and variance 1.
fn random(dims: &[usize]) -> Tensor {
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let values = std::iter::repeat_with(|| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((state >> 40) as f32 / (1 << 24) as f32 - 0.5) * 12f32.sqrt()
    });
    Tensor::from_vec(values.take(dims.iter().product()).collect(), dims)
        .expect("the shape is valid")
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
    let two = |dims: &'static [usize]| move || (random(dims), random(dims));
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
    for id in ["resnet18", "resnet50"] {
        let inputs = || {
            let weights = hub::fetch(&format!("timm/{id}.a1_in1k"), "model.safetensors")
                .expect("the weights download");
            (resnet::ResNet::load(&weights).expect("the weights load"), random(&[1, 3, 224, 224]))
        };
        time(criterion, id, inputs, |(model, image)| model.forward(image));
    }
}

criterion_group!(benches, transforms, kernels, models);
criterion_main!(benches);
